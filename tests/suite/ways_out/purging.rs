//! `purge` deletes in Coder what no object has, and nothing else.

use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;
use crate::support::coder::api::rights::{Rights, Role};
use crate::support::coder::{OPERATOR_TOKEN, WEBHOOK_TOKEN};
use crate::support::hook::Hook;
use crate::support::process::Process;

fn purge_in(coder: &Coder, token: &str, words: &str) -> Run {
    let mut command = PLAIN_WORLD.cli_command();
    command.env("CODER_URL", &coder.url).env("CODER_SESSION_TOKEN", token);
    Run::of(command.arg("purge").args(words.split_whitespace()), b"")
}

fn purge(team: &Api, words: &str) -> Run {
    purge_in(&PLAIN_WORLD.coder, OPERATOR_TOKEN, &format!("-n {} {words}", team.namespace))
}

/// Nothing is left of the target, and its manifest makes another.
#[track_caller]
fn assert_purged(kept: &Kept<'_>, site: &mut Site) {
    let world = &*PLAIN_WORLD;
    assert!(!world.coder.has(&kept.id));
    assert!(kept.admin.get("Secret", &kept.secret).is_null() && kept.ownership().is_null());
    world.cli(&format!("audit -n {}", site.team.namespace)).ok().never_says(&kept.id);
    assert!(world.coder.has(&Kept::run(world, site, kept.manifest.clone()).id));
}

#[test]
fn purge_clears_out_what_has_no_object_and_frees_its_name() {
    let world = &*PLAIN_WORLD;
    let (mut site, mut other) =
        (locked_site(world, Generation::February), locked_site(world, Generation::Today));
    let ([key, proxy], [live, detached], bystander) = (
        Kept::both(world, &mut site),
        [(); 2].map(|()| Kept::key(world, &mut site)),
        Kept::key(world, &mut other),
    );
    site.team.annotate(KEY, &detached.name, DETACH, "true").ok();
    let _ = [&key, &proxy, &bystander].map(prune);

    purge(&site.team, "--dry-run")
        .ok()
        .says(&key.id)
        .says(&proxy.id)
        .never_says(&live.id)
        .never_says(&detached.id);
    purge(&site.team, "--older-than 1d --yes").ok().never_says(&key.id);
    purge(&site.team, &format!("--yes {}", live.name)).exits(1).says(&live.name);
    [&key, &proxy].iter().for_each(|kept| kept.assert_works());

    purge(&site.team, &format!("--yes {}", key.name)).ok().never_says(&proxy.id);
    proxy.assert_works();
    purge(&site.team, "--older-than 0s --yes").ok();
    assert_purged(&key, &mut site);
    assert_purged(&proxy, &mut site);
    [&live, &detached, &bystander].iter().for_each(|kept| kept.assert_works());
}

#[test]
fn bad_input_deletes_nothing_and_says_why() {
    let world = &*PLAIN_WORLD;
    let (mut site, coder) = site_with_own_coder(world, Generation::February);
    let id = site.provision(&provisioner("ci"));
    site.team.delete(KEY, "ci").ok();
    let all = format!("-n {} --yes", site.team.namespace);

    purge_in(&coder, OPERATOR_TOKEN, "--yes").exits(2).says("--namespace");
    purge_in(&coder, OPERATOR_TOKEN, "--older-than=-1d --yes").exits(2).says("--older-than");
    purge_in(&coder, "", &all).exits(2).says("CODER_SESSION_TOKEN");
    purge_in(&coder, "expired", &all).exits(2).says("refused the token");
    purge_in(&world.coder, OPERATOR_TOKEN, &all).exits(1).says("another Coder");
    purge_in(&coder, OPERATOR_TOKEN, &format!("-n {}", site.team.namespace)).exits(2).says("--yes");
    // This token may read the key, and may not delete it.
    purge_in(&coder, WEBHOOK_TOKEN, &all).exits(1).says("HTTP 403");
    coder.state().rights = Rights::of(Role::Member);
    purge_in(&coder, WEBHOOK_TOKEN, &all).exits(2).says("cannot tell what exists");
    coder.state().rights = Rights::OWNER;

    assert!(coder.has(&id));
    site.team.apply(provisioner("ci")).ok().says("this resumes");
}

