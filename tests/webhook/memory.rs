//! The memory of a replica, which the chart limits to 256 MiB.

use crate::replica::{Replica, cluster};

#[test]
fn a_thousand_rules_with_patterns_take_little_memory() {
    let rule = |index| format!("- match: {{namespace: '\\w+-\\w+-{index}'}}\n");
    let api = cluster(&format!("rules:\n{}- maxCount: 3", (0..1000).map(rule).collect::<String>()));
    let replica = Replica::ready(&api);
    assert_eq!(replica.max_count(), 3);
    assert!(replica.memory("RssAnon") < 24, "{} MiB", replica.memory("RssAnon"));
}
