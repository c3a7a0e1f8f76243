//! Generated writes, with the running webhook as the oracle: what it refuses must be blocked while it is down.

use std::collections::BTreeSet;

use reqwest::Method;

use super::cases::{self, Case, Write};
use super::changes::LINGER;
use super::dice::Dice;
use super::kinds::{self, Kind};
use crate::prelude::*;

const WORKERS: usize = 3;

type Request<'a> = (&'a Case<'a>, &'a Write);
/// A request that must fail closed, and what the webhook said to it.
type Refusal<'a> = (Request<'a>, Run);

/// Returns `false` if the API server does not take the object, as with most odd names in `metadata.name`.
fn store(team: &Api, Case { kind, object, is_terminating, .. }: &Case<'_>) -> bool {
    let (name, created) = (object.text("metadata/name"), team.create(object));
    if [400, 422].contains(&created.status) {
        return false;
    }
    let created = created.ok().json();
    if object["status"].is_object() {
        team.set_status(kind.name(), name, object["status"].clone()).ok();
    }
    if let Some(prefix) = kind.get("cleanupRecord") {
        let name = format!("{prefix}{}", created.text("metadata/uid"));
        let record = json!({ "kind": "ConfigMap", "metadata": { "name": name } });
        team.within(OPERATOR_NAMESPACE).create(&record).ok();
    }
    if object.text("metadata/finalizers/0") == LINGER {
        // A time in the future keeps the webhook from finishing this deletion.
        team.annotate(kind.name(), name, "lifecycle.coder.com/record-removed", "2999-01-01T00:00:00Z").ok();
    }
    if *is_terminating {
        team.delete(kind.name(), name).ok();
    }
    true
}

/// Sends a dry run, so that every write meets the object as it was stored.
fn send(team: &Api, (Case { object, .. }, write): Request<'_>) -> Run {
    let (kind, name) = (object.text("kind"), object.text("metadata/name"));
    match write {
        Write::Create => team.by(EDITOR).dry_run(&object.clone().set("metadata/name", format!("{name}-new"))),
        Write::Delete(propagation) => {
            let path = format!("{}/{name}?dryRun=All&propagationPolicy={propagation}", team.path(kind));
            team.by(EDITOR).call(Method::DELETE, &path, None)
        }
        Write::Patch(patch, user) => {
            let subresource = if patch["status"].is_object() { "/status" } else { "" };
            team.by(user).patch(kind, &format!("{name}{subresource}?dryRun=All"), patch.clone())
        }
    }
}

/// Every verdict against a write has to hold during an outage, apart from the two that are meant to fail open.
fn must_fail_closed((case, write): Request<'_>, answer: &Run) -> bool {
    // The request does not show that another object has the same name.
    let is_for_a_twin = answer.err.contains("retains under the same name");
    // No outage may block a controller's write of an ID, because a lost ID is what creates a target twice.
    let records_id = matches!(write, Write::Patch(patch, CONTROLLER)
        if case.kind.get("id").and_then(|field| patch.pointer(field)).is_some_and(Value::is_string));
    answer.codes().iter().any(|code| *code != "unavailable") && !is_for_a_twin && !records_id
}

/// Keeps the results that are not `None`.
fn in_parallel<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> Option<R> + Sync) -> Vec<R> {
    let share = |worker| items.iter().skip(worker).step_by(WORKERS).filter_map(&work).collect::<Vec<_>>();
    at_once(WORKERS, share).into_iter().flatten().collect()
}

fn describe((case, write): Request<'_>, answer: &Run) -> String {
    let state = if case.is_terminating { "terminating" } else { "stored" };
    format!("{write:?}\n  on the {state} {}\n  {}\n", case.object, answer.err.trim_end())
}

/// Runs a replica for as long as it takes to ask it about each request.
fn ask_the_webhook<'a>(world: &World, team: &Api, requests: &[Request<'a>]) -> Vec<Refusal<'a>> {
    world.add_replicas(1);
    world.wait_until_enforced();
    let refusals = in_parallel(requests, |&request| {
        let answer = send(team, request);
        must_fail_closed(request, &answer).then_some((request, answer))
    });
    world.stop_replicas();
    println!("{} of {} writes are refused", refusals.len(), requests.len());
    refusals
}

fn assert_blocked(team: &Api, refusals: &[Refusal<'_>]) {
    let escaped = in_parallel(refusals, |(request, refusal)| {
        let answer = send(team, *request);
        if answer.is_ok() {
            return Some(describe(*request, refusal));
        }
        answer.blocked();
        None
    });
    assert!(escaped.is_empty(), "{} refused writes pass in an outage:\n{}", escaped.len(), escaped.concat());
}

fn assert_passing(team: &Api, requests: &[Request<'_>]) {
    let blocked = in_parallel(requests, |&request| {
        Some(send(team, request)).filter(|answer| !answer.is_ok()).map(|answer| describe(request, &answer))
    });
    assert!(blocked.is_empty(), "an outage blocks {} routine writes:\n{}", blocked.len(), blocked.concat());
}

/// An oracle that refused nothing would let any condition pass.
fn assert_varied(kinds: &[Kind], refusals: &[Refusal<'_>]) {
    let codes: BTreeSet<&str> = refusals.iter().flat_map(|(_, answer)| answer.codes()).collect();
    for code in
        ["would-delete", "detached", "status-forbidden", "adopt-forbidden", "conflict", "invalid-value"]
    {
        assert!(codes.contains(code), "no generated write is refused with {code}, only with {codes:?}");
    }
    for kind in kinds.iter().map(Kind::name) {
        assert!(refusals.iter().any(|((case, _), _)| case.kind.name() == kind), "no {kind} is refused");
    }
}

#[test]
fn an_outage_blocks_every_generated_write_that_the_webhook_refuses_and_no_routine_one() {
    let world = &World::prepare(json!({ "config": { "kinds": kinds::unusual() } }));
    world.values.lock()["config"]["tenants"][0]["deploymentWide"] = true.into();
    world.coder.state().rate_limit = None;
    for kind in kinds::unusual().as_object().unwrap().values() {
        world.admin.create(&crd(kind.text("kind"))).ok();
    }
    install_operator_crds(world);
    let (team, kinds, mut dice) = (&world.namespace("team-a", &[]).by_admin(), Kind::all(world), Dice(1));
    add_control_plane(team, &world.coder);
    let cases: Vec<Case<'_>> =
        kinds.iter().flat_map(|kind| cases::generate(kind, &mut dice, &world.coder.url)).collect();
    // They are stored before the installation, since the webhook would refuse many of them.
    let stored = in_parallel(&cases, |case| store(team, case).then_some(case));
    let (mut writes, mut routine): (Vec<Request<'_>>, Vec<Request<'_>>) = Default::default();
    for case in stored {
        writes.extend(case.writes.iter().map(|write| (case, write)));
        routine.extend(case.routine.iter().map(|write| (case, write)));
    }

    world.install();
    let refusals = ask_the_webhook(world, team, &writes);
    assert_varied(&kinds, &refusals);
    assert_blocked(team, &refusals);
    assert_passing(team, &routine);

    assert!(refusals.iter().any(|(_, it)| it.err.contains("would replace the credential")));
}
