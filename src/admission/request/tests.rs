use super::Request;

/// Each canonical form, and other ways to write it.
const SPELLINGS: &[(&str, &[&str])] = &[
    (
        "2",
        &[
            "2",
            "gpu:2",
            "gpu=2",
            "accelerator: 2",
            " 2\n",
            "2.0",
            "[request: 2, limit: 4]",
            "limit: 2",
            "2, type: null",
            "nvidia.com/gpu: 2",
        ],
    ),
    (
        "h100:4",
        &[
            "h100:4",
            "gpu:h100:4",
            "4, type: 'h100'",
            "[type: 'h100', request: 4]",
            r#"{"type": "h100", "count": 4}"#,
            "H100 : 4,\r\n",
            "\u{feff}[TYPE: ‘H100’, Request: 4],",
            "{\n  “type”: “nvidia_h100”,\n  “count”: “4”\n}\n",
            "accelerator = [type: 'h100', request: 4]",
            "type: h100\r\ncount: 4\r\n",
            "h100:\u{a0}4",
        ],
    ),
    ("type: h100", &["h100", "gpu:h100"]),
    ("gpu", &["gpu", "true", "TRUE", "nvidia"]),
    ("h100|a100:2", &["h100|a100:2", "h100 | a100 | H100:2", r#"{"type": ["h100", "a100"], "count": 2}"#]),
    (
        "2, memory: 40GB, capability: 8.0",
        &[
            "count: 2, memory: 40GB, capability: 8.0",
            "2, memory: 40.GB, capability: 8",
            "2, memory=40Gi, capability=8.0",
        ],
    ),
    ("1, memory: 24000MiB", &["1, memory: 24000Mi", "1, memory: 24000M", "1, memory: 23999.5 MB"]),
    ("1g.10gb:2", &["1g.10gb:2", "2, type: 'nvidia.com/mig-1g.10gb'"]),
    ("gpu:share:2", &["gpu:share:2", "share:2", "2, type: share"]),
    ("3090:1", &["3090:1", "gpu:3090:1"]),
    ("t4:1, shared: true", &["t4:1, shared: True"]),
    ("gpu, share: 10GB", &["share: 10GB", "share=10g", "[share: 10.GB]", "Share: 9.5Gi", r#"{"share": "10GB"}"#]),
    ("h100:1, memory: 80GB, share: 512MiB", &["h100:1, share: 512MB, memory: 80GB"]),
    ("none", &["none", "null", "false", "0", "", " \n", "gpu:0", "gpu:a100:0", "None,", "off", "[:]"]),
];

#[test]
fn every_spelling_means_its_canonical_form() {
    for (canonical, spellings) in SPELLINGS {
        for text in *spellings {
            assert_eq!(text.parse::<Request>().map(|r| r.to_string()).as_deref(), Ok(*canonical), "{text:?}");
        }
    }
}

#[test]
fn nonsense_is_refused_with_its_cause() {
    for (text, cause) in [
        ("gpu:3090", "\"3090:1\""),
        ("h100:257", "257 GPUs are more than the 256"),
        ("count: 257", "257 GPUs are more than the 256"),
        ("0.5", "not a whole number"),
        ("h100:500m", "not a whole number"),
        ("1/2", "not a whole number"),
        ("-1", "negative"),
        ("1,5", "\"5\" is not one of"),
        ("capability: 8,0", "\"0\" is not one of"),
        ("capability: 80", "such as 8.0"),
        ("memory: 40", "with its unit"),
        ("share: 0", "\"0\" is not the size of a share"),
        ("share: 0GB", "\"0gb\" is not the size of a share"),
        ("share: 1/4", "\"1/4\" is not the size of a share"),
        ("share: false", "leave share out"),
        ("t4, share: true", "write \"shared: true\""),
        ("share: 1GB, share: 2GB", "the share twice"),
        ("h100:x", "\"x\" is not a count"),
        ("gpu:", "is not a GPU type"),
        ("2, count: 3", "the count twice"),
        ("h100, type: a100", "the type twice"),
        ("2, typ: h100", "\"typ: h100\" is not one of"),
        ("[type: 'h100'", "brackets"),
        ("a:b:c:d", "too many colons"),
        ("h100; rm -rf /", "is not a GPU type"),
        (&"1".repeat(2000), "longer than 1024"),
    ] {
        let error = text.parse::<Request>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn any_text_is_refused_or_survives_its_canonical_form() {
    let pieces = "h100~gpu~:~,~|~2~0~0.5~type~count~memory~40GB~[~]~{~}~'~ ~\n~é~‘~-~1g.10gb~capability~8.0~shared~true~=~\
                  99999999999~\0~İ~gb~m~.~none~share~share: 5gb";
    let pieces: Vec<_> = pieces.split('~').collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..30_000 {
        let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(request) = text.parse::<Request>()
            && !request.is_none()
        {
            assert_eq!(request.to_string().parse(), Ok(request), "{text:?}");
            accepted += 1;
        }
    }
    assert!(accepted > 1000, "{accepted}");
}
