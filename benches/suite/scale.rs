//! Ten times the objects: time to ready, memory, latency and idle writes.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::json;

use crate::support::objects::{Manifest, namespace, template};
use crate::support::process::Process;
use crate::support::replica::Replica;
use crate::support::world::{NAME, World};
use crate::support::{at_once, unique, within};
use crate::{Samples, cluster, table};

pub fn run() {
    table(
        "Objects | Namespaces | To ready | Leader's peak memory | Create p50 | Create p99 | Other writes in an idle 70 s | `audit` | Its peak memory",
    );
    for (objects, namespaces) in [(2_000, 100), (20_000, 1_000)] {
        let world = &World::prepare(json!({}));
        world.coder.state().rate_limit = None;
        populate(world, objects, namespaces);
        world.install();
        world.add_replicas(1);
        for (resource, count) in [("coderownerships", objects), ("lifecyclestatuses", namespaces)] {
            within(Duration::from_secs(1800), "the leader has caught up", || {
                stored(world, resource) == count
            });
        }
        let peak_while_filling_in = world.replicas.lock()[0].process.peak_memory().unwrap();

        world.stop_replicas();
        let (mut command, began) = (world.replica_command(), Instant::now());
        let replica = Replica::spawn(&mut command, &world.plane.folder);
        replica.wait_until_ready();
        let ready = began.elapsed().as_secs_f64();
        world.service.add(replica.address);
        world.replicas.lock().push(replica);
        cluster::bypass_proxy(world);

        let idle_writes = idle_writes(world);
        let (audit_seconds, audit_peak) = audit(world);
        let (team, mut samples) = (world.admin.within("team-a-n0"), Samples::default());
        for _ in 0..500 {
            let object = template(&unique("new"));
            samples.time(|| team.create(&object)).ok();
        }
        let peak = world.replicas.lock()[0].process.peak_memory().unwrap().max(peak_while_filling_in);
        println!(
            "| {objects} | {namespaces} | {ready:.2} s | {peak:.0} MiB | {} | {idle_writes} | {audit_seconds:.1} s | {audit_peak:.0} MiB |",
            samples.cells()
        );
    }
}

/// Stamped objects with recorded IDs, so that each also gets an ownership record.
fn populate(world: &World, objects: usize, namespaces: usize) {
    at_once(4, |worker| {
        for space in (worker..namespaces).step_by(4) {
            let team = world.admin.within(&format!("team-a-n{space}"));
            team.create(&namespace(&team.namespace, &[])).ok();
            for n in 0..objects / namespaces {
                let name = format!("template-{space}-{n}");
                let stamps = json!({
                    "coder.com/deletion-policy": "delete", "coder.com/reconcile-policy": "manage",
                    "coder.com/policy-source": "deletion-policy=default,reconcile-policy=default",
                });
                team.create(&template(&name).set("metadata/annotations", stamps)).ok();
                team.set_status(
                    "Template",
                    &name,
                    json!({ "id": uuid::Uuid::new_v4(), "createAttemptTime": "2026-01-01T00:00:00Z" }),
                )
                .ok();
            }
        }
    });
}

fn stored(world: &World, resource: &str) -> usize {
    let list = world
        .admin
        .call(Method::GET, &format!("/apis/lifecycle.coder.com/v1alpha1/{resource}?limit=1"), None)
        .json();
    list["metadata"]["remainingItemCount"].as_u64().map_or(0, |rest| usize::try_from(rest).unwrap() + 1)
}

/// The webhook's writes, but for the Lease and its probe. The wait covers a full pass over the statuses.
fn idle_writes(world: &World) -> usize {
    let earlier = world.plane.audit_log().len();
    std::thread::sleep(Duration::from_secs(70));
    let log = world.plane.audit_log();
    let ours = log[earlier..].iter().filter(|event| event.text("user/username").ends_with(NAME));
    // An access review is a question, and stores nothing.
    let stored =
        ours.filter(|event| !["leases", "subjectaccessreviews"].contains(&event.text("objectRef/resource")));
    stored.filter(|event| !event.text("requestURI").contains("dryRun")).count()
}

fn audit(world: &World) -> (f64, f64) {
    let (began, mut peak) = (Instant::now(), 0.0);
    let process = Process::spawn(world.cli_command().arg("audit"), world.plane.folder.join("audit.txt"));
    while let Some(so_far) = process.peak_memory() {
        peak = so_far;
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(process.log().contains(" 0 findings"), "{}", process.log());
    (began.elapsed().as_secs_f64(), peak)
}
