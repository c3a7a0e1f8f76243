//! The chart, as both Helms render it and as the API server takes it.

use std::process::Command;

use crate::prelude::*;
use crate::support::process::Folder;
use crate::support::tool;

fn render(helm: &str, values: &Value) -> Run {
    render_for("1.30.0", helm, values)
}

fn render_for(version: &str, helm: &str, values: &Value) -> Run {
    let mut command = Command::new(tool(helm));
    command
        .args(["template", NAME, "--namespace", NAME, "--kube-version", version, "--values=-"])
        .arg(project("charts/coder-lifecycle"));
    Run::of(&mut command, values.to_string().as_bytes())
}

pub fn objects(helm: &str, values: &Value) -> Vec<Value> {
    let mut objects: Vec<Value> = serde_saphyr::from_str_multiple(&render(helm, values).ok().out).unwrap();
    objects.retain(|object| !object.is_null());
    objects.sort_by_key(|object| (object.text("kind").to_owned(), object.text("metadata/name").to_owned()));
    objects
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

fn every_option() -> Value {
    json!({
        "config": serde_saphyr::from_str::<Value>(include_str!("../../examples/config.yaml")).unwrap(),
        "tokens": { "prod": { "secretName": "coder-prod" } },
        "tls": { "mode": "certManager", "clientCA": { "configMapName": "api-server-ca" } },
        "hostNetwork": true, "priorityClassName": "system-cluster-critical", "podLabels": { "a": "b" }, "podAnnotations": { "c": "d" },
        "extraVolumes": [{ "name": "ca", "configMap": { "name": "coder-ca" } }],
        "extraVolumeMounts": [{ "name": "ca", "mountPath": "/etc/coder" }],
        "networkPolicy": { "enabled": true, "apiServer": [{ "ipBlock": { "cidr": "127.0.0.0/8" } }] },
        "serviceMonitor": { "enabled": true, "labels": { "release": "prometheus" } }, "prometheusRule": { "enabled": true },
        "grafanaDashboard": { "enabled": true },
    })
}

#[test]
fn two_renders_are_identical_and_so_are_those_of_helm_3_and_4() {
    for values in [json!({}), every_option()] {
        assert_eq!(render("helm", &values).ok().out, render("helm", &values).out);
        assert_eq!(objects("helm", &values), objects("helm3", &values));
    }
}

#[test]
fn a_config_whose_last_key_has_been_deleted_is_the_default() {
    for helm in ["helm", "helm3"] {
        assert_eq!(objects(helm, &json!({ "config": null })), objects(helm, &json!({})));
    }
}

#[test]
fn the_defaults_are_two_spread_replicas_with_a_budget_at_the_restricted_level() {
    let objects = objects("helm", &json!({ "tokens": { "prod": { "secretName": "coder-prod" } } }));
    let (spec, space) = (&of_kind(&objects, "Deployment")["spec"], team(&[]).by_admin());
    let pod = &spec["template"]["spec"];
    assert_eq!(
        (&spec["replicas"], pod.text("topologySpreadConstraints/0/topologyKey")),
        (&json!(2), "kubernetes.io/hostname")
    );
    assert_eq!(of_kind(&objects, "PodDisruptionBudget")["spec"]["maxUnavailable"], 1);
    assert_eq!(pod.text("volumes/1/projected/sources/0/secret/items/0/path"), "prod/token");

    space
        .kubectl(&format!(
            "label namespace {} pod-security.kubernetes.io/enforce=restricted",
            space.namespace
        ))
        .ok();
    space.kubectl(&format!("create serviceaccount {NAME}")).ok();
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p" }, "spec": pod });
    space.kubectl_with("create --dry-run=server", &pod).ok();
    space
        .kubectl_with("create --dry-run=server", pod.set("spec/securityContext", json!({})))
        .exits(1)
        .says("violates PodSecurity");
}

#[test]
fn every_option_renders_objects_that_the_api_server_takes() {
    let (ours, foreign): (Vec<Value>, Vec<Value>) =
        objects("helm", &every_option()).into_iter().partition(|object| {
            !["cert-manager.io/v1", "monitoring.coreos.com/v1"].contains(&object.text("apiVersion"))
        });
    let is_optional = |object: &&Value| ["Deployment", "NetworkPolicy"].contains(&object.text("kind"));
    for object in ours.iter().filter(is_optional) {
        WORLD
            .admin
            .kubectl_with("create --dry-run=server", object.clone().set("metadata/name", "another"))
            .ok();
    }
    let registration = of_kind(&ours, "ValidatingWebhookConfiguration");
    assert_eq!(registration.annotation("cert-manager.io/inject-ca-from"), "coder-lifecycle/coder-lifecycle");
    assert!(!of_kind(&ours, "Role").to_string().contains("secrets"));
    assert_eq!(of_kind(&foreign, "ServiceMonitor").text("metadata/labels/release"), "prometheus");

    let team = team(&[]);
    team.create(&template(&unique("counted"))).ok();
    (0..2).for_each(|_| _ = team.create(&template("typo").with(DELETION, "x")).refused("invalid-value"));
    eventually("an Event is written", || {
        team.by_admin().kubectl("get events -o name").out.contains("template")
    });
    let exposed =
        WORLD.replicas.lock().iter().map(|replica| replica.admin_page("/metrics").1).collect::<String>();
    let map = ours.iter().find(|it| it["metadata"]["labels"]["grafana_dashboard"] == "1").unwrap();
    let dashboard: Value = serde_json::from_str(map.text("data/coder-lifecycle.json")).unwrap();
    let rules = format!("{}{dashboard}", of_kind(&foreign, "PrometheusRule"));
    for metric in rules
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("coder_lifecycle_"))
    {
        let family = format!("# TYPE {} ", metric.trim_end_matches("_total").trim_end_matches("_bucket"));
        // These two have no sample until something has gone wrong.
        let is_lazy = ["_unguarded", "_findings"].iter().any(|suffix| metric.ends_with(suffix));
        assert!(
            is_lazy || exposed.contains(&family),
            "an alert or a panel reads {metric}, which does not exist"
        );
    }
}