#[test]
fn the_secret_stays_if_the_key_was_deleted_only_in_a_copy_of_the_database() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let (kept, copy) = (Kept::key(world, &mut site), Coder::start());
    prune(&kept);
    let original = world.coder.state();
    let mut state = copy.state();
    (state.data.items, state.data.deployment_id) = (original.items.clone(), original.deployment_id.clone());
    drop((original, state));
    purge_in(&copy, OPERATOR_TOKEN, &format!("-n {} --yes", site.team.namespace)).exits(1).says("Secret");
    kept.assert_works();
    site.team.apply(&kept.manifest).ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn a_key_that_has_the_name_by_now_is_left_alone() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    prune(&kept);
    world.coder.change(&kept.id, |key| key.deleted = true);
    let successor = world.coder.add("provisioner-key", &kept.name, "acme");
    purge(&site.team, "--yes").exits(1);
    assert!(world.coder.has(&successor) && !kept.admin.get("Secret", &kept.secret).is_null());
}

#[test]
fn a_leaked_proxy_is_purged_unless_its_manifest_has_just_been_applied() {
    let world = &*PLAIN_WORLD;
    let mut site = Site::new(world, Generation::February, &[]);
    let [gone, wanted] = ["gone", "wanted"].map(|name| {
        let manifest = proxy(&unique(name), &world.coder.url);
        site.run(&manifest);
        Kept::of(world, &site.team, manifest)
    });
    let _ = [&gone, &wanted].map(prune);
    // The create has been admitted, and something else has kept it from being stored so far.
    let refuser = Hook::start(|_| json!({ "allowed": false, "status": { "message": "not now" } }));
    let registration = refuser.registration(
        "ValidatingWebhookConfiguration",
        &unique("refuse"),
        "CREATE",
        &site.team.namespace,
    );
    register(&site.team, &registration, || site.team.dry_run(&wanted.manifest).err.contains("not now"));
    site.team.create(&wanted.manifest).says("not now");
    eventually("the webhook has noted it", || wanted.ownership()["status"]["wantedAt"].is_string());
    purge(&site.team, "--yes").ok();
    assert!(!world.coder.has(&gone.id) && world.coder.has(&wanted.id));
}

/// Runs `purge`, and kills it at its write to the cluster with this number. Coder's DELETE lies between the first and the second.
fn kill_at(write: usize, team: &Api) {
    let (world, seen, namespace) = (&*PLAIN_WORLD, Arc::new(AtomicUsize::new(0)), team.namespace.clone());
    let counter = Arc::clone(&seen);
    let hook = Hook::start(move |request| {
        let place = [request.text("namespace"), request.text("oldObject/spec/holder/namespace")];
        let is_purges = request["userInfo"]["username"] == "admin" && place.contains(&&*namespace);
        let is_last = is_purges && request["dryRun"] != true && counter.fetch_add(1, SeqCst) + 1 == write;
        if is_last {
            std::thread::sleep(std::time::Duration::from_secs(2));
        }
        // The first write is stored, so that the kill falls between it and Coder's DELETE.
        json!({ "allowed": !is_last || write == 1, "warnings": ["watched"] })
    });
    let name = unique("watch");
    let mut registration = hook.registration("ValidatingWebhookConfiguration", &name, "*", &team.namespace);
    registration["webhooks"][0]["failurePolicy"] = "Ignore".into();
    registration["webhooks"][0]["rules"] = json!([{
        "apiGroups": ["", "lifecycle.coder.com"], "apiVersions": ["*"], "resources": ["secrets", "coderownerships"], "operations": ["*"],
    }]);
    let probe = json!({ "kind": "Secret", "metadata": { "name": "probe" } });
    register(team, &registration, || team.by_admin().dry_run(&probe).err.contains("watched"));
    let mut command = world.cli_command();
    command.args(["purge", "--yes", "-n", &team.namespace]);
    let mut process = Process::spawn(&mut command, world.plane.folder.join(&unique("log")));
    eventually("it gets that far", || seen.load(SeqCst) >= write);
    process.signal(rustix::process::Signal::KILL);
    process.wait();
    world.admin.delete("ValidatingWebhookConfiguration", &name).ok();
}

