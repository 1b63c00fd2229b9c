//! Shares in `gpuslot kueue`.

use super::*;

#[test]
fn each_size_of_share_has_a_group_of_its_own_with_a_flavor_for_each_card() {
    let cluster = cluster_with(&[]);
    let a100 = merged(cut("2", 4, &[]), json!({"model": "NVIDIA A100-SXM4-80GB", "memoryMiB": 81920}));
    add_node(&cluster, "b", &[cut("0", 4, &[]), cut("1", 2, &[])]);
    add_node(&cluster, "c", &[a100]);
    // Kubelet goes on listing a name for a while after its pool has gone.
    cluster.api.merge("/api/v1/nodes/c", &json!({"status": {"allocatable": {"gpuslot.io/share-10gb": "8"}}}));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&cluster.run("kueue").out).unwrap();

    let group = |resource: &str, quotas: &[(&str, u32)]| {
        let flavor = |(name, count): &(&str, u32)| json!({"name": name, "resources": [{"name": resource, "nominalQuota": count}]});
        json!({"coveredResources": [resource], "flavors": Vec::from_iter(quotas.iter().map(flavor))})
    };
    let expected = [
        group(SHARE, &[("h100-share-20gb", 8), ("a100-share-20gb", 4)]),
        group("gpuslot.io/share-40gb", &[("h100-share-40gb", 2)]),
        group("nvidia.com/gpu", &[("h100", 1)]),
    ];
    let groups = objects.last().unwrap()["spec"]["resourceGroups"].as_array().unwrap();
    assert_eq!(groups[0]["coveredResources"], json!(["cpu", "memory"]));
    assert_eq!(groups[1..], expected);
    let flavor = objects.iter().find(|object| object["metadata"]["name"] == "h100-share-20gb").unwrap();
    let labels = json!({"gpuslot.io/pool.gpuslot.io_share-20gb": "NVIDIA-H100_80GiB_shared"});
    assert_eq!(flavor["spec"]["nodeLabels"], labels);
}
