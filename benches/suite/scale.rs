//! A growing cluster, in which every namespace has the same 20 workspace names and every five have a tenant entry.

use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::objects::{DELETION, Manifest, RECONCILE, SOURCE, namespace, workspace};
use crate::support::operator::Environment;
use crate::support::process::Process;
use crate::support::replica::Replica;
use crate::support::world::{NAME, World};
use crate::support::{at_once, unique, within};
use crate::{Samples, cluster, table};

const NAMES: usize = 20;
const NAMESPACES_OF_A_TENANT: usize = 5;
const STAGES: [usize; 3] = [500, 1_000, 5_000];

fn unguarded_world() -> World {
    let mut world = World::prepare(json!({}));
    // etcd cannot list this many keys in one reply, which emptying it takes.
    world.plane.is_reused = false;
    world.coder.state().rate_limit = None;
    // Without the subresource, one write stores an object together with its status.
    world.admin.kubectl(r#"patch crd workspaces.example.com --type=json -p [{"op":"remove","path":"/spec/versions/0/subresources"}]"#).ok();
    // The API server fails the requests that are under way when it retires the old definition, five seconds later.
    std::thread::sleep(Duration::from_secs(8));
    world
}

pub fn run() {
    table(
        "Objects | To list them | To ready | Peak memory | CPU in the next 70 s | Writes then | Create p50 | Create p99",
    );
    let world = &unguarded_world();
    let mut so_far = 0;
    for namespaces in STAGES {
        populate(world, so_far..namespaces);
        so_far = namespaces;
        world.values.lock()["config"]["tenants"] =
            (0..namespaces / NAMESPACES_OF_A_TENANT).map(tenant).collect();
        world.install();
        measure(world, namespaces);
        world.stop_replicas();
        world
            .admin
            .kubectl(&format!("delete mutatingwebhookconfiguration,validatingwebhookconfiguration {NAME}"))
            .ok();
    }
}

/// `audit` of the largest cluster. No replica runs, so the ownerships are written directly, which is far quicker.
pub fn audit_alone() {
    let (world, namespaces) = (&unguarded_world(), STAGES[2]);
    populate(world, 0..namespaces);
    world.values.lock()["config"]["tenants"] = (0..namespaces / NAMESPACES_OF_A_TENANT).map(tenant).collect();
    world.install();
    at_once(4, |worker| {
        for space in (0..namespaces).skip(worker).step_by(4) {
            let mut team = world.admin.within(&format!("team-{}-{space}", space / NAMESPACES_OF_A_TENANT));
            for workspace in team.list("Workspace", &team.namespace.clone()) {
                Api::create(&team, &ownership(&workspace)).ok();
            }
        }
    });
    table("Objects | To list them | `audit` | Its memory");
    let (listing, (seconds, peak)) = (list(world), audit(world));
    println!("| {} | {listing:.1} s | {seconds:.0} s | {peak:.0} MiB |", namespaces * NAMES);
}

fn ownership(workspace: &Value) -> Value {
    let (metadata, id) = (&workspace["metadata"], workspace.text("status/id"));
    let holder = json!({
        "group": "example.com", "kind": "Workspace",
        "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"],
    });
    let target = json!({ "deployment": "prod", "type": "workspace", "id": id, "name": metadata["name"] });
    let conditions = [("Bound", "HolderStored"), ("Verified", "Created")].map(|(name, reason)| {
        json!({ "type": name, "status": "True", "reason": reason, "lastTransitionTime": metadata["creationTimestamp"] })
    });
    json!({
        "apiVersion": "lifecycle.coder.com/v1alpha1", "kind": "CoderOwnership",
        "metadata": { "name": format!("prod.workspace.{id}") },
        "spec": { "target": target, "holder": holder, "origin": "Created", "requestedBy": "" },
        "status": { "conditions": conditions },
    })
}

