//! A Coder that cannot answer never admits an adoption, and holds up nothing else.

use std::time::Duration;

use crate::prelude::*;
use crate::support::coder::{Coder, Fault};

#[test]
fn no_fault_admits_an_adoption_or_reads_as_not_found() {
    let (lab, elsewhere) = (lab(), Coder::start());
    let id = lab.coder.add("template", "faulty", "acme");
    let faults = [
        (Fault::Hang, "in time"),
        (Fault::Slow(Duration::from_secs(3)), "in time"),
        (Fault::RateLimit, "rate-limiting"),
        (Fault::ServerError, "500"),
        (Fault::Html, "other than JSON"),
        (Fault::ProxyNotFound, "other than JSON"),
        (Fault::RouteNotFound, "Route not found"),
        (Fault::Redirect(elsewhere.url.clone()), "redirect"),
        (Fault::Endless, "MiB"),
        (Fault::BrokenOff, "Coder (lab)"),
    ];
    for (fault, cause) in faults {
        lab.coder.state().fault = Some(fault);
        lab.team.create(&adopter("a", "faulty", &id)).refused("unavailable").exits(503).says(cause);
    }
    WORLD
        .namespace("down", &[])
        .apply(adopter("a", "faulty", &id))
        .refused("unavailable")
        .says("cannot be reached")
        .says("try again");
    WORLD
        .namespace("tokenless", &[])
        .apply(adopter("a", "faulty", &id))
        .refused("unavailable")
        .says("token file")
        .says("Only an administrator can mend this")
        .never_says("try again");
    assert!(elsewhere.state().calls.is_empty(), "the redirect was followed");
    assert!(WORLD.admin.get("CoderOwnership", &format!("lab.template.{id}")).is_null());
    lab.coder.state().fault = None;
    lab.team.create(&adopter("a", "faulty", &id)).ok();
}

#[test]
fn a_dry_run_of_a_plain_create_only_warns() {
    let team = WORLD.namespace("down", &[]);
    team.kubectl_with("apply --dry-run=server", template("a")).ok().says("Warning: not checked");
    team.apply(template("a")).refused("unavailable");
}

#[test]
fn concurrent_identical_look_ups_are_shared() {
    let lab = lab();
    let id = lab.coder.add("template", "popular", "acme");
    lab.coder.state().fault = Some(Fault::Slow(Duration::from_millis(500)));
    for run in at_once(24, |n| {
        lab.team.dry_run(&adopter(&format!("o{n}"), "popular", &id).with(RECONCILE, "observe"))
    }) {
        run.ok();
    }
    assert!(lab.coder.calls("GET", &id) <= 12, "{} calls", lab.coder.calls("GET", &id));
}

#[test]
fn writes_that_need_no_look_up_pass_while_others_wait_on_coder() {
    let lab = lab();
    lab.team.create(&template("bystander").set("metadata/finalizers", json!([CLEANUP]))).ok();
    lab.coder.state().fault = Some(Fault::Hang);
    let waiting_id = uuid::Uuid::new_v4().to_string();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| lab.team.create(&adopter("a", "a", &waiting_id)));
        eventually("the adoption waits on Coder", || lab.coder.calls("GET", &waiting_id) > 0);
        lab.team.annotate("Template", "bystander", DELETION, "retain").ok();
        lab.team
            .by(CONTROLLER)
            .set_status("Template", "bystander", json!({ "id": uuid::Uuid::new_v4() }))
            .ok();
        lab.team.patch("Template", "bystander", json!({ "metadata": { "finalizers": null } })).ok();
        assert!(!waiting.is_finished());
        waiting.join().unwrap().refused("unavailable");
    });
}
