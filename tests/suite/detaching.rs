//! One request deletes a retained object, and its target stays, while the operator double runs.

use std::time::Duration;

use crate::prelude::*;
use crate::support::hook::Hook;
use crate::support::manager::Manager;

const RESYNC: Duration = Duration::from_millis(300);

/// A retained key and, where the operator has the kind, a retained AI provider.
struct Estate {
    team: Api,
    manifests: Vec<Value>,
}

impl Estate {
    fn new(team: &Api, generation: Generation) -> Self {
        let manifests = [provisioner(&unique("key")), on_control_plane(PROVIDER, &unique("provider"))];
        let manifests = manifests.into_iter().filter(|it| generation.kinds().contains(&it.text("kind")));
        Self {
            team: team.by_admin(),
            manifests: manifests.map(|it| it.set("metadata/labels/app", "ci")).collect(),
        }
    }

    fn stored(&self) -> Vec<Value> {
        self.manifests.iter().map(|it| self.team.get(it.text("kind"), it.text("metadata/name"))).collect()
    }

    /// The stored objects, once each has a target.
    fn ready(&self) -> Vec<Value> {
        eventually("the targets are made", || self.stored().iter().all(|it| !recorded_id(it).is_empty()));
        self.stored()
    }

    fn await_gone(&self) {
        eventually("the objects have gone", || self.stored().iter().all(Value::is_null));
    }

    fn list(&self) -> Value {
        json!({ "apiVersion": "v1", "kind": "List", "items": self.manifests })
    }
}

#[track_caller]
pub fn assert_kept(world: &World, object: &Value) {
    assert!(world.coder.has(recorded_id(object)), "the target of {object} was lost");
    let record = world.admin.within(OPERATOR_NAMESPACE).get("ConfigMap", &cleanup_record_name(object));
    assert_eq!(record, Value::Null, "the sweeper can still delete the target");
}

const WAYS: [&str; 10] = [
    "delete",
    "foreground",
    "collection",
    "owner",
    "namespace",
    "prune",
    "helm upgrade",
    "helm uninstall",
    "helm3 upgrade",
    "helm3 uninstall",
];

/// Creates the estate as the users of this way would, and removes it. Returns the objects as they were.
fn create_and_remove(world: &World, estate: &Estate, way: &str) -> Vec<Value> {
    let Estate { team, manifests } = estate;
    if let Some((program, action)) = way.split_once(' ') {
        let (folder, chart) = (&world.plane.folder, unique("chart"));
        let helm = |words: &[&str]| world.plane.helm_in(&team.namespace, program, words);
        folder.write(&format!("{chart}/Chart.yaml"), "{apiVersion: v2, name: ci, version: 1.0.0}");
        let documents: String = manifests.iter().map(|it| format!("---\n{it}\n")).collect();
        folder.write(
            &format!("{chart}/templates/all.yaml"),
            format!("{{{{ if not .Values.off }}}}\n{documents}{{{{ end }}}}"),
        );
        let chart = folder.join(&chart).display().to_string();
        helm(&["install", "ci", &chart]).ok();
        let objects = estate.ready();
        match action {
            "upgrade" => helm(&["upgrade", "ci", &chart, "--set", "off=true"]).ok(),
            _ => helm(&["uninstall", "ci", "--wait"]).ok(),
        };
        return objects;
    }
    let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "owner", "labels": { "app": "ci" } } });
    let stored_owner = team.kubectl_with("apply -o json", &owner).ok().json();
    let owned: Vec<Value> = manifests.iter().map(|it| it.clone().owned_by(&[&stored_owner])).collect();
    team.apply(if way == "owner" { estate.list().set("items", owned) } else { estate.list() }).ok();
    let objects = estate.ready();
    let removal = match way {
        "delete" => team.kubectl_with("delete", estate.list()),
        "foreground" => team.kubectl_with("delete --cascade=foreground", estate.list()),
        "owner" => team.kubectl("delete configmap owner --cascade=foreground"),
        "namespace" => {
            team.annotate("Namespace", &team.namespace, ALLOW_LOSS, "the team has left").ok();
            team.kubectl(&format!("delete namespace {}", team.namespace))
        }
        "prune" => {
            let kinds = [KEY, PROVIDER].map(|kind| format!("--prune-allowlist=coder.com/v1alpha1/{kind}"));
            team.kubectl_with(&format!("apply --prune --selector=app=ci {}", kinds.join(" ")), owner)
        }
        _ => team.kubectl(&format!("delete --raw {}", team.path(KEY))),
    };
    removal.ok();
    if way == "collection" {
        team.kubectl(&format!("delete --raw {}", team.path(PROVIDER))).ok();
    }
    objects
}

