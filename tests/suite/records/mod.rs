//! Every object has a record, whatever happens while its controller is at work. Each test ends by looking at Coder.

mod editing;
mod guarding;
mod leaving;
mod names;
mod returning;

use std::sync::mpsc::channel;
use std::time::Duration;

use crate::keeping::{Kept, await_event, locked_site};
use crate::no_values::{site_with_own_coder, under_each_generation};
use crate::prelude::*;
use crate::support::manager::{Manager, Running};

/// Returns once the controller has begun a call that makes a target. Each such call takes a second.
fn start_slow_controller(site: &Site, generation: Generation) -> Running {
    let (mut slow, (calling, is_calling)) = (Manager::new(generation, &[&site.team]), channel());
    slow.before_coder_call(move |method| {
        if method == "POST" {
            let _ = calling.send(());
            std::thread::sleep(Duration::from_secs(1));
        }
        true
    });
    let running = slow.start(Duration::MAX);
    is_calling.recv_timeout(Duration::from_secs(120)).unwrap();
    running
}

/// Has the API server refuse any more of a resource in the namespace. It checks a quota after the webhooks have answered.
fn exhaust_quota(team: &Api, resource: &str, sample: &Value) {
    let (admin, none) = (team.by_admin(), json!({ format!("count/{resource}"): "0" }));
    admin
        .create(&json!({ "kind": "ResourceQuota", "metadata": { "name": "full" }, "spec": { "hard": none } }))
        .ok();
    admin.set_status("ResourceQuota", "full", json!({ "hard": none, "used": none })).ok();
    eventually("the quota counts", || admin.dry_run(sample).err.contains("exceeded quota"));
}

fn lift_quota(team: &Api, sample: &Value) {
    team.by_admin().delete("ResourceQuota", "full").ok();
    eventually("the quota has gone", || team.by_admin().dry_run(sample).is_ok());
}

fn audit(world: &World, team: &Api) -> Value {
    world.cli(&format!("audit -n {} -o json", team.namespace)).json()
}

#[track_caller]
fn await_finding(world: &World, team: &Api, code: &str, words: &str) {
    let is_wanted = |finding: &Value| finding["code"] == code && finding.text("message").contains(words);
    eventually(&format!("audit finds {code}"), || {
        audit(world, team)["findings"].as_array().unwrap().iter().any(is_wanted)
    });
}
