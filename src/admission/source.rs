//! Who decided a field.

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Source {
    /// With its key.
    #[display("the annotation {_0}")]
    Annotation(String),
    /// With the resource name that the container has.
    #[display("the container's {_0}")]
    Container(String),
    /// With the key of the label.
    #[display("the pod's affinity for {_0}")]
    Affinity(&'static str),
    #[display("the pod")]
    Pod,
    /// With the position of the rule.
    #[display("the site's policy, rules[{_0}]")]
    Policy(usize),
    /// With the position of the rule.
    #[display("the site's policy, rules[{_0}].allowedTypes")]
    Allowed(usize),
    #[display("what the nodes offer")]
    Nodes,
    #[display("the smallest share that fits")]
    SmallestShare,
    #[display("what the nodes offer, since no share fits")]
    NoShare,
    #[display("the default")]
    Default,
    #[display("the site's policy, packing")]
    Packing,
    #[display("the guard")]
    Guard,
    #[display("the container being privileged")]
    Privileged,
}