#[test]
fn every_way_of_deleting_succeeds_and_keeps_the_target() {
    let world = &*OPERATOR_WORLD;
    for generation in Generation::BOTH {
        let teams = WAYS.map(|_| Site::new(world, generation, RETAINING).team);
        let running = Manager::new(generation, &teams.each_ref()).start(RESYNC);
        let objects = at_once(WAYS.len(), |n| {
            let estate = Estate::new(&teams[n], generation);
            let objects = create_and_remove(world, &estate, WAYS[n]);
            estate.await_gone();
            objects
        });
        drop(running);
        Manager::new(generation, &teams.each_ref()).settle();
        objects.iter().flatten().for_each(|object| assert_kept(world, object));
    }
}

#[test]
fn many_rounds_against_a_busy_controller_and_sweeper_lose_nothing() {
    let world = &*OPERATOR_WORLD;
    for generation in Generation::BOTH {
        let Site { team, operator } = Site::new(world, generation, RETAINING);
        let running = operator.start(Duration::ZERO);
        let round = |n: usize| {
            let estate = Estate::new(&team, generation);
            estate.manifests.iter().for_each(|it| _ = team.create(it).ok());
            let objects = estate.ready();
            let policy = ["Background", "Foreground"][n % 2];
            for object in &objects {
                team.delete(
                    object.text("kind"),
                    &format!("{}?propagationPolicy={policy}", object.text("metadata/name")),
                )
                .ok();
            }
            (estate, objects)
        };
        let rounds =
            at_once(quick_or_soak(10, 20), |_| (0..quick_or_soak(2, 10)).map(round).collect::<Vec<_>>());
        rounds.iter().flatten().for_each(|(estate, _)| estate.await_gone());
        drop(running);
        Manager::new(generation, &[&team]).settle();
        rounds
            .iter()
            .flatten()
            .flat_map(|(_, objects)| objects)
            .for_each(|object| assert_kept(world, object));
    }
}

/// The object as a user would compare it.
fn guarded_parts(object: &Value) -> [&Value; 4] {
    let metadata = &object["metadata"];
    [&metadata["annotations"], &metadata["finalizers"], &metadata["deletionTimestamp"], &object["status"]]
}

/// Another webhook that refuses to have the objects with this name deleted.
pub fn refuse_deletes(team: &Api, name: &str) -> Hook {
    let refused = name.to_owned();
    let hook = Hook::start(
        move |request| json!({ "allowed": request["name"] != refused, "status": { "message": "not today" } }),
    );
    register(
        team,
        &hook.registration("ValidatingWebhookConfiguration", &unique("veto"), "DELETE", &team.namespace),
        || team.delete(KEY, &format!("{name}?dryRun=All")).err.contains("not today"),
    );
    hook
}

#[test]
fn a_dry_run_changes_nothing_and_a_delete_that_is_refused_later_is_undone() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, LOCKED), unique("key"));
    let key = site.run(&provisioner(&name));
    let provider = site.run(&on_control_plane(PROVIDER, &name));
    let Site { team, operator } = site;
    team.kubectl(&format!("delete {KEY} {name} --dry-run=server")).ok();
    assert_eq!(team.get(KEY, &name), key);

    let (_running, _veto) = (operator.start(RESYNC), refuse_deletes(&team, &name));
    for kind in [KEY, PROVIDER] {
        team.delete(kind, &name).says("not today");
        assert_eq!(team.get(kind, &name).annotation(DETACH), "true");
    }
    for before in [&key, &provider] {
        eventually("the detach is undone", || {
            guarded_parts(&team.get(before.text("kind"), &name)) == guarded_parts(before)
        });
        assert!(world.coder.has(recorded_id(before)));
    }
    let records = world.admin.within(OPERATOR_NAMESPACE);
    eventually("the record is there", || {
        !records.get("ConfigMap", &cleanup_record_name(&provider)).is_null()
    });
}

