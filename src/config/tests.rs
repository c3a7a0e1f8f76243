use super::*;
use crate::model::Honor;

#[test]
fn with_no_file_the_built_in_kinds_and_defaults_apply() {
    let config = Config::load(None).unwrap();
    assert_eq!((config.mode, config.adoption_tolerance.as_secs()), (Mode::Enforce, 600));
    assert_eq!(
        (config.defaults.deletion_policy, config.defaults.reconcile_policy),
        (Deletion::Delete, Reconcile::Manage)
    );
    assert_eq!((config.kinds.len(), config.tenants.len()), (9, 1));
    assert_eq!(config.controllers, ["system:serviceaccount:coder-system:coder-k8s"]);
    assert_eq!(config.operator_namespace.as_deref(), Some("coder-system"));
}

#[test]
fn the_operators_namespace_is_that_of_the_first_service_account() {
    let config = Config::parse(
        "file",
        "controllers: [alice, 'system:serviceaccount:a:b', 'system:serviceaccount:c:d']",
    );
    assert_eq!(config.unwrap().operator_namespace.as_deref(), Some("a"));
}

#[test]
fn kinds_merge_field_by_field_and_null_removes() {
    let yaml = "kinds:\n  coderprovisioners.coder.com: {honors: [retain], finalizer: null}\n  coderworkspacepools.coder.com:\n";
    let config = Config::parse("file", yaml).unwrap();
    let kind = config.kind_by_name("coder.com", "CoderProvisioner").unwrap();
    assert!(kind.honors(Honor::Retain) && kind.finalizer.is_none() && kind.id.is_some());
    assert!(config.kind_by_resource("coder.com", "coderworkspacepools").is_none());
}

#[test]
fn a_mistake_names_the_file_the_key_and_the_fix() {
    let deployment = |url: &str| format!("deployments: {{prod: {{url: '{url}', tokenFile: t}}}}\n");
    let tenant = |rest: &str| {
        format!("{}tenants: [{{deployment: prod, {rest}}}]", deployment("https://c.example.com"))
    };
    let kind = |rest: &str| format!("kinds: {{things.example.com: {{kind: Thing, {rest}}}}}");
    let cases = [
        ("mode: Enforce".into(), "mode", "`enforce`"),
        ("stampdefaults: false".into(), "stampdefaults", "`stampDefaults`"),
        ("fullRetain: true".into(), "fullRetain", "delete it from the values"),
        ("config: {autoDetach: false}".into(), "config.autoDetach", "delete it from the values"),
        ("checkNames: false".into(), "checkNames", "delete it from the values"),
        ("secretNamespaces: []".into(), "secretNamespaces", "remove the key"),
        ("mode: warn\nmode: enforce".into(), "line 2", "keep one"),
        ("mode: [".into(), "line 1", "not valid YAML"),
        ("defaults: {deletionPolicy: Retain}".into(), "defaults.deletionPolicy", "`retain`"),
        ("defaults: {deletionPolicy: delete, reconcilePolicy: observe}".into(), "defaults", "retain"),
        ("controllers: ['system:*']".into(), "controllers", "exact username"),
        ("adoptionTolerance: soon".into(), "adoptionTolerance", "10m"),
        (deployment("coder.example.com"), "deployments.prod.url", "https://"),
        (deployment("https://me:pw@c.example.com"), "deployments.prod.url", "credentials"),
        (deployment("https://c.example.com").replace("prod", "Prod"), "deployments.Prod", "lower-case"),
        (
            tenant("namespaces: [a], organizations: [x]").replace("deployment: prod", "deployment: dev"),
            "tenants[0].deployment",
            "prod",
        ),
        (tenant("namespaces: [], organizations: [x]"), "tenants[0].namespaces", "team-a-*"),
        (tenant("organizations: [x]"), "tenants[0].namespaces", "namespaceSelector"),
        (tenant("namespaceSelector: {}, organizations: [x]"), "tenants[0].namespaceSelector", "matchLabels"),
        (tenant("namespaceSelector: {matchLabel: {a: b}}"), "tenants[0].namespaceSelector", "`matchLabels`"),
        (
            tenant(
                "namespaceSelector: {matchExpressions: [{key: a, operator: NotIn, values: [b]}]}, organizations: [x]",
            ),
            "tenants[0].namespaceSelector",
            "without labels",
        ),
        (tenant("namespaces: [a]"), "tenants[0].organizations", "deploymentWide"),
        (tenant("namespaces: [a], organizations: ['*']"), "tenants[0].organizations", "UUID"),
        (tenant("namespaces: [a], organizations: [x], owners: [me]"), "tenants[0].owners", "UUID"),
        ("kinds: {Thing: {kind: Thing}}".into(), "kinds.Thing", "PLURAL.GROUP"),
        (
            "kinds: {codertemplates.aggregation.coder.com: {kind: T}}".into(),
            "kinds.codertemplates",
            "cannot be governed",
        ),
        (kind("type: thing"), "kinds.things.example.com.type", "`template`"),
        (kind("type: template"), "kinds.things.example.com.name", "/metadata/name"),
        (kind("name: [spec.name]"), "kinds.things.example.com.name[0]", "/spec/name"),
        (kind("id: /spec/id"), "kinds.things.example.com.id", "/status"),
        (kind("replacedBy: [/status/tags]"), "kinds.things.example.com.replacedBy", "/spec"),
        ("operatorNamespace: a/b".into(), "operatorNamespace", "coder-system"),
        (kind("version: example.com/v1"), "kinds.things.example.com.version", "such as v1"),
        (kind("cleanupRecord: a/"), "kinds.things.example.com.cleanupRecord", "ck8s-cleanup-"),
        (kind("mirrors: {/status/a: id}"), "kinds.things.example.com.mirrors", "`name`"),
        (kind("createAttempt: /status/at"), "kinds.things.example.com.id", "createAttempt"),
        (kind("url: /spec/a, controlPlane: /spec/b"), "kinds.things.example.com.url", "remove one"),
        (kind("honours: [retain]"), "kinds.things.example.com.honours", "`honors`"),
    ];
    for (yaml, key, fix) in cases {
        let message = Config::parse("config.yaml", &yaml).unwrap_err().to_string();
        assert!(message.starts_with(&format!("config.yaml: {key}")) && message.contains(fix), "{message}");
    }
}

#[test]
fn many_entries_may_share_one_anchor() {
    let yaml = "deployments: {prod: {url: 'https://c.example.com', tokenFile: t}}\ntenants:\n\
        - &base {namespaces: [a], deployment: prod, organizations: [x]}\n";
    let config = Config::parse("file", &(yaml.to_owned() + &"- {<<: *base, namespaces: [b]}\n".repeat(1000)));
    assert_eq!(config.unwrap().tenants.len(), 1001);
}
