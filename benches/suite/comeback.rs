//! A thousand retained keys are pruned and brought back, on two replicas.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::coder::WEBHOOK_TOKEN;
use crate::support::manager::Manager;
use crate::support::objects::{LOCKED, Manifest, RESUMING, provisioner, recorded_id};
use crate::support::operator::{Environment, Generation};
use crate::support::stand_ins::{OPERATOR_SECRET, add_control_plane, crd};
use crate::support::world::World;
use crate::support::{at_once, within};
use crate::table;

const KEYS: usize = 1000;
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
    let each = |work: &(dyn Fn(&str) + Sync)| {
        at_once(CLIENTS, |client| (client..KEYS).step_by(CLIENTS).for_each(|n| work(&format!("key-{n}"))));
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
    let mut operator = Manager::new(Generation::February, &[&team]);
    each(&|name| _ = team.create(&provisioner(name)).ok());
    let limit = world.coder.state().rate_limit.take();
    operator.settle();
    await_all("Secret", &|it| it.to_string().contains("CoderOwnership"));
    let before = credentials();
    world.coder.state().rate_limit = limit;

    table("Step | Time | API calls for each | Coder calls for each | Peak memory");
    let calls = || {
        let to_coder = world.coder.state().calls.iter().filter(|it| it.token == WEBHOOK_TOKEN).count();
        (api_calls(world), to_coder as f64)
    };
    let measure = |step: &str, work: &dyn Fn()| {
        let (earlier, began) = (calls(), Instant::now());
        work();
        let (seconds, now) = (began.elapsed().as_secs_f64(), calls());
        let peak = world.replicas.lock().iter().filter_map(|it| it.process.peak_memory()).fold(0.0, f64::max);
        let [api, coder] = [now.0 - earlier.0, now.1 - earlier.1].map(|it| it / KEYS as f64);
        println!("| {step} | {seconds:.0} s | {api:.1} | {coder:.2} | {peak:.0} MiB |");
    };
    measure("Prune", &|| each(&|name| _ = team.delete(KIND, name).ok()));
    measure("Bring back", &|| {
        each(&|name| _ = team.create(&provisioner(name)).ok());
        await_all(KIND, &|it| it.annotation(RESUMING) == "-");
    });
    operator.settle();
    assert!(before.len() == 2 * KEYS && credentials() == before, "a credential has changed");
}

/// The requests that the API server has had from service accounts. Only the webhook's calls as one while this measures.
fn api_calls(world: &World) -> f64 {
    let page = world.admin.call(reqwest::Method::GET, "/metrics", None).out;
    let is_ours = |line: &&str| {
        line.starts_with("apiserver_flowcontrol_dispatched_requests_total")
            && ["service-accounts", crate::support::world::NAME]
                .iter()
                .any(|it| line.contains(&format!("flow_schema=\"{it}\"")))
    };
    page.lines().filter(is_ours).filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}
