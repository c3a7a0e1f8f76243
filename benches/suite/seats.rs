//! The webhook's calls in the API server's queues, which an administrator's requests skip.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::objects::{CONTROLLER, template};
use crate::support::world::World;
use crate::support::{at_once, unique};
use crate::table;

const CREATES: usize = 300;

pub fn burst() {
    let world = &World::prepare(json!({}));
    world.plane.restart_server_with(&["--max-requests-inflight=100", "--max-mutating-requests-inflight=50"]);
    world.install();
    world.add_replicas(2);
    world.wait_until_enforced();
    table(&format!("{CREATES} creates at once from a ServiceAccount, with 150 seats | Refused | Time"));
    for (label, is_enabled) in [("with the FlowSchema", true), ("without it", false)] {
        world.upgrade(json!({ "flowSchema": { "enabled": is_enabled } }));
        // In this time an idle priority level lends its seats to the others.
        std::thread::sleep(Duration::from_secs(25));
        let (team, began) = (world.namespace("team-a", &[]).by(CONTROLLER), Instant::now());
        let runs = at_once(CREATES, |_| team.create(&template(&unique("burst"))));
        let refused: Vec<_> = runs.iter().filter(|it| !it.is_ok()).collect();
        println!("| {label} | {} | {:.0} s |", refused.len(), began.elapsed().as_secs_f64());
        assert!(!is_enabled || refused.is_empty(), "{}", refused[0].err);
    }
    world.plane.restart_server();
}

pub fn idle() {
    const MINUTES: u32 = 2;
    let world = &World::start(json!({}), 1);
    table("Idle replicas | Requests to the API server in a minute");
    for replicas in 1..=2 {
        std::thread::sleep(Duration::from_secs(10));
        let before = world.api_calls();
        std::thread::sleep(Duration::from_secs(60) * MINUTES);
        println!("| {replicas} | {:.0} |", (world.api_calls() - before) / f64::from(MINUTES));
        world.add_replicas(1);
    }
}