fn measure(world: &World, namespaces: usize) {
    let (objects, patience) = (namespaces * NAMES, Duration::from_secs(3600));
    let start = || {
        let (mut command, began) = (world.replica_command(), Instant::now());
        let replica = Replica::spawn(&mut command, &world.plane.folder);
        within(patience, "the replica is ready", || replica.admin_page("/readyz").0 == 200);
        world.service.add(replica.address);
        world.replicas.lock().push(replica);
        began.elapsed().as_secs_f64()
    };
    let of_replica = |read: fn(&Process) -> Option<f64>| read(&world.replicas.lock()[0].process).unwrap();
    let (listing, ready) = (list(world), start());
    for (resource, count) in [("coderownerships", objects), ("lifecyclestatuses", namespaces)] {
        within(patience, "the leader has caught up", || {
            std::thread::sleep(Duration::from_secs(5));
            stored(world, resource) == count
        });
    }
    cluster::bypass_proxy(world);
    let cpu_before = of_replica(Process::cpu_seconds);
    let (idle_writes, cpu) = (idle_writes(world), of_replica(Process::cpu_seconds) - cpu_before);
    let (team, mut samples) = (world.admin.within("team-0-0"), Samples::default());
    for _ in 0..500 {
        let object = workspace(&unique("new"), "alice")
            .set("spec/name", "workspace-0")
            .set("spec/organization", "organization-0");
        samples.time(|| team.dry_run(&object)).ok().never_says("not checked");
    }
    println!(
        "| {objects} | {listing:.1} s | {ready:.1} s | {:.0} MiB | {cpu:.1} s | {idle_writes} | {} |",
        of_replica(Process::peak_memory),
        samples.cells()
    );
}

fn tenant(n: usize) -> Value {
    json!({ "namespaces": [format!("team-{n}-*")], "deployment": "prod", "organizations": [format!("organization-{n}")] })
}

/// Stamped workspaces that exist in Coder and have recorded their IDs, so that each also gets an ownership.
fn populate(world: &World, namespaces: Range<usize>) {
    let tenants = namespaces.start / NAMESPACES_OF_A_TENANT..namespaces.end / NAMESPACES_OF_A_TENANT;
    tenants.for_each(|n| drop(world.coder.add("organization", &format!("organization-{n}"), "")));
    at_once(4, |worker| {
        for space in namespaces.clone().skip(worker).step_by(4) {
            let (tenant, owner) = (space / NAMESPACES_OF_A_TENANT, format!("user-{space}"));
            let (team, organization) =
                (world.admin.within(&format!("team-{tenant}-{space}")), format!("organization-{tenant}"));
            team.create(&namespace(&team.namespace, &[])).ok();
            let (owner_id, organization_id) = (
                world.coder.add("user", &owner, ""),
                world.coder.find("organization", &organization).unwrap(),
            );
            for name in (0..NAMES).map(|n| format!("workspace-{n}")) {
                let id = world.coder.add_with("workspace", &name, "acme", |it| {
                    (it.owner, it.organization) = (owner_id.clone(), organization_id.clone())
                });
                let object = workspace(&name, &owner)
                    .set("spec/organization", organization.as_str())
                    .set("status/id", id);
                let object = object.with(DELETION, "delete").with(RECONCILE, "manage");
                team.create(&object.with(SOURCE, "deletion-policy=default,reconcile-policy=default")).ok();
            }
        }
    });
}

/// The seconds that it takes to fetch every workspace in kubectl's pages of 500, and do nothing with them.
fn list(world: &World) -> f64 {
    let (began, mut token) = (Instant::now(), String::new());
    loop {
        let page = world.admin.call(
            Method::GET,
            &format!("/apis/example.com/v1/workspaces?limit=500&continue={token}"),
            None,
        );
        match page.ok().out.rsplit_once(r#""continue":""#).and_then(|(_, rest)| rest.split('"').next()) {
            None | Some("") => return began.elapsed().as_secs_f64(),
            Some(next) => next.clone_into(&mut token),
        }
    }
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
    // The log is too long to read whole.
    let mut log = world.plane.open_audit_log();
    log.seek(SeekFrom::End(0)).unwrap();
    std::thread::sleep(Duration::from_secs(70));
    let events =
        BufReader::new(log).lines().filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
    let ours = events.filter(|event| event.text("user/username").ends_with(NAME));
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
