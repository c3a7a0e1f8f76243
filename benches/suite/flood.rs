//! Memory under what would exhaust a careless server: many large bodies, and endless distinct names.

use serde_json::json;

use crate::support::objects::{ADOPT, ADOPTER, Manifest, provisioner, review, template};
use crate::support::replica::Standalone;
use crate::support::world::World;
use crate::support::{at_once, unique};
use crate::table;

pub fn run() {
    table("Load | Peak memory");
    let object = provisioner("large").set("spec/padding", "x".repeat((7 << 20) - 2000));
    let body = bytes::Bytes::from(review(None, Some(&object), ADOPTER).to_string());
    for clients in [16, 256] {
        let server = Standalone::start(&[]);
        let statuses =
            at_once(clients, |_| server.try_post("/validate", body.clone()).map(|(status, _)| status).ok());
        let answered = statuses.iter().filter(|status| **status == Some(200)).count();
        println!(
            "| {clients} bodies of 7 MiB at once, {answered} answered | {:.0} MiB |",
            server.replica.process.peak_memory().unwrap()
        );
    }

    let world = &World::start(json!({}), 1);
    let (team, mut sent) = (world.namespace("team-a", &[]), 0);
    world.coder.state().rate_limit = None;
    for more in [4_000, 12_000] {
        at_once(4, |_| {
            for _ in 0..more / 4 {
                team.create(&template(&unique("distinct")).with(ADOPT, &uuid::Uuid::new_v4().to_string()))
                    .refused("not-found");
            }
        });
        sent += more;
        println!(
            "| {sent} adoptions of distinct names and IDs | {:.0} MiB |",
            world.replicas.lock()[0].process.peak_memory().unwrap()
        );
    }
}
