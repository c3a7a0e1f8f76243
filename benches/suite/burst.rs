//! A GitOps burst in one organization, on two replicas, at Coder's own rate limit.

use std::time::Instant;

use serde_json::json;

use crate::support::coder::WEBHOOK_TOKEN;
use crate::support::objects::{ADOPT, DELETION, Manifest, provisioner, template};
use crate::support::world::World;
use crate::support::{at_once, unique};
use crate::table;

pub fn run() {
    table("Writes at a time | Burst | Refused | Coder calls for each | Time");
    for clients in [1, 8] {
        let world = &World::start(json!({}), 2);
        let team = world.namespace("team-a", &[]);
        // Templates and keys take turns.
        let object = |n: usize, adopts: bool| {
            let name = unique("burst");
            let (object, of) = match n % 2 {
                0 => (template(&name), "template"),
                _ => (provisioner(&name).with(DELETION, "delete"), "provisioner-key"),
            };
            if adopts { object.with(ADOPT, &world.coder.add(of, &name, "acme")) } else { object }
        };
        for (label, count, adopts) in [("creates", 1000, false), ("adoptions", 500, true)] {
            let objects: Vec<_> = (0..count).map(|n| object(n, adopts)).collect();
            let calls = || world.coder.state().calls.iter().filter(|it| it.token == WEBHOOK_TOKEN).count();
            let (earlier, began) = (calls(), Instant::now());
            let refused = at_once(clients, |client| {
                objects
                    .chunks(2)
                    .skip(client)
                    .step_by(clients)
                    .flatten()
                    .filter(|it| !team.create(it).is_ok())
                    .count()
            });
            println!(
                "| {clients} | {count} {label} | {} | {:.2} | {:.0} s |",
                refused.iter().sum::<usize>(),
                (calls() - earlier) as f64 / count as f64,
                began.elapsed().as_secs_f64()
            );
        }
    }
}
