//! Steady writes, for tests that claim that none fails.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use crate::prelude::*;

/// Runs `work` while three writers create and delete through both fail-closed hooks.
pub fn assert_no_write_fails(world: &World, work: impl FnOnce()) {
    assert_no_paced_write_fails(world, Duration::from_millis(40), work);
}

/// The pause for a test whose fault would last for seconds, so that a few writes each second are enough to show it.
pub fn unhurried() -> Duration {
    Duration::from_millis(if is_soak() { 40 } else { 400 })
}

/// Like [`assert_no_write_fails`], with this pause after each of a writer's rounds.
pub fn assert_no_paced_write_fails(world: &World, pause: Duration, work: impl FnOnce()) {
    let failures = failed_writes(world, pause, work);
    assert!(failures.is_empty(), "{} writes failed, first: {}", failures.len(), failures[0]);
}

/// The errors that the writers got while `work` ran.
pub fn failed_writes(world: &World, pause: Duration, work: impl FnOnce()) -> Vec<String> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (team, stop, rounds) = (world.namespace("team-a", &[]), AtomicBool::new(false), AtomicUsize::new(0));
    // An installation that does not have the example kinds is written to with keys.
    let (kind, manifest): (_, fn(&str) -> Value) = if world.values.lock()["config"]["kinds"].is_object() {
        ("Template", template)
    } else {
        add_control_plane(&team, &world.coder);
        (KEY, provisioner)
    };
    let write = || {
        let mut failures = Vec::new();
        while !stop.load(SeqCst) {
            let name = unique("steady");
            let runs = [team.create(&manifest(&name)), team.delete(kind, &name)];
            failures.extend(runs.into_iter().filter(|run| !run.is_ok()).map(|run| run.err));
            rounds.fetch_add(1, SeqCst);
            std::thread::sleep(pause);
        }
        failures
    };
    let some_more_rounds = || {
        let goal = rounds.load(SeqCst) + 10;
        eventually("the writers have written", || rounds.load(SeqCst) >= goal);
    };
    world.coder.state().rate_limit = None;
    std::thread::scope(|scope| {
        let (writers, stop) = ([(); 3].map(|()| scope.spawn(write)), Stop(&stop));
        some_more_rounds();
        work();
        some_more_rounds();
        drop(stop);
        writers.map(|writer| writer.join().unwrap()).concat()
    })
}
