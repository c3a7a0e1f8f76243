//! Stands in for the long waits, by storing what their end would leave. Under `make soak` these functions do nothing,
//! so the same tests wait for real. The timers themselves have unit tests that need no real clock.

use jiff::{SignedDuration, Timestamp};

use crate::prelude::*;

fn earlier(time: &str, seconds: i64) -> String {
    format!("{:.6}", time.parse::<Timestamp>().unwrap() - SignedDuration::from_secs(seconds))
}

/// Vacates the Lease, so that a replica probes and writes it at its next poll. Otherwise that takes a leader 10 seconds,
/// and a killed leader's successor 25.
pub fn skip_to_next_heartbeat(world: &World) {
    if !is_soak() {
        let heartbeat = json!({ "lifecycle.coder.com/leader-heartbeat": null });
        let vacant = json!({ "metadata": { "annotations": heartbeat }, "spec": { "holderIdentity": null } });
        world.admin.patch("Lease", NAME, vacant).ok();
    }
}

/// Makes the last renewal of the Lease this much older.
pub fn age_lease(world: &World, seconds: i64) {
    if !is_soak() {
        let time = earlier(world.admin.get("Lease", NAME).text("spec/renewTime"), seconds);
        world.admin.patch("Lease", NAME, json!({ "spec": { "renewTime": time } })).ok();
    }
}

/// Makes the pending claim on a template this much older.
pub fn age_claim(world: &World, id: &str, seconds: i64) {
    if !is_soak() {
        let time = earlier(world.ownership("template", id).text("status/claim/takenAt"), seconds);
        let patch = json!({}).set("status/claim/takenAt", time);
        world.admin.patch("CoderOwnership", &format!("prod.template.{id}"), patch).ok();
    }
}

/// Makes a namespace's claims on names this much older.
pub fn age_name_claims(team: &Api, seconds: i64) {
    let admin = team.by_admin().within(NAME);
    let leases = admin.call(reqwest::Method::GET, &admin.path("Lease"), None).json();
    let is_ours =
        |lease: &&Value| lease.text("spec/holderIdentity").contains(&format!("\"{}\"", team.namespace));
    for lease in leases["items"].as_array().unwrap().iter().filter(is_ours).filter(|_| !is_soak()) {
        let time = earlier(lease.text("spec/acquireTime"), seconds);
        let _ = admin.patch("Lease", lease.text("metadata/name"), json!({ "spec": { "acquireTime": time } }));
    }
}

/// Lets the time pass in which a DELETE waits for the object's controller.
pub fn outlast_last_edit(team: &Api, kind: &str, name: &str) {
    if is_soak() {
        return std::thread::sleep(std::time::Duration::from_secs(31));
    }
    let mut managers = team.get(kind, name)["metadata"]["managedFields"].take();
    for manager in managers.as_array_mut().unwrap() {
        manager["time"] = earlier(manager.text("time"), 31).into();
        // The API server ignores a write that changes only those times.
        manager["manager"] = format!("earlier-{}", manager.text("manager")).into();
    }
    team.patch(kind, name, json!({ "metadata": { "managedFields": managers } })).ok();
}
