//! Kills the command line in the middle of its work, as a closed laptop or a cancelled job would.

use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::json;

use super::api::Api;
use super::hook::Hook;
use super::objects::template;
use super::process::Process;
use super::world::World;
use super::{eventually, unique};

/// A webhook that sees the administrator's writes in some namespaces.
pub struct Interrupter {
    /// The running command, and how many more writes it may begin.
    victim: Arc<Mutex<Option<(Process, usize)>>>,
    hook: Hook,
}

impl Interrupter {
    pub fn watch(teams: &[&Api]) -> Self {
        let victim = Arc::<Mutex<Option<(Process, usize)>>>::default();
        let seen = Arc::clone(&victim);
        let hook = Hook::start(move |request| {
            let mut is_allowed = true;
            if request["userInfo"]["username"] == "admin"
                && request["dryRun"] != true
                && let Some((process, writes)) = &mut *seen.lock()
            {
                if *writes == 1 && !process.has_ended() {
                    process.signal(Signal::KILL);
                    is_allowed = false;
                }
                *writes = writes.saturating_sub(1);
            }
            json!({ "allowed": is_allowed, "warnings": ["watched"] })
        });
        for team in teams {
            let mut registration =
                hook.registration("ValidatingWebhookConfiguration", &unique("watch"), "*", &team.namespace);
            registration["webhooks"][0]["failurePolicy"] = "Ignore".into();
            registration["webhooks"][0]["rules"] = json!([{ "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"], "scope": "Namespaced" }]);
            team.by_admin().create(&registration).ok();
            eventually("the writes are watched", || {
                team.dry_run(&template(&unique("probe"))).err.contains("watched")
            });
        }
        Self { victim, hook }
    }

    /// Runs the command, and kills it during its write with this number, which is not stored. Returns whether it got that far.
    pub fn kill_at(&self, write: usize, world: &World, command: &mut Command) -> bool {
        let mut victim = self.victim.lock();
        *victim = Some((Process::spawn(command, world.plane.folder.join(&unique("log"))), write));
        drop(victim);
        eventually("the command ends", || self.victim.lock().as_mut().is_some_and(|(it, _)| it.has_ended()));
        let (mut process, writes_left) = self.victim.lock().take().unwrap();
        assert!(writes_left == 0 || process.wait().success(), "{}", process.log());
        writes_left == 0
    }
}
