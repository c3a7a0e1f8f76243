//! examples/controller, stopped at each step of a create.

use crate::prelude::*;
use crate::support::coder::Mishap;

#[test]
fn it_never_creates_twice_and_honours_every_policy() {
    let world = &World::start(json!({}), 1);
    let team = world.namespace("team-a", &[]);
    let created = |name: &str| world.coder.state().items.iter().filter(|item| item.name == name).count();
    let settles = |name: &str, posts_before: usize, posts: usize| {
        eventually("the ID is recorded", || !team.get("Template", name).text("status/id").is_empty());
        assert_eq!(world.coder.find("template", name).unwrap(), team.get("Template", name).text("status/id"));
        assert_eq!(
            (created(name), world.coder.calls("POST", "/templates") - posts_before),
            (1, posts),
            "{name}"
        );
    };

    // Coder's unique names would hide a second create, so the POSTs are counted too.
    for (mishap, posts) in
        [(Mishap::HangBefore, 2), (Mishap::HangAfter, 1), (Mishap::LoseRequest, 2), (Mishap::LoseReply, 1)]
    {
        let (name, before) = (unique("mishap"), world.coder.calls("POST", "/templates"));
        world.coder.state().mishap = Some(mishap);
        let mut controller = world.start_template_controller();
        team.create(&template(&name)).ok();
        eventually("Coder is asked to create", || world.coder.calls("POST", "/templates") > before);
        if matches!(mishap, Mishap::HangBefore | Mishap::HangAfter) {
            drop(controller);
            controller = world.start_template_controller();
        }
        settles(&name, before, posts);
        drop(controller);
    }

    // What a kill or a lost reply leaves after each of its own writes: the finalizer, the attempt and the ID.
    for steps in 1..=3 {
        let (name, before, own) =
            (unique("killed"), world.coder.calls("POST", "/templates"), team.by(CONTROLLER));
        team.create(&template(&name).set("metadata/finalizers", json!([CLEANUP]))).ok();
        if steps >= 2 {
            own.set_status("Template", &name, json!({ "createAttemptTime": "earlier" })).ok();
        }
        if steps == 3 {
            own.set_status("Template", &name, json!({ "id": world.coder.add("template", &name, "acme") }))
                .ok();
        }
        let _controller = world.start_template_controller();
        team.patch("Template", &name, json!({ "spec": { "description": "seen" } })).ok();
        eventually("it is reconciled", || {
            world.coder.find("template", &name).is_some_and(|id| world.coder.calls("PATCH", &id) > 0)
        });
        settles(&name, before, usize::from(steps < 3));
    }

    let _controller = world.start_template_controller();
    for (key, value, survives) in
        [(DELETION, "delete", false), (DELETION, "retain", true), (RECONCILE, "observe", true)]
    {
        let (name, id) = existing_template(world);
        team.create(&adopter("a", &name, &id).with(key, value).set("spec/description", "changed")).ok();
        eventually("the ID is recorded", || team.get("Template", "a").text("status/id") == id);
        team.kubectl("delete template a").ok();
        assert_eq!(
            (world.coder.has(&id), world.coder.calls("PATCH", &id) > 0),
            (survives, value != "observe"),
            "{value}"
        );
    }
}
