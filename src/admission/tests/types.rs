//! Types under other names than their cards': in denials, and where the policy declares them.

use super::cluster::{Cluster, node, pool, selects};
use super::objects::*;

#[test]
fn a_denial_names_the_nearest_type_and_its_cards_where_only_the_form_or_size_is_wrong() {
    let mut cluster = Cluster::new("");
    cluster.nodes.push(node("share", &[pool(GPU, 1, "NVIDIA L4-3Q", 3072, "8.9")]));
    for (request, expected) in [
        ("NVIDIA_A100_80GB", "the nearest is \"a100\" (\"NVIDIA A100-SXM4-40GB\"). The"),
        ("H100-NVL", "the nearest is \"h100\" (\"NVIDIA H100 80GB HBM3\"). The"),
        ("nvidia-l4-vws", "the nearest is \"l4-3q\". The"),
        ("memory: 86GB", "h100, 81559 MiB"),
    ] {
        cluster.assert_denied(&asking(request), expected);
    }
}

#[test]
fn a_declared_type_selects_the_same_nodes_before_they_are_up_as_afterwards() {
    let later = [
        ("NVIDIA H200", 143771),
        ("NVIDIA H200 NVL", 143771),
        ("NVIDIA H100 80GB HBM3", 81559),
        ("NVIDIA H100 NVL", 95830),
        ("NVIDIA A100-SXM4-40GB", 40960),
        ("NVIDIA A100-SXM4-80GB", 81920),
        ("NVIDIA A100 80GB PCIe", 81920),
        ("NVIDIA L4", 23034),
        ("NVIDIA L4-3Q", 3072),
    ]
    .map(|(model, mib)| node(model, &[pool(GPU, 1, model, mib, "8.0")]));
    for (declared, request, expected) in [
        ("h200-sxm", "H200-SXM", "NVIDIA H200"),
        ("nvidia-h100-mega-80gb", "H100 SXM", "NVIDIA H100 80GB HBM3"),
        ("h100", "h100, memory: 86GB", "NVIDIA H100 NVL"),
        ("a100-80gb", "A100-80G", "NVIDIA A100-SXM4-80GB, NVIDIA A100 80GB PCIe"),
        ("A100_NVLINK_80", "a100-sxm4-80gb", "NVIDIA A100-SXM4-80GB"),
        ("l4", "NvidiaL4", "NVIDIA L4"),
    ] {
        let before = Cluster { nodes: Vec::new(), ..Cluster::new(&format!("types: {{{declared}: }}")) };
        let afterwards = Cluster { nodes: later.to_vec(), ..Cluster::new("") };
        for cluster in [before, afterwards] {
            let spec = &cluster.admitted(&asking(request))["spec"];
            let names: Vec<_> =
                later.iter().filter(|node| selects(spec, node.labels())).map(|node| node.name()).collect();
            assert_eq!(names.join(", "), expected, "{request}");
        }
    }
}
