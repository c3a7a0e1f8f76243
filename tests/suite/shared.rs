//! The installation that most tests share, each in namespaces of its own.

use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::coder::api::rights::Rights;
use crate::support::coder::{Coder, WEBHOOK_TOKEN};
use crate::support::manager::Manager;
use crate::support::objects::{Manifest, object, plural};
use crate::support::operator::Generation;
use crate::support::process::free_port;
use crate::support::world::World;

/// A second Coder, for tests that break it or count its calls.
static LAB_CODER: LazyLock<Coder> = LazyLock::new(Coder::start);

pub static WORLD: LazyLock<World> = LazyLock::new(|| {
    let group = json!({ "kind": "Group", "type": "group", "name": "/spec/name", "organization": "/spec/organization" });
    let world = World::prepare(json!({ "config": { "kinds": { "groups.example.com": group } } }));
    world.coder.state().rate_limit = None;
    world.admin.create(&crd("Group")).ok();
    install_operator_crds(&world);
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

/// An installation in warn mode that retains by default, and does not know the operator's namespace.
pub static WARN_WORLD: LazyLock<World> = LazyLock::new(|| {
    let config =
        json!({ "mode": "warn", "defaults": { "deletionPolicy": "retain" }, "operatorNamespace": null });
    operator_world(json!({ "config": config }), 1)
});

/// An installation of its own with all of coder-k8s's kinds, in which the namespaces `team-a-*` may hold them all.
pub fn operator_world(values: Value, replicas: usize) -> World {
    let world = World::prepare(values);
    install_operator_crds(&world);
    world.coder.state().rate_limit = None;
    world.values.lock()["config"]["tenants"][0]["deploymentWide"] = true.into();
    world.install();
    world.add_replicas(replicas);
    world.wait_until_enforced();
    world
}

/// The stand-in for CoderProvisioner is among the examples, so it is there already.
pub fn install_operator_crds(world: &World) {
    for kind in Generation::Today.kinds()[1..].iter().chain(&["CoderWorkspaceClaim", "CoderControlPlane"]) {
        world.admin.create(&crd(kind)).ok();
    }
}

/// A namespace with a control plane, and an operator that acts when it is told to.
pub struct Site {
    pub team: Api,
    pub operator: Manager,
}

impl Site {
    pub fn new(world: &World, generation: Generation, annotations: &[(&str, &str)]) -> Self {
        Self::at(world.namespace("team-a", annotations), &world.coder, generation)
    }

    pub fn at(team: Api, coder: &Coder, generation: Generation) -> Self {
        add_control_plane(&team, coder);
        Self { operator: Manager::new(generation, &[&team]), team }
    }

    /// Applies a manifest, lets the operator catch up, and returns the stored object.
    #[track_caller]
    pub fn run(&mut self, manifest: &Value) -> Value {
        self.team.apply(manifest).ok();
        self.operator.settle();
        self.team.get(manifest.text("kind"), manifest.text("metadata/name"))
    }

    /// Runs a provisioner, and returns its key's ID.
    #[track_caller]
    pub fn provision(&mut self, manifest: &Value) -> String {
        let id = self.run(manifest).text("status/provisionerKeyID").to_owned();
        assert!(!id.is_empty(), "no key was made");
        id
    }
}

pub fn add_control_plane(team: &Api, coder: &Coder) {
    team.create(&object("CoderControlPlane", "coder", json!({}))).ok();
    team.set_status("CoderControlPlane", "coder", json!({ "url": coder.url })).ok();
}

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
    (state.fault, state.rate_limit) = (None, None);
    (state.data.version, state.data.hidden) = ("v2.35.1", Vec::new());
    state.rights = Rights::OWNER;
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