#[test]
fn the_webhook_may_neither_delete_nor_replace_what_it_guards() {
    let account = WORLD.admin.by("system:serviceaccount:coder-lifecycle:coder-lifecycle");
    let forbidden = [
        "update secrets -A",
        "update leases -A",
        "delete secrets -A",
        "delete templates.example.com -A",
        "update templates.example.com",
        "delete validatingwebhookconfigurations",
    ];
    for words in forbidden {
        account.kubectl(&format!("auth can-i {words}")).exits(1).says("no");
    }
    account.kubectl("auth can-i get secrets/coder-lifecycle-ca").ok();
}

#[test]
fn one_nested_field_of_a_kind_is_merged_as_the_binary_merges_it() {
    let kinds = json!({ "coderprovisioners.coder.com": { "mirrors": { "/status/tagsHash": null } } });
    for helm in ["helm", "helm3"] {
        let registration =
            |values: Value| of_kind(&objects(helm, &values), "ValidatingWebhookConfiguration").clone();
        assert_eq!(
            registration(json!({}).set("config/kinds", kinds.clone())),
            registration(json!({})),
            "{helm}"
        );
    }
}

#[test]
fn only_what_the_build_needs_gets_into_the_image() {
    let ignored = std::fs::read_to_string(project(".dockerignore")).unwrap();
    let mut patterns = ignored.lines().filter(|it| !it.starts_with('#'));
    assert_eq!(patterns.next(), Some("*"));
    assert!(patterns.all(|it| project(it.strip_prefix('!').unwrap()).exists()));
    assert!(std::fs::read_to_string(project(".gitignore")).unwrap().lines().any(|it| it == "/token"));
}

