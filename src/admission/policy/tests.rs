use super::Policy;

#[test]
fn a_bad_policy_is_refused_with_the_place_and_the_cause() {
    for (source, expected) in [
        ("rules: [{}, {maxcount: 2}]", "rules[1].maxcount: unknown field `maxcount`"),
        ("rules: [{maxCount: many}]", "rules[0].maxCount: invalid type"),
        (
            "rules: [{match: {namespace: '(?!a)'}}]",
            "rules[0].match.namespace: \"(?!a)\" is not a usable regex: look-around",
        ),
        ("rules: [{match: {labels: {a: 'x)|(y'}}}]", "rules[0].match.labels.a: "),
        ("rules: [{defaultType: 'h100:4'}]", "rules[0].defaultType: \"h100:4\" is not a GPU type"),
        ("rules: [{allowedTypes: [l4, 't4:2']}]", "rules[0].allowedTypes: \"t4:2\" is not a GPU type"),
        ("rules: [{allowedTypes: []}]", "rules[0].allowedTypes: the list is empty; write [any]"),
        ("rules: [{defaultShare: '10'}]", "rules[0].defaultShare: \"10\" is neither an amount of memory with its unit"),
        ("types: {a1: {resource: gpuslot.io/share-20gb}}", "types.a1: resource: a type cannot stand for a share"),
        ("packing: tight", "packing: invalid type"),
        ("rules: [{defaultType: 4090}]", "expected a string; put the value in quotes"),
        ("rules: [{match: {namespace: }}]", "rules[0].match.namespace: invalid type: null, expected a string; give it"),
        ("rules: [{nodeSelector: {queue: 'a b'}}]", "rules[0].nodeSelector: "),
        ("rules: [{tolerations: [{value: x}]}]", "rules[0].tolerations[0]: with no key"),
        ("rules: [{tolerations: [{key: a, efect: NoSchedule}]}]", "rules[0].tolerations[0].efect: unknown field"),
        ("rules: [{tolerations: [{key: a, operator: In}]}]", "rules[0].tolerations[0].operator: unknown variant"),
        ("types: {a1: {tolerations: [{key: a, effect: Never}]}}", "types.a1.tolerations[0].effect: unknown variant"),
        ("types: {a1: {anyOf: [b1]}, b1: {anyOf: [a1]}}", "types.a1: anyOf goes in a circle"),
        ("types: {a1: {resource: mig-1g.10gb}}", "types.a1.resource: \"mig-1g.10gb\" is not a valid resource name"),
        ("types: {h100: {}, NVIDIA_H100: {}}", "declared twice"),
        ("rules:\n  - a: [", "line 2"),
        (&"#".repeat(200_000), "larger than 128 KiB"),
    ] {
        let error = Policy::parse(source).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn every_matching_rule_applies_and_a_later_one_wins() {
    let source = "\u{feff}policy:\r\n  rules:\r\n  - {defaultType: l40s, maxCount: 8}\r\n  \
                  - {match: {namespace: 'gen.*', labels: {p: A|B}}, defaultType: h100}\r\n";
    let policy = Policy::parse(source).unwrap();
    let default_type = |namespace, label| {
        let matched = policy.matched_rules(namespace, |_| label);
        matched.default_type.unwrap().value[0].to_string()
    };
    assert_eq!(default_type("genomics", Some("B")), "h100");
    assert_eq!(default_type("genomics", Some("AB")), "l40s");
    assert_eq!(default_type("genomics", None), "l40s");
    assert_eq!(default_type("oxygen", Some("A")), "l40s");

    let max_count = policy.matched_rules("genomics", |_| Some("B")).max_count.unwrap();
    assert_eq!((max_count.value, max_count.rule), (8, 0));
}

#[test]
fn an_empty_file_is_an_empty_policy() {
    for source in ["", "{}", "# nothing\n", "policy:\n", "rules:\ntypes:\n"] {
        assert!(Policy::parse(source).unwrap().rules.is_empty(), "{source:?}");
    }
}

#[test]
fn ordinary_patterns_match_whole_names() {
    for (pattern, matching, other) in [
        (r"\w{3,8}", "genomics", "ab"),
        (r"[\w-]{1,63}", "team-a", "team.a"),
        (r"\w+_\w+:\w+_\w+:\w+_\w+", "NF_SAREK:BAM_QC:FQ_2", "NF_SAREK:BAM_QC"),
        (r"(?i)align\b.*", "ALIGN-1", "ALIGNED"),
        (r"[^-]+-\d+", "run-12", "run-12x"),
    ] {
        let policy = Policy::parse(&format!("rules: [{{match: {{namespace: '{pattern}'}}, maxCount: 1}}]")).unwrap();
        let matches = |namespace| policy.matched_rules(namespace, |_| None).max_count.is_some();
        assert!(matches(matching) && !matches(other), "{pattern}");
    }
}

#[test]
fn a_small_policy_that_would_take_much_memory_is_refused() {
    let rules =
        |pattern: &str, count| format!("rules:\n{}", format!("- match: {{namespace: '{pattern}'}}\n").repeat(count));
    let tolerations = Vec::from_iter((0..1000).map(|index| format!("{{key: k{index}}}"))).join(", ");
    let aliases: String = (1..100).map(|index| format!("  x{index}: {{anyOf: [x0]}}\n")).collect();
    for (source, expected) in [
        (rules("(a{1000}){1000}", 1), "more than 256 KiB once compiled"),
        (rules("a{5000}", 1000), "the policy's patterns take more than 16 MiB"),
        (format!("types:\n  x0: {{tolerations: [{tolerations}]}}\n{aliases}"), "more than 20000 alternatives"),
    ] {
        let error = Policy::parse(&source).map(drop).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
