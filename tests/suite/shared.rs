//! The installation that most tests share, each in namespaces of its own.

use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::coder::{Coder, WEBHOOK_TOKEN};
use crate::support::objects::plural;
use crate::support::process::free_port;
use crate::support::world::World;

/// A second Coder, for tests that break it or count its calls.
static LAB_CODER: LazyLock<Coder> = LazyLock::new(Coder::start);

pub static WORLD: LazyLock<World> = LazyLock::new(|| {
    let group = json!({ "kind": "Group", "type": "group", "name": "/spec/name", "organization": "/spec/organization" });
    let world = World::prepare(json!({ "config": { "kinds": { "groups.example.com": group } } }));
    world.coder.state().rate_limit = None;
    for kind in ["Group", "CoderWorkspaceProxy", "CoderAIProvider", "CoderMCPServer"] {
        world.admin.create(&crd(kind)).ok();
    }
    let token = world.plane.folder.write("lab-token", WEBHOOK_TOKEN);
    let mut values = world.values.lock();
    values["config"]["deployments"]["lab"] = json!({ "url": LAB_CODER.url, "tokenFile": token });
    values["config"]["deployments"]["down"] =
        json!({ "url": format!("http://127.0.0.1:{}", free_port()), "tokenFile": token });
    values["config"]["deployments"]["tokenless"] =
        json!({ "url": LAB_CODER.url, "tokenFile": world.plane.folder.join("absent") });
    values["config"]["tenants"].as_array_mut().unwrap().extend(["lab", "down", "tokenless"].map(|name| {
        let organizations = ["acme", "default", "doomed"];
        json!({ "namespaces": [format!("{name}-*")], "deployment": name, "organizations": organizations, "deploymentWide": true })
    }));
    drop(values);
    world.install();
    world.add_replicas(2);
    world.wait_until_enforced();
    world
});

/// A new namespace of acme's.
pub fn team(annotations: &[(&str, &str)]) -> Api {
    WORLD.namespace("team-a", annotations)
}

/// A new template of acme's: its name and its ID.
pub fn existing_template(world: &World) -> (String, String) {
    let name = crate::support::unique("existing");
    let id = world.coder.add("template", &name, "acme");
    (name, id)
}

/// Sole use of the second Coder, in good health, and a new namespace of its tenant.
pub struct Lab {
    pub coder: &'static Coder,
    pub team: Api,
    _turn: MutexGuard<'static, ()>,
}

pub fn lab() -> Lab {
    static TURN: Mutex<()> = Mutex::new(());
    let (team, _turn) = (WORLD.namespace("lab", &[]), TURN.lock());
    let mut state = LAB_CODER.state();
    (state.fault, state.version, state.hidden, state.rate_limit) = (None, "v2.35.1", Vec::new(), None);
    Lab { coder: &LAB_CODER, team, _turn }
}

/// A CRD that takes any fields.
pub fn crd(kind: &str) -> Value {
    let (group, version) =
        if kind.starts_with("Coder") { ("coder.com", "v1alpha1") } else { ("example.com", "v1") };
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let subresources = json!({ "status": {}, "scale": { "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas" } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{}.{group}", plural(kind)) },
        "spec": {
            "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural(kind) },
            "versions": [{ "name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources }],
        },
    })
}
