//! Keeping and resuming under a frozen controller, killed replicas and other people's webhooks.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::*;
use crate::support::hook::Hook;
use crate::support::operator::{Environment, Operator};

/// An operator that takes this long over each call to Coder.
struct Slow(Api, Duration);

impl Environment for Slow {
    fn list(&mut self, kind: &str, namespace: &str) -> Vec<Value> {
        self.0.list(kind, namespace)
    }

    fn get(&mut self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        Environment::get(&mut self.0, kind, namespace, name)
    }

    fn ownerships(&mut self, uid: &str) -> Vec<Value> {
        self.0.ownerships(uid)
    }

    fn create(&mut self, object: &Value) -> Option<Value> {
        Environment::create(&mut self.0, object)
    }

    fn update(&mut self, object: &Value) -> Option<Value> {
        self.0.update(object)
    }

    fn update_status(&mut self, object: &Value) -> Option<Value> {
        self.0.update_status(object)
    }

    fn delete(&mut self, object: &Value) -> Option<()> {
        Environment::delete(&mut self.0, object)
    }

    fn call_coder(&mut self, method: &str, url: &str, body: Value) -> Option<Value> {
        std::thread::sleep(self.1);
        self.0.call_coder(method, url, body)
    }
}

/// Each round's reconcile has read its object before the DELETE. Half go on ten seconds later, as when Coder is that slow
/// over their first call, and the rest only after the longest of our timers, the 75 seconds of a claim.
#[test]
fn a_controller_that_is_frozen_across_a_delete_loses_no_credential() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let manifests: Vec<Value> = (0..quick_or_soak(4, 100))
            .flat_map(|_| [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)])
            .collect();
        manifests.iter().for_each(|it| _ = site.team.create(it).ok());
        site.operator.settle();
        let all: Vec<Kept<'_>> = manifests.into_iter().map(|it| Kept::of(world, &site.team, it)).collect();
        std::thread::scope(|scope| {
            for (n, kept) in all.iter().enumerate() {
                let (read_before, policy) = (kept.stored(), ["Background", "Foreground"][n / 2 % 2]);
                site.team.delete(&kept.kind, &format!("{}?propagationPolicy={policy}", kept.name)).ok();
                let frozen = [quick_or_soak(0, 10), quick_or_soak(6, 80)][n / 4 % 2];
                scope.spawn(move || {
                    std::thread::sleep(Duration::from_secs(frozen as u64));
                    kept.await_gone();
                    let environment = &mut Slow(kept.admin.by(CONTROLLER), Duration::from_secs(10));
                    Operator { generation, environment }.reconcile(read_before);
                });
            }
        });
        all.iter().for_each(Kept::assert_works);
        all.iter().for_each(|it| _ = site.team.create(&it.manifest).ok());
        all.iter().for_each(Kept::await_release);
        site.operator.settle();
        all.iter().for_each(Kept::assert_works);
    });
}

/// Somebody else's webhook for the writes to governed objects, Secrets and ownerships.
fn intercept(
    world: &World,
    team: &Api,
    kind: &str,
    respond: impl Fn(&Value) -> Value + Clone + Send + Sync + 'static,
) -> Hook {
    let hook = Hook::start(move |request| respond(request).set("warnings", json!(["seen"])));
    let mut registration = hook.registration(kind, &unique("other"), "*", &team.namespace);
    let webhook = &mut registration["webhooks"][0];
    webhook["failurePolicy"] = "Ignore".into();
    webhook["rules"][0]["apiGroups"] = json!(["", "coder.com", "lifecycle.coder.com"]);
    webhook["rules"][0]["resources"] = json!([
        "coderprovisioners/*",
        "coderprovisioners",
        "coderworkspaceproxies",
        "secrets",
        "coderownerships"
    ]);
    let is_ours = format!(
        "request.resource.resource != 'coderownerships' || dyn(object).?spec.holder.namespace == optional.of({:?})",
        team.namespace
    );
    webhook["matchConditions"] = json!([{ "name": "ours", "expression": is_ours }]);
    let probe = json!({ "kind": "Secret", "metadata": { "name": "probe" } });
    register(team, &registration, || {
        world.admin.within(&team.namespace).dry_run(&probe).err.contains("seen")
    });
    hook
}

