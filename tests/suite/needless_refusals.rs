//! Work that loses nothing must pass.

use crate::prelude::*;

#[test]
fn a_namespace_may_have_other_peoples_policy_keys() {
    let team = team(&[]);
    let label = |text: &str| WORLD.admin.kubectl(&format!("label namespace {} {text}", team.namespace));
    label("retention-policy=30d").ok().never_says("Warning");
    label("deletion-policy=retain").ok().says("Warning").says(DELETION);
    assert_eq!(
        team.create(&template(&unique("plain"))).ok().json().stamps(),
        "delete/default manage/default"
    );
}

#[test]
fn a_pool_trims_its_members_although_the_default_is_retain() {
    let site = &mut Site::new(&WARN_WORLD, Generation::Today, &[]);
    let members = |site: &Site| {
        site.team.kubectl("get coderworkspacepoolmembers -o json").json()["items"].as_array().unwrap().clone()
    };
    let pool = on_control_plane("CoderWorkspacePool", "pool");
    site.run(&pool.clone().set("spec/replicas", 3));
    let workspaces: Vec<String> =
        members(site).iter().map(|it| it.text("status/workspaceID").to_owned()).collect();
    site.run(&pool.set("spec/replicas", 1));
    assert_eq!(
        (members(site).len(), workspaces.iter().filter(|id| WARN_WORLD.coder.has(id)).count()),
        (1, 1)
    );
    let claim = object("CoderWorkspaceClaim", "claim", json!({ "poolName": "pool" }));
    assert_eq!(site.team.create(&claim).ok().json().stamps(), "delete/default manage/default");
    team(&[]).create(&claim.with(DELETION, "retain")).refused("unsupported");
}

#[test]
fn a_detach_can_be_undone_on_a_kind_without_a_type() {
    let site = &mut Site::new(&WORLD, Generation::Today, &[]);
    let id = site
        .run(&on_control_plane("CoderTemplateTest", "test").with(DELETION, "retain"))
        .text("status/workspaceID")
        .to_owned();
    site.team.annotate("CoderTemplateTest", "test", DETACH, "true").ok();
    site.team.annotate("CoderTemplateTest", "test", DETACH, Value::Null).ok();
    site.operator.settle();
    let stored = site.team.get("CoderTemplateTest", "test");
    assert_eq!(
        (stored.text("status/workspaceID"), stored["metadata"]["finalizers"].is_array()),
        (id.as_str(), true)
    );
}