#[test]
fn registrations_follow_the_configured_kinds() {
    let kinds = json!({ "coderworkspacepools.coder.com": null, "coderprovisioners.coder.com": { "finalizer": null }, "gadgets.example.com": { "kind": "Gadget" } });
    for helm in ["helm", "helm3"] {
        let objects = objects(helm, &json!({ "config": { "kinds": kinds } }));
        let registration = of_kind(&objects, "ValidatingWebhookConfiguration").to_string();
        assert!(
            registration.contains("gadgets/status")
                && !registration.contains("coderworkspacepools")
                && !registration.contains(KEY_CLEANUP),
            "{helm}"
        );
        let folder = Folder::new();
        let config = folder.write("config.yaml", of_kind(&objects, "ConfigMap").text("data/config.yaml"));
        let input = format!(
            "{}\n---\n{}",
            object("CoderWorkspacePool", "a", json!({})),
            object("Gadget", "b", json!({}))
        );
        let mut check = Command::new(crate::support::built(NAME));
        Run::of(check.args(["check", "-", "--config"]).arg(config), input.as_bytes())
            .ok()
            .says("Gadget/b")
            .says("1 governed object");
    }
}

#[test]
fn a_mistake_in_the_values_stops_the_render() {
    let tenant = json!({ "tenants": [{ "namespaces": ["a"], "deployment": "absent" }] });
    let mistakes = [
        (json!({ "config": { "mode": "Warn" } }), "mode"),
        (json!({ "config": { "checknames": false } }), "checknames"),
        (json!({ "config": tenant }), "tenants[0].deployment"),
        (
            json!({ "config": { "kinds": { "gadgets.example.com": { "honors": [] } } } }),
            "gadgets.example.com.kind",
        ),
        (json!({ "tls": { "mode": "secret" } }), "tls."),
    ];
    for (values, key) in mistakes {
        render("helm", &values).exits(1).says(key);
    }
}

#[test]
fn it_fits_managed_clusters() {
    let defaults = objects("helm", &json!({}));
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        assert_eq!(of_kind(&defaults, kind).annotation("admissions.enforcer/disabled"), "true");
    }
    let pod = &of_kind(&defaults, "Deployment")["spec"]["template"]["spec"];
    assert!(
        !pod.to_string().contains("runAsUser")
            && !pod["topologySpreadConstraints"].to_string().contains("zone")
    );

    let gke = "v1.33.5-gke.1200000";
    for (version, values, port) in [
        ("1.33.0", json!({}), 8443),
        (gke, json!({}), 10250),
        (gke, json!({ "hostNetwork": true }), 8443),
        (gke, json!({ "ports": { "https": 9443 } }), 9443),
    ] {
        render_for(version, "helm", &values)
            .ok()
            .says(&format!("--listen=:{port}"))
            .says(&format!("containerPort: {port}"));
    }
    render_for("1.29.0", "helm", &json!({})).exits(1).says("kubeVersion");

    let digest = format!("sha256:{}", "0".repeat(64));
    render("helm", &json!({ "image": { "digest": digest } }))
        .ok()
        .says(&format!("\"coder-lifecycle@{digest}\""));
    render("helm", &json!({ "tls": { "mode": "certManager", "caBundle": "PEM" } }))
        .ok()
        .says("caBundle: UEVN")
        .never_says("inject-ca-from");
}

#[test]
fn a_label_or_an_annotation_that_the_chart_sets_too_is_written_once() {
    let labels = json!({ "app.kubernetes.io/name": "mine", "release": "prometheus" });
    let monitored = json!({ "enabled": true, "labels": labels });
    let values = json!({
        "serviceMonitor": monitored, "prometheusRule": monitored, "grafanaDashboard": monitored,
        "podLabels": labels, "podAnnotations": { "checksum/config": "mine", "a": "b" },
    });
    let folder = crate::support::process::Folder::new();
    let mut helm = std::process::Command::new(crate::support::tool("helm"));
    helm.args(["template", NAME, "--kube-version=1.34.0"]).arg(project("charts/coder-lifecycle"));
    let rendered = Run::of(helm.arg("--values").arg(folder.write("values.json", values.to_string())), b"");
    folder.write("all.yaml", &rendered.ok().out);
    folder.write("kustomization.yaml", "resources: [all.yaml]");
    let mut kubectl = std::process::Command::new(crate::support::tool("kubectl"));
    let built = Run::of(kubectl.arg("kustomize").arg(folder.path()), b"");
    assert_eq!(built.ok().says("a: b").never_says("mine").out.matches("release: prometheus").count(), 4);
}
