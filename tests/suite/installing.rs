//! Installations that could fail halfway, or collide with something that is there.

use std::process::Command;

use crate::prelude::*;
use crate::support::plane::Plane;
use crate::support::process::Folder;
use crate::support::tool;

fn helm(plane: &Plane, program: &str, namespace: &str, words: &str) -> Run {
    let chart = project("charts/coder-lifecycle").display().to_string();
    let words = words.replace("CHART", &format!("{chart} --create-namespace --disable-openapi-validation"));
    plane.helm_in(namespace, program, &words.split(' ').collect::<Vec<_>>())
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_created() {
    let plane = &Plane::start();
    for program in ["helm", "helm3"] {
        let install = |words: &str| helm(plane, program, NAME, &format!("install {words}"));
        for words in ["lifecycle.v2 CHART", "2nd CHART", "a CHART --set fullnameOverride=Guard"] {
            install(words).exits(1).says("cannot be the name of a Service");
        }
        install("a CHART")
            .exits(1)
            .says(r#""coder-system", in which coder-k8s"#)
            .says("set config.controllers");
        for key in ["fullRetain=true", "autoDetach=false", "checkNames=false"] {
            let refusal = format!("config.{}: version 0.4.0 has removed", key.split('=').next().unwrap());
            install(&format!("a CHART --set config.{key}")).exits(1).says(&refusal).says("delete it");
        }
        install("a CHART --set-json config.secretNamespaces=[]")
            .exits(1)
            .says("the list is empty")
            .says("remove the key");
        install("a CHART --set config.operatorNamespace=absent")
            .exits(1)
            .says(r#"config.operatorNamespace: the namespace "absent" does not exist"#);
        install("a CHART --set config.controllers={operator},config.secretNamespaces={default,absent}")
            .exits(1)
            .says(r#"config.secretNamespaces: the namespace "absent" does not exist"#);
    }
    let left =
        plane.admin.kubectl("get validatingwebhookconfigurations,mutatingwebhookconfigurations,crds -o name");
    assert_eq!(left.ok().out, "");
}

#[test]
fn a_release_takes_over_what_an_uninstalled_one_in_another_namespace_has_left() {
    let plane = &Plane::start();
    plane.admin.create(&namespace(OPERATOR_NAMESPACE, &[])).ok();
    let uid = || {
        plane.admin.get("CustomResourceDefinition", "coderownerships.lifecycle.coder.com")["metadata"]["uid"]
            .take()
    };
    helm(plane, "helm", "first", "install first CHART").ok();
    let crd = uid();
    helm(plane, "helm", "second", "install second CHART").exits(1).says("invalid ownership metadata");
    let mut installed = "first";
    for (program, name) in [("helm", "second"), ("helm3", "third")] {
        helm(plane, "helm", installed, &format!("uninstall {installed}")).ok();
        for command in ["install", "upgrade"] {
            helm(plane, program, name, &format!("{command} {name} CHART")).ok();
            let policies = plane.admin.kubectl("get validatingadmissionpolicies -o yaml");
            policies
                .ok()
                .says(&format!(r#"serviceAccount("{name}", "{name}")"#))
                .never_says(&format!("\"{installed}\""));
            plane.admin.kubectl(&format!("get validatingadmissionpolicybinding {NAME}-retained")).ok();
        }
        installed = name;
    }
    assert!(!crd.is_null() && uid() == crd);
}

#[test]
fn as_a_subchart_it_leaves_the_releases_name_to_its_parent() {
    let parent = Folder::new();
    parent.write("Chart.yaml", "{apiVersion: v2, name: platform, version: 1.0.0}");
    let values = json!({ "fullnameOverride": "guard", "tls": { "mode": "certManager" } })
        .set("config", json!({ "controllers": ["operator"], "operatorNamespace": "coder" }));
    parent.write("values.yaml", json!({ NAME: values }).to_string());
    std::fs::create_dir(parent.join("charts")).unwrap();
    std::os::unix::fs::symlink(project("charts/coder-lifecycle"), parent.join("charts/coder-lifecycle"))
        .unwrap();
    for program in ["helm", "helm3"] {
        let run =
            Run::of(Command::new(tool(program)).args(["template", "parent.v2"]).arg(parent.path()), b"");
        run.ok().says("--release=guard").says("kind: FlowSchema");
        let mut mentions = run.out.lines().filter(|it| it.contains("parent.v2"));
        assert!(mentions.all(|it| it.contains("app.kubernetes.io/instance")), "{}", run.out);
    }
}

#[test]
fn the_webhooks_calls_do_not_queue_with_the_writes_that_wait_for_them() {
    let level_of = |account: &str| {
        let words = format!("--as=system:serviceaccount:{NAME}:{account} get namespace default -v=8");
        WORLD
            .admin
            .kubectl(&words)
            .err
            .lines()
            .find(|it| it.contains("Prioritylevel-Uid"))
            .unwrap()
            .to_owned()
    };
    let uid = |level: &str| {
        WORLD
            .admin
            .kubectl(&format!("get prioritylevelconfiguration {level} -o jsonpath={{.metadata.uid}}"))
            .ok()
            .out
            .clone()
    };
    assert!(level_of(NAME).contains(&uid("workload-high")));
    assert!(level_of("deployer").contains(&uid("workload-low")));
}
