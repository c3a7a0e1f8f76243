//! The templates and workspaces of coder-k8s's aggregated API. Each test ends by looking at what Coder still has.

use reqwest::Method;

use crate::prelude::*;
use crate::support::aggregated::{Aggregated, Outage, manifest};
use crate::support::guide::Reader;

const HARM: &str = "deletes every template and every user's workspace";

fn try_delete(team: &Api) -> Run {
    team.by_admin().delete("Namespace", &format!("{}?dryRun=All", team.namespace))
}

fn plan(world: &World, manifests: &[Value], more: &str) -> Run {
    let input: String = manifests.iter().map(|it| format!("---\n{it}\n")).collect();
    Run::of(world.cli_command().args(format!("plan - -n coder {more}").split(' ')), input.as_bytes())
}

#[test]
fn the_namespace_that_it_is_pinned_to_is_guarded_even_while_it_is_down_and_no_other_is_held_up() {
    let world = &operator_world(json!({}), 1);
    world.admin.create(&namespace("coder", &[])).ok();
    let (coder, other) = (world.admin.within("coder"), world.namespace("team-a", LOCKED));
    try_delete(&other).ok().never_says(HARM);
    let server = Aggregated::start(&world.admin, Some("coder"));
    server
        .state()
        .names
        .insert("coderworkspaces", (0..10_000).map(|n| format!("acme.user{n}.dev")).collect());
    try_delete(&coder).refused("would-delete").says(HARM);

    assert!(Reader::new(world).follow("templates", |_| {}).len() >= 5);
    world
        .admin
        .kubectl("delete namespace coder --wait=false")
        .refused("would-delete")
        .says(HARM)
        .says(ALLOW_LOSS);
    try_delete(&other).ok().never_says(HARM);
    assert!(server.state().calls.iter().all(|it| *it == (Method::GET, "codertemplates".into())));

    let audit = world.cli("audit -o json").json()["aggregatedAPI"].take();
    assert_eq!(
        (audit.as_array().unwrap().len(), audit.text("0/namespace"), &audit[0]["isGuarded"]),
        (1, "coder", &json!(true))
    );
    let deleters = audit[0]["mayDelete"]["CoderWorkspace"].to_string();
    assert!(deleters.contains("Group system:masters") && !deleters.contains("deployer"), "{deleters}");

    let (taken, new) = (manifest("CoderTemplate", "acme.docker"), manifest("CoderTemplate", "acme.new"));
    plan(world, &[taken.clone(), new.clone()], "--fail-on=adopt").exits(1).says("1 to adopt, 1 to create");
    plan(world, &[taken], "--prune --fail-on=delete").ok();
    plan(world, &[new], "--prune --fail-on=delete")
        .exits(1)
        .says(r#"1 template that the manifests lack ("acme.docker")"#);
    assert!(server.state().calls.iter().all(|it| it.0 == Method::GET));

    // A new leader asks at once. The one after it starts during the outage, and knows only what is stored.
    world.roll();
    eventually("it is noted", || {
        coder.get("LifecycleStatus", "default")["status"]["aggregatedAPIPinned"] == true
    });
    server.state().outage = Some(Outage::Down);
    world.roll();
    let late = world.namespace("team-a", RETAINING);
    eventually("the new leader has published", || !late.get("LifecycleStatus", "default").is_null());
    for outage in [Outage::Coder(404), Outage::Coder(400), Outage::Down, Outage::Hanging] {
        server.state().outage = Some(outage);
        try_delete(&coder).refused("would-delete").says("could not be asked");
        try_delete(&other).ok().never_says(HARM);
    }
    server.state().outage = Some(Outage::Down);
    world.cli("audit").says("is likely to serve the Namespace coder");
    server.recover();
    assert_eq!(server.total(), 10_001);

    server.state().names.insert("coderworkspaces", ["acme.alice.dev".into()].into());
    world.admin.annotate("Namespace", "coder", ALLOW_LOSS, "its keys are backed up").ok();
    world.admin.delete("Namespace", "coder").refused("would-delete").says("the word \"workspaces\"");
    world.admin.annotate("Namespace", "coder", ALLOW_LOSS, "Workspaces, templates and all may go").ok();
    world.admin.delete("Namespace", "coder").ok().says(HARM);
    eventually("Kubernetes has deleted them all", || server.total() == 0);
}

#[test]
fn each_namespace_with_a_ready_control_plane_is_guarded_even_with_no_replica() {
    let world = &operator_world(json!({}), 1);
    let server = Aggregated::start(&world.admin, None);
    let [served, unready, retaining] = [&[], &[], RETAINING].map(|it| world.namespace("team-a", it));
    add_control_plane(&served, &world.coder);
    unready.create(&control_plane()).ok();
    for outage in [None, Some(Outage::Coder(400)), Some(Outage::Down), Some(Outage::Hanging)] {
        server.state().outage = outage;
        served.by_admin().delete("Namespace", &served.namespace).refused("would-delete").says(HARM);
        [&unready, &retaining].iter().for_each(|it| _ = try_delete(it).ok().never_says(HARM));
    }
    server.recover();
    world
        .cli("audit")
        .says(&format!("serves the Namespace {}", served.namespace))
        .never_says(&unready.namespace);

    world.stop_replicas();
    served.by_admin().delete("Namespace", &served.namespace).blocked();
    assert_eq!(server.total(), 2);
}

#[test]
fn an_empty_list_shows_neither_that_a_namespace_is_served_nor_that_it_is_not() {
    let world = &operator_world(json!({}), 1);
    let [served, other] = [(); 2].map(|()| world.namespace("team-a", &[]));
    let server = Aggregated::start(&world.admin, Some(&served.namespace));
    server.state().is_todays = true;
    // Its only template is deprecated, so the list leaves it out. That template still has a workspace.
    server.state().names.remove("codertemplates");
    try_delete(&other).ok().never_says(HARM);
    try_delete(&served).refused("would-delete").says("serves this Namespace");

    server.state().pinned = None;
    add_control_plane(&served, &world.coder);

    try_delete(&served).refused("would-delete").says("serves this Namespace");
    world.admin.kubectl(&format!("delete namespace {}", other.namespace)).ok();
    assert_eq!(server.total(), 1);
}
