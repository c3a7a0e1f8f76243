//! A thousand retained keys are created, pruned and brought back, on two replicas. Then some wait for their control plane.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::coder::WEBHOOK_TOKEN;
use crate::support::manager::Manager;
use crate::support::objects::{LOCKED, Manifest, RESUMING, provisioner, recorded_id};
use crate::support::operator::{Environment, Generation};
use crate::support::stand_ins::{OPERATOR_SECRET, add_control_plane, crd};
use crate::support::world::World;
use crate::support::{at_once, eventually, within};
use crate::table;

const KEYS: usize = 1000;
const HELD_KEYS: usize = 300;
const CLIENTS: usize = 8;
const KIND: &str = "CoderProvisioner";

pub fn run() {
    let world = &World::prepare(json!({ "config": null }));
    world.admin.create(&crd("CoderControlPlane")).ok();
    world.install();
    world.add_replicas(2);
    world.wait_until_enforced();
    let team = world.namespace("team-a", LOCKED);
    add_control_plane(&team, &world.coder);
    let each = |keys: usize, work: &(dyn Fn(&str) + Sync)| {
        at_once(CLIENTS, |client| (client..keys).step_by(CLIENTS).for_each(|n| work(&format!("key-{n}"))));
    };
    let list = |kind| {
        let mut all = team.by_admin().list(kind, &team.namespace);
        all.retain(|it| it["metadata"]["name"] != OPERATOR_SECRET);
        all
    };
    let await_all = |kind, is_done: &dyn Fn(&Value) -> bool| {
        within(Duration::from_secs(900), "all have caught up", || list(kind).iter().all(is_done));
    };
    let credentials = || {
        let ids = list(KIND).into_iter().map(|it| json!(recorded_id(&it)));
        ids.chain(list("Secret").iter().map(|it| it["data"].clone())).collect::<Vec<_>>()
    };
    table("Step | Time | API calls for each | Coder calls for each | Peak memory");
    let calls = || {
        let to_coder = world.coder.state().calls.iter().filter(|it| it.token == WEBHOOK_TOKEN).count();
        (world.api_calls(), to_coder as f64)
    };
    let measure = |step: &str, work: &mut dyn FnMut()| {
        let (earlier, began) = (calls(), Instant::now());
        work();
        let (seconds, now) = (began.elapsed().as_secs_f64(), calls());
        let peak = world.replicas.lock().iter().filter_map(|it| it.process.peak_memory()).fold(0.0, f64::max);
        let [api, coder] = [now.0 - earlier.0, now.1 - earlier.1].map(|it| it / KEYS as f64);
        println!("| {step} | {seconds:.0} s | {api:.1} | {coder:.2} | {peak:.0} MiB |");
    };
    let mut operator = Manager::new(Generation::February, &[&team]);
    let (create, delete) = (
        |name: &str| _ = team.create(&provisioner(name)).ok(),
        |name: &str| _ = team.delete(KIND, name).ok(),
    );
    // The controller double does not wait for its turn under Coder's rate limit.
    let limit = world.coder.state().rate_limit.take();
    measure("Create", &mut || {
        each(KEYS, &create);
        operator.settle();
        await_all("Secret", &is_kept);
    });
    world.coder.state().rate_limit = limit;
    let before = credentials();
    let await_resuming = || await_all(KIND, &|key| key.annotation(RESUMING) == "-");
    measure("Prune", &mut || each(KEYS, &delete));
    measure("Revert", &mut || {
        each(KEYS, &create);
        await_resuming();
    });

    each(HELD_KEYS, &delete);
    team.by_admin().kubectl("delete CoderControlPlane --all").ok();
    each(HELD_KEYS, &create);
    measure_waiting(world);
    add_control_plane(&team, &world.coder);
    await_resuming();
    operator.settle();
    assert!(before.len() == 2 * KEYS && credentials() == before, "a credential has changed");
}

fn is_kept(secret: &Value) -> bool {
    secret["metadata"]["ownerReferences"].to_string().contains("CoderOwnership")
}

/// It begins as soon as the last key is held.
fn measure_waiting(world: &World) {
    let (before, began) = (world.api_calls(), Instant::now());
    std::thread::sleep(Duration::from_secs(60));
    let rate = (world.api_calls() - before) / began.elapsed().as_secs_f64();

    let other = world.namespace("team-b", LOCKED);
    add_control_plane(&other, &world.coder);
    other.create(&provisioner("new")).ok();
    let began = Instant::now();
    Manager::new(Generation::February, &[&other]).settle();
    eventually("its Secret is kept", || is_kept(&other.by_admin().get("Secret", "new-provisioner-key")));
    table("Held keys | API calls a second | Time to make and keep another namespace's Secret");
    println!("| {HELD_KEYS} | {rate:.1} | {:.1} s |", began.elapsed().as_secs_f64());
}
