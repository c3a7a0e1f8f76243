//! The body of the fuzz target in fuzz/: any bytes, through the review parser and the rules.

use std::sync::LazyLock;

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::Value;

use crate::admission::decide;
use crate::cluster::InMemoryCluster;
use crate::coder::fake::FakeCoder;
use crate::config::Config;
use crate::model::TargetType;
use crate::policy::Facts;
use crate::reader::RawObject;
use crate::review::{Hook, Review};

static FIXTURE: LazyLock<(Config, InMemoryCluster, FakeCoder)> = LazyLock::new(|| {
    let by_label = "tenants:\n  - {namespaceSelector: {matchLabels: {team: acme}}, deployment: prod, organizations: [acme]}";
    let yaml = include_str!("../examples/config.yaml").replace("\ntenants:", &format!("\n{by_label}"));
    let config = Config::parse("fuzz", &yaml).unwrap();
    let mut cluster = InMemoryCluster {
        privileged: Ok(vec!["adopter".into(), config.controllers[0].clone()]),
        config_maps: Ok([format!(
            "{}2",
            config.kind_by_name("coder.com", "CoderAIProvider").unwrap().cleanup_record.as_ref().unwrap()
        )]
        .into()),
        ..InMemoryCluster::default()
    };
    let retaining = r#"{"metadata": {"name": "owner", "uid": "1", "annotations": {
        "coder.com/deletion-policy": "retain", "coder.com/locked-policies": "deletion-policy"}}}"#;
    let raw = RawObject::parse(retaining).unwrap();
    cluster.namespaces.insert("team-a".into(), Default::default());
    cluster.namespaces.insert("team-a-locked".into(), raw.as_namespace());
    cluster.store(raw.reduce(config.kind_by_name("example.com", "Template").unwrap(), "team-a"));
    let mut coder = FakeCoder::default();
    for target_type in [TargetType::Template, TargetType::ProvisionerKey, TargetType::Workspace] {
        coder.add(target_type, "a", "acme");
    }
    (config, cluster, coder)
});

/// Panics if anything does, if a reply is no JSON, or if a patch does not apply or needs a second.
pub fn review(body: &[u8]) {
    let (config, cluster, coder) = &*FIXTURE;
    let facts = Facts { config, cluster, coder, now: Timestamp::UNIX_EPOCH, mode: config.mode };
    let answer = |hook, body: &[u8]| {
        let review = Review::parse(config, hook, body).ok()?;
        let reply = decide(facts, None, &review).now_or_never().unwrap().reply;
        let json: Value = serde_json::from_slice(&reply.encode(&review.uid).unwrap()).unwrap();
        assert_eq!(json["response"]["uid"], review.uid);
        assert!(!reply.warnings.iter().chain([&reply.message()]).any(|text| text.contains(char::is_control)));
        Some(reply)
    };
    answer(Hook::Validate, body);
    let Some(first) = answer(Hook::Mutate, body) else { return };
    assert!(first.allowed());

    // Encoded again, as the API server would have: without duplicate keys.
    let Ok(mut json) = serde_json::from_slice::<Value>(body) else { return };
    let patch = |json: &Value| answer(Hook::Mutate, json.to_string().as_bytes())?.patch;
    if let Some(first) = patch(&json).filter(|_| json["request"]["object"]["metadata"].is_object()) {
        json_patch::patch(&mut json["request"]["object"], &first).unwrap();
        assert_eq!(patch(&json), None);
    }
}
