//! Cordoning several GPUs, and waiting for their holders.

use crate::lab::*;
use crate::objects::*;
use crate::wait::until_eq;

#[test]
fn a_cordon_of_several_gpus_names_its_user_and_waits_for_the_holder() {
    let node = Node::H100;
    let mut lab = Lab::using(&[node]);
    lab.afterwards(move || node.heal());
    lab.start(&annotated("holder", "h100:2"));
    let indices_in = |state: &str| -> Vec<String> {
        let gpus = node.gpus().into_iter().filter(|gpu| gpu["state"] == state);
        gpus.map(|gpu| gpu["index"].as_str().unwrap().into()).collect()
    };
    until_eq(|| indices_in("allocated").len(), 2);
    let held = indices_in("allocated");
    let gpus = held.join(" ");

    gpuslot(&format!("cordon h100 {gpus} --reason reset")).ok();
    until_eq(|| indices_in("cordoned"), held.clone());
    let user = kubectl("auth whoami -o jsonpath={.status.userInfo.username}").ok();
    let page = gpuslot("status h100").ok();
    assert_eq!(page.matches(&format!("cordoned  reset; by {user} since 20")).count(), 2, "{page}");
    let impatient = gpuslot(&format!("cordon h100 {gpus} --wait --timeout 1s"));
    assert_eq!(impatient.code, Some(1));
    impatient.fails_with(&format!("the cordon stays: held by {}/holder", lab.namespace));

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| gpuslot(&format!("cordon h100 {gpus} --wait --timeout 90s")));
        lab.kubectl("delete pod holder --wait=false").ok();
        assert!(waiting.join().unwrap().ok().ends_with("no pod holds the cordoned GPUs"));
    });
    assert!(node.gpus().iter().all(|gpu| gpu["holders"].is_null()), "{:?}", node.gpus());
    gpuslot(&format!("uncordon h100 {gpus}")).ok();
    node.await_all_free();
}
