//! The installation that most tests share, each in namespaces of its own.

use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::coder::api::rights::Rights;
use crate::support::coder::{Coder, WEBHOOK_TOKEN};
use crate::support::manager::Manager;
use crate::support::objects::{DELETION, Manifest, recorded_id};
use crate::support::operator::{Environment, Generation, is_controlled_by};
use crate::support::process::free_port;
pub use crate::support::stand_ins::{
    OPERATOR_SECRET, add_control_plane, bring_up_control_plane, control_plane, crd,
};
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

/// An installation in warn mode that retains by default.
pub static WARN_WORLD: LazyLock<World> = LazyLock::new(|| {
    let config = json!({ "mode": "warn", "defaults": { "deletionPolicy": "retain" } });
    operator_world(json!({ "config": config }), 1)
});

/// An installation in which the namespaces `team-a-*` may hold all of coder-k8s's kinds.
pub static OPERATOR_WORLD: LazyLock<World> = LazyLock::new(|| operator_world(json!({}), 2));

/// The chart with no values, and so with no token and no tenants. Each control plane is its own deployment.
pub static PLAIN_WORLD: LazyLock<World> = LazyLock::new(|| plain_world(2));

/// The same, but for declaring that the provisioner controller honours every annotation.
pub static HONORING_WORLD: LazyLock<World> =
    LazyLock::new(|| world_with_only(json!({ "kinds": Generation::HONORING.declaration() }), 1));

/// [`OPERATOR_WORLD`] for that controller.
static HONORING_OPERATOR_WORLD: LazyLock<World> =
    LazyLock::new(|| operator_world(json!({ "config": { "kinds": Generation::HONORING.declaration() } }), 1));

/// Each generation of the operator, with an installation that suits it: `world`, or one like it that declares `honors`.
pub fn generations(world: &'static World) -> [(&'static World, Generation); 3] {
    let is_configured = world.values.lock()["config"]["tenants"].is_array();
    let honoring = if is_configured { &HONORING_OPERATOR_WORLD } else { &HONORING_WORLD };
    [(world, Generation::February), (world, Generation::Today), (honoring, Generation::HONORING)]
}

pub fn under_generations(world: &'static World, test: impl Fn(&'static World, Generation) + Sync) {
    let generations = generations(world);
    crate::support::at_once(3, |n| test(generations[n].0, generations[n].1));
}

pub fn plain_world(replicas: usize) -> World {
    world_with_only(Value::Null, replicas)
}

fn world_with_only(config: Value, replicas: usize) -> World {
    let world = World::prepare(json!({ "config": null }));
    json_patch::merge(&mut world.values.lock(), &json!({ "config": config }));
    install_operator_crds(&world);
    world.coder.state().rate_limit = None;
    world.install();
    world.add_replicas(replicas);
    world.wait_until_enforced();
    world
}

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
    world.admin.kubectl("wait --for=condition=Established crd --all").ok();
}

pub const KEY: &str = "CoderProvisioner";
pub const PROXY: &str = "CoderWorkspaceProxy";
pub const PROVIDER: &str = "CoderAIProvider";
/// The annotations of a Namespace whose objects inherit `retain`.
pub const RETAINING: &[(&str, &str)] = &[(DELETION, "retain")];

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
    drop(state);
    let lab = Lab { coder: &LAB_CODER, team, _turn };
    lab.renew_token();
    lab
}

impl Lab {
    /// Makes the replicas forget what they recently learnt of organizations and of the token's rights.
    pub fn renew_token(&self) {
        let token = crate::support::unique("token");
        WORLD.plane.folder.write("lab-token", &token);
        self.coder.state().webhook_token = token;
    }
}

/// Registers somebody else's webhook, and waits until the API server calls it.
pub fn register(team: &Api, registration: &Value, is_called: impl FnMut() -> bool) {
    team.by_admin().create(registration).ok();
    crate::support::eventually("the other webhook is called", is_called);
}

/// For each of a namespace's provisioners, proxies and AI providers: its target's ID, and its Secret's content if the
/// object is that Secret's owner.
pub fn credentials(team: &Api) -> Vec<Value> {
    let mut admin = team.by_admin();
    let secrets = admin.list("Secret", &team.namespace);
    let objects = Generation::Today.kinds()[..3].iter().flat_map(|kind| admin.list(kind, &team.namespace));
    let describe = |object: Value| {
        let secret = secrets.iter().find(|it| is_controlled_by(it, &object));
        json!({ "id": recorded_id(&object), "secret": secret.map(|it| &it["data"]), "labels": object["metadata"]["labels"] })
    };
    objects.map(describe).collect()
}

/// Everything that Coder has ever had, with whether it was deleted and how often its token was generated again.
pub fn coder_items(coder: &Coder) -> Vec<(String, String, bool, usize)> {
    coder
        .state()
        .items
        .iter()
        .map(|it| (it.name.clone(), it.id.clone(), it.deleted, it.regenerated))
        .collect()
}

pub fn coder_items_named(coder: &Coder, name: &str) -> Vec<(String, String, bool, usize)> {
    coder_items(coder).into_iter().filter(|it| it.0 == name).collect()
}

pub fn is_soak() -> bool {
    std::env::var_os("SOAK").is_some()
}

/// The first number in `make test`, and the second in `make soak`.
pub fn quick_or_soak(quick: usize, soak: usize) -> usize {
    if is_soak() { soak } else { quick }
}