#[test]
fn a_new_replica_finishes_or_undoes_what_a_killed_one_began() {
    let world = operator_world(json!({}), 1);
    let (mut site, name) = (Site::new(&world, Generation::Today, RETAINING), unique("key"));
    let (key, provider) = (site.run(&provisioner(&name)), site.run(&on_control_plane(PROVIDER, "provider")));
    let untouched = site.run(&provisioner(&unique("key")));
    let Site { team, operator } = site;
    let (_running, _veto) = (operator.start(RESYNC), refuse_deletes(&team, &name));
    team.delete(KEY, &name).says("not today");
    team.delete(PROVIDER, "provider").ok();
    drop(world.take_replica(0));
    assert_eq!(
        [team.get(KEY, &name), team.get(PROVIDER, "provider")].map(|it| it.annotation(DETACH) == "true"),
        [true; 2]
    );
    team.delete(KEY, untouched.text("metadata/name")).blocked();

    world.add_replicas(1);
    eventually("the provider has gone", || team.get(PROVIDER, "provider").is_null());
    eventually("the detach is undone", || guarded_parts(&team.get(KEY, &name)) == guarded_parts(&key));
    assert_kept(&world, &provider);
    assert_kept(&world, &key);
}

#[test]
fn an_object_that_was_detached_by_hand_has_its_cleanup_record_removed_too() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("provider"));
    let provider = site.run(&on_control_plane(PROVIDER, &name));
    site.team.annotate(PROVIDER, &name, DETACH, "true").ok();
    site.team.kubectl(&format!("delete {PROVIDER} {name}")).ok();
    site.operator.settle();
    assert_kept(world, &provider);
}

#[test]
fn the_webhooks_account_can_change_nothing_else() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("key"));
    site.run(&provisioner(&name).set("metadata/finalizers", json!(["example.com/another"])));
    let account = format!("system:serviceaccount:{NAME}:{NAME}");
    let patches = [
        json!({ "spec": { "replicas": 3 } }),
        json!({}).with(DELETION, "delete"),
        json!({}).with("example.com/note", "x"),
        json!({}).set("metadata/labels/app", "x"),
        json!({}).set("metadata/finalizers", json!([KEY_CLEANUP])),
    ];
    for patch in patches {
        site.team
            .by(&account)
            .patch(KEY, &name, patch)
            .exits(403)
            .says("may change only its own annotations");
    }
    let operators = world.admin.within(OPERATOR_NAMESPACE);
    operators.kubectl(&format!("create configmap {name}")).ok();
    operators.by(&account).delete("ConfigMap", &name).exits(403).says("no ConfigMap but a cleanup record");
}

#[test]
fn a_crd_with_retained_objects_still_cannot_be_deleted() {
    let world = &*OPERATOR_WORLD;
    Site::new(world, Generation::Today, RETAINING).run(&mcp_server(&unique("server")));
    world.admin.kubectl("delete crd codermcpservers.coder.com --dry-run=server").refused("would-delete");
}

#[test]
fn a_replica_that_is_draining_still_finishes_what_it_admits() {
    let world = operator_world(json!({ "shutdownDelaySeconds": 30 }), 1);
    let mut site = Site::new(&world, Generation::Today, RETAINING);
    let provider = site.run(&on_control_plane(PROVIDER, "provider"));
    world.replicas.lock()[0].process.signal(rustix::process::Signal::TERM);
    eventually("it is draining", || world.replicas.lock()[0].process.log().contains("shutting down"));
    site.team.kubectl(&format!("delete {PROVIDER} provider --timeout=20s")).ok();
    assert_kept(&world, &provider);
}