#[test]
fn a_purge_that_is_killed_at_any_step_loses_no_working_secret_and_can_be_run_again() {
    at_once(3, |step| {
        let world = &*PLAIN_WORLD;
        let mut site = locked_site(world, Generation::February);
        let kept = Kept::key(world, &mut site);
        prune(&kept);
        eventually("the leader has released it", || condition(&kept.ownership(), "Bound") == "False");
        kill_at(step + 1, &site.team);
        if world.coder.has(&kept.id) {
            kept.assert_works();
            // The API server drops a write whose client has gone, so the test stores the mark as `purge` would have.
            let mark = json!({}).set("status/purgingSince", "2026-01-01T00:00:00Z");
            kept.admin.patch(OWNERSHIP, kept.ownership().text("metadata/name"), mark).ok();
            site.team.create(&kept.manifest).refused("unavailable").says("purge");
        }
        purge(&site.team, "--yes").ok();
        assert_purged(&kept, &mut site);
    });
}

#[test]
fn a_revert_that_races_a_purge_wins_or_is_refused() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let keys = Vec::from_iter((0..quick_or_soak(8, 40)).map(|_| Kept::key(world, &mut site)));
    keys.iter().for_each(|kept| _ = prune(kept));

    let team = &site.team;
    let outcomes = at_once(keys.len() + 1, |n| {
        let Some(kept) = keys.get(n) else { return purge(team, "--yes") };
        // The reverts begin once the purge has chosen its targets.
        eventually("the purge is under way", || keys.iter().any(|kept| !world.coder.has(&kept.id)));
        team.create(&kept.manifest)
    });
    for (kept, revert) in keys.iter().zip(&outcomes) {
        if revert.is_ok() && revert.err.contains("this resumes") {
            kept.assert_resumed(&mut site);
        } else {
            assert!(!world.coder.has(&kept.id), "{revert:?}");
            assert!(revert.is_ok() || !revert.codes().is_empty(), "{revert:?}");
        }
    }
}

#[test]
fn the_age_of_a_target_counts_from_the_deletion_of_its_detached_object() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    site.team.annotate(KEY, &kept.name, DETACH, "true").ok();
    eventually("it is released", || condition(&kept.ownership(), "Bound") == "False");
    let long_ago = json!({ "type": "Bound", "status": "False", "reason": "Released", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    kept.admin
        .patch(
            OWNERSHIP,
            kept.ownership().text("metadata/name"),
            json!({}).set("status/conditions", vec![long_ago]),
        )
        .ok();
    prune(&kept);
    purge(&site.team, "--older-than 90d --yes").ok();
    kept.assert_works();
}

#[test]
fn a_key_that_two_control_planes_have_had_goes_only_when_neither_wants_it() {
    let world = &*PLAIN_WORLD;
    let (mut site, other) =
        (locked_site(world, Generation::February), Site::new(world, Generation::February, LOCKED));
    let kept = Kept::key(world, &mut site);
    let backup = world.plane.folder.write(
        &unique("backup"),
        world
            .cli(&format!("backup -n {}", site.team.namespace))
            .ok()
            .out
            .replace(&site.team.namespace, &other.team.namespace),
    );
    prune(&kept);

    // The key is restored into the other namespace while `purge` waits for an answer.
    let terminal =
        rustix::pty::openpt(rustix::pty::OpenptFlags::RDWR | rustix::pty::OpenptFlags::NOCTTY).unwrap();
    rustix::pty::unlockpt(&terminal).unwrap();
    let keyboard =
        std::fs::File::open(rustix::pty::ptsname(&terminal, []).unwrap().to_str().unwrap()).unwrap();
    let mut command = world.cli_command();
    command.args(["purge", "-n", &site.team.namespace]).stdin(keyboard).stderr(std::process::Stdio::piped());
    let mut asking = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(asking.stderr.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("to purge 1 target"));
    world.cli(&format!("restore {}", backup.display())).ok();
    let mut terminal = std::fs::File::from(terminal);
    terminal.write_all(b"yes\n").unwrap();
    assert_eq!(asking.wait().unwrap().code(), Some(1));
    kept.assert_works();

    other.team.delete(KEY, &kept.name).ok();
    purge(&site.team, "--yes").exits(1).says(&other.team.namespace);
    kept.assert_works();
    purge_in(&world.coder, OPERATOR_TOKEN, &format!("{} --yes", kept.id)).ok();
    assert!(!world.coder.has(&kept.id));
}

#[test]
fn purge_finishes_when_the_control_plane_has_gone_too() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let both = Kept::both(world, &mut site);
    both.iter().for_each(|kept| _ = prune(kept));
    site.team.delete(CONTROL_PLANE, "coder").ok();
    purge(&site.team, "--yes").ok();
    add_control_plane(&site.team, &world.coder);
    both.iter().for_each(|kept| assert_purged(kept, &mut site));
}
