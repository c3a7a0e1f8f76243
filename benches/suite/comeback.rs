//! What retained keys cost on two replicas: a thousand that are created, pruned and brought back, and some that are held.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::coder::WEBHOOK_TOKEN;
use crate::support::manager::Manager;
use crate::support::objects::{LOCKED, Manifest, RESUMING, provisioner, recorded_id};
use crate::support::operator::{Environment, Generation};
use crate::support::stand_ins::{OPERATOR_SECRET, add_control_plane, crd};
use crate::support::world::World;
use crate::support::{at_once, within};
use crate::table;

const CLIENTS: usize = 8;
const KIND: &str = "CoderProvisioner";

pub fn run() {
    let world = &start_world();
    let keys = Keys::new(world, 1000);
    table("Step | Time | API calls for each | Coder calls for each | Peak memory");
    let calls = || {
        let to_coder = world.coder.state().calls.iter().filter(|call| call.token == WEBHOOK_TOKEN).count();
        (world.api_calls(), to_coder as f64)
    };
    let measure = |step: &str, work: &dyn Fn()| {
        let (earlier, began) = (calls(), Instant::now());
        work();
        let (seconds, now) = (began.elapsed().as_secs_f64(), calls());
        let peak = world
            .replicas
            .lock()
            .iter()
            .filter_map(|replica| replica.process.peak_memory())
            .fold(0.0, f64::max);
        let [api, coder] = [now.0 - earlier.0, now.1 - earlier.1].map(|calls| calls / keys.count as f64);
        println!("| {step} | {seconds:.0} s | {api:.1} | {coder:.2} | {peak:.0} MiB |");
    };
    measure("Create", &|| keys.provision(world));
    let before = keys.credentials();
    measure("Prune", &|| keys.delete());
    measure("Revert", &|| {
        keys.create();
        keys.await_resuming();
    });
    keys.assert_unchanged(&before);
}

/// Keys are pruned with their control plane, and reverted without it.
pub fn held() {
    let world = &start_world();
    let keys = Keys::new(world, 300);
    keys.provision(world);
    let before = keys.credentials();
    let claims =
        || world.admin.kubectl("get leases -l lifecycle.coder.com/name-claim -o name").ok().out.clone();
    within(Duration::from_secs(300), "the claims on their names have been removed", || claims().is_empty());
    keys.delete();
    keys.team.by_admin().kubectl("delete CoderControlPlane --all").ok();
    keys.create();

    let (other, began) = (Keys::new(world, 1), Instant::now());
    other.provision(world);
    println!(
        "Another namespace's new key was made and its Secret kept in {:.1} s.\n",
        began.elapsed().as_secs_f64()
    );
    table("Minute in which 300 keys are held | API calls a second | Events among them");
    let events = || -> f64 {
        world.replicas.lock().iter().map(|replica| replica.metric("events_total", &["written"])).sum()
    };
    for minute in 1..=3 {
        let earlier = (world.api_calls(), events());
        std::thread::sleep(Duration::from_secs(60));
        println!(
            "| {minute} | {:.1} | {:.1} |",
            (world.api_calls() - earlier.0) / 60.0,
            (events() - earlier.1) / 60.0
        );
    }
    add_control_plane(&keys.team, &world.coder);
    keys.await_resuming();
    keys.assert_unchanged(&before);
}

fn start_world() -> World {
    let world = World::prepare(json!({ "config": null }));
    world.admin.create(&crd("CoderControlPlane")).ok();
    world.install();
    world.add_replicas(2);
    world.wait_until_enforced();
    world
}

/// The keys of one locked namespace.
struct Keys {
    team: Api,
    count: usize,
}

impl Keys {
    fn new(world: &World, count: usize) -> Self {
        let team = world.namespace("team", LOCKED);
        add_control_plane(&team, &world.coder);
        Self { team, count }
    }

    fn each(&self, work: impl Fn(&str) + Sync) {
        let name = |n| format!("{}-key-{n}", self.team.namespace);
        at_once(CLIENTS, |client| (client..self.count).step_by(CLIENTS).for_each(|n| work(&name(n))));
    }

    fn create(&self) {
        self.each(|name| _ = self.team.create(&provisioner(name)).ok());
    }

    fn delete(&self) {
        self.each(|name| _ = self.team.delete(KIND, name).ok());
    }

    /// Creates them, and waits until their Secrets have been made and kept.
    fn provision(&self, world: &World) {
        // The controller double does not wait for its turn under Coder's rate limit.
        let limit = world.coder.state().rate_limit.take();
        self.create();
        self.reconcile();
        self.await_all("Secret", |secret| {
            secret["metadata"]["ownerReferences"].to_string().contains("CoderOwnership")
        });
        world.coder.state().rate_limit = limit;
    }

    fn reconcile(&self) {
        Manager::new(Generation::February, &[&self.team]).settle();
    }

    fn await_resuming(&self) {
        self.await_all(KIND, |key| key.annotation(RESUMING) == "-");
    }

    fn await_all(&self, kind: &str, is_done: impl Fn(&Value) -> bool) {
        within(Duration::from_secs(900), "all have caught up", || self.list(kind).iter().all(&is_done));
    }

    fn list(&self, kind: &str) -> Vec<Value> {
        let mut all = self.team.by_admin().list(kind, &self.team.namespace);
        all.retain(|object| object["metadata"]["name"] != OPERATOR_SECRET);
        all
    }

    fn credentials(&self) -> Vec<Value> {
        let ids = self.list(KIND).into_iter().map(|key| json!(recorded_id(&key)));
        ids.chain(self.list("Secret").iter().map(|secret| secret["data"].clone())).collect()
    }

    fn assert_unchanged(&self, before: &[Value]) {
        self.reconcile();
        assert!(before.len() == 2 * self.count && self.credentials() == before, "a credential has changed");
    }
}
