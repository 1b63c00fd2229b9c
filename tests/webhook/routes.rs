//! What the webhook answers when it cannot review.

use std::io::{Read, Write};

use crate::replica::{Replica, cluster, exchange, review_of};
use crate::wait::{until_contains, until_eq};

#[test]
fn it_is_unready_and_reviews_nothing_until_it_knows_the_nodes() {
    let api = cluster("{}");
    api.fail("/nodes", 500);
    let replica = Replica::start(&api);
    until_contains(|| replica.get("/readyz").body, "nodes are not listed yet");
    assert_eq!(replica.get("/healthz").status, 200);
    let reply = replica.review(&review_of(1));
    assert_eq!((reply.status, reply.body.as_str()), (503, "the webhook is still starting"));

    api.recover();
    until_eq(|| replica.get("/readyz").status, 200);
    assert_eq!(replica.max_count(), 8);
}

#[test]
fn a_body_that_is_no_review_is_a_fault_and_no_denial() {
    let api = cluster("{}");
    let replica = Replica::ready(&api);
    let large = replica.post(8 << 20, &" ".repeat(8 << 20));
    assert_eq!((large.status, large.body.as_str()), (413, "a review may take at most 7 MiB"));
    let malformed = replica.post(2, "{}");
    assert_eq!(malformed.status, 400);
    assert!(malformed.body.contains("missing field `request`"), "{malformed:?}");

    let metrics = replica.get("/metrics").body;
    assert!(metrics.contains("gpuslot_admissions_total{outcome=\"malformed\"} 1\n"), "{metrics}");
    assert!(metrics.contains("gpuslot_admissions_total{outcome=\"denied\"} 0\n"), "{metrics}");
}

#[test]
fn stalled_handshakes_from_the_api_servers_address_do_not_end_its_connection() {
    let api = cluster("{}");
    let replica = Replica::ready(&api);
    let review = review_of(1).to_string();
    let mut of_api_server = replica.connect_with_tls();
    write!(of_api_server, "POST /mutate HTTP/1.1\r\nContent-Length: {}\r\n", review.len()).unwrap();
    write!(of_api_server, "Expect: 100-continue\r\nConnection: close\r\n\r\n").unwrap();
    let mut go_on = [0; "HTTP/1.1 100 Continue\r\n\r\n".len()];
    of_api_server.read_exact(&mut go_on).unwrap();

    let _more_than_it_keeps: Vec<_> = (0..600).map(|_| replica.connect()).collect();
    // Connections are accepted in order, so this comes after all of those.
    assert_eq!(replica.review(&review_of(1)).status, 200);
    assert_eq!(exchange(of_api_server, &review).status, 200);
}