#[test]
fn killing_both_replicas_at_each_write_loses_nothing_and_leaves_nothing_held() {
    let world = own_world(2);
    let mut site = locked_site(&world, Generation::Today);
    // How many more of the webhook's writes are stored. The next ones are refused, and its replicas are then killed.
    let writes_left = Arc::new(Mutex::new(usize::MAX));
    let counter = Arc::clone(&writes_left);
    let _hook = intercept(&world, &site.team, "ValidatingWebhookConfiguration", move |request| {
        let mut left = counter.lock();
        if request["userInfo"]["username"] == WEBHOOK {
            *left = left.saturating_sub(1);
        }
        json!({ "allowed": *left > 0 || request["userInfo"]["username"] != WEBHOOK })
    });
    for step in (quick_or_soak(4, 1)..).step_by(quick_or_soak(7, 1)) {
        // Neither Secret is kept yet when its DELETE arrives.
        *writes_left.lock() = 0;
        let manifests = [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)];
        manifests.iter().for_each(|it| _ = site.run(it));
        let all = manifests.map(|it| Kept::of(&world, &site.team, it));
        let (uids, mut was_killed) = (all.each_ref().map(|it| it.stored()["metadata"]["uid"].take()), false);
        *writes_left.lock() = step;
        eventually("both are back", || {
            if *writes_left.lock() == 0 {
                (0..2).for_each(|_| drop(world.take_replica(0)));
                site.operator.settle();
                all.iter().for_each(Kept::assert_works);
                (*writes_left.lock(), was_killed) = (usize::MAX, true);
                world.add_replicas(2);
            }
            let is_back = |(kept, uid): (&Kept<'_>, &Value)| match kept.stored() {
                Value::Null => {
                    let _ = site.team.create(&kept.manifest);
                    false
                }
                stored if stored["metadata"]["uid"] == *uid => {
                    let _ = site.team.delete(&kept.kind, &kept.name);
                    false
                }
                stored => stored.annotation(RESUMING) == "-",
            };
            all.iter().zip(&uids).map(is_back).filter(|it| *it).count() == 2
        });
        *writes_left.lock() = usize::MAX;
        all.iter().for_each(|it| it.assert_resumed(&mut site));
        if !was_killed {
            return assert!(step > 10, "keeping and resuming took only {step} writes");
        }
    }
}

#[test]
fn a_delete_is_refused_with_nothing_changed_if_the_secret_cannot_be_kept() {
    let world = &*OPERATOR_WORLD;
    let mut site = locked_site(world, Generation::February);
    let _hook = intercept(world, &site.team, "ValidatingWebhookConfiguration", |request| {
        let is_refused = request["kind"]["kind"] == "Secret" && request["operation"] == "UPDATE";
        json!({ "allowed": !is_refused, "status": { "message": "Secrets are sealed" } })
    });
    for manifest in [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)] {
        let before = site.run(&manifest);
        let kept = Kept::of(world, &site.team, manifest);
        site.team.delete(&kept.kind, &kept.name).refused("unavailable").says("Secrets are sealed");
        assert_eq!(kept.stored(), before);
        kept.assert_works();
    }
}

#[test]
fn another_mutator_that_marks_every_write_disables_nothing() {
    let world = &*OPERATOR_WORLD;
    let mut site = locked_site(world, Generation::Today);
    let _hook = intercept(world, &site.team, "MutatingWebhookConfiguration", |request| {
        let mut annotations = request["object"]["metadata"]["annotations"].clone();
        annotations["example.com/modified-by"] = request["uid"].clone();
        let patch = json!([{ "op": "add", "path": "/metadata/annotations", "value": annotations }]);
        match request.text("operation") {
            "DELETE" => json!({ "allowed": true }),
            _ => {
                json!({ "allowed": true, "patchType": "JSONPatch", "patch": k8s_openapi::ByteString(patch.to_string().into()) })
            }
        }
    });
    for kept in Kept::both(world, &mut site) {
        site.team.kubectl_with("replace --force", &kept.manifest).ok();
        kept.assert_resumed(&mut site);
        assert_ne!(kept.admin.get("Secret", &kept.secret).annotation("example.com/modified-by"), "-");
    }
}

#[test]
fn a_delete_waits_for_a_controller_that_has_made_the_secret_but_not_recorded_the_key() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (locked_site(world, Generation::February), unique("key"));
    let _hook = intercept(
        world,
        &site.team,
        "ValidatingWebhookConfiguration",
        |request| json!({ "allowed": request["subResource"] != "status" }),
    );
    site.run(&provisioner(&name));
    crate::waits::outlast_last_edit(&site.team, KEY, &name);

    site.team.delete(KEY, &name).refused("unavailable").says("has not recorded the target yet");
    site.team.kubectl(&format!("annotate {KEY} {name} {ALLOW_LOSS}=unused")).ok();
    site.team.delete(KEY, &name).ok();
}
