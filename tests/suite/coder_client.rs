//! The Coder client against each target type, and against each trap in Coder's API.

use crate::prelude::*;
use crate::support::coder::Fault;
use crate::support::coder::api::rights::{Rights, Role};

const TYPES: [&str; 7] =
    ["template", "workspace", "group", "provisioner-key", "workspace-proxy", "ai-provider", "mcp-server"];

/// An object for the target of this type and name, in acme.
fn declaring(lab: &Lab, of: &str, name: &str) -> Value {
    let spec = json!({ "name": name, "slug": name, "organization": "acme" });
    let fresh = unique("object");
    match of {
        "template" => template(&fresh).set("spec/name", name),
        "workspace" => workspace(&fresh, "alice").set("spec/name", name),
        "group" => object("Group", &fresh, spec),
        "provisioner-key" => provisioner(&fresh).set("spec/key/name", name).with(DELETION, "delete"),
        "workspace-proxy" => object(
            "CoderWorkspaceProxy",
            &fresh,
            json!({ "bootstrap": { "proxyName": name, "coderURL": lab.coder.url } }),
        ),
        "ai-provider" => object("CoderAIProvider", name, json!({})),
        _ => object("CoderMCPServer", &fresh, spec),
    }
}

fn adopt(lab: &Lab, of: &str, name: &str, id: &str) -> Run {
    lab.team.dry_run(&declaring(lab, of, name).with(ADOPT, id).with(ALLOW_LOSS, "there is no backup"))
}

fn create(lab: &Lab, of: &str, name: &str) -> Run {
    lab.team.create(&declaring(lab, of, name))
}

#[test]
fn every_type_is_found_by_id_and_by_name_until_it_is_deleted() {
    let lab = &lab();
    for of in TYPES {
        let name = unique("target");
        let id = lab.coder.add(of, &name, "acme");
        adopt(lab, of, &name, &id.to_uppercase()).ok();
        adopt(lab, of, "another-name", &id).refused("identity");
        adopt(lab, of, &name, NOBODYS_ID).refused("not-found");
        create(lab, of, &name).refused("exists").says(&id);
        lab.coder.change(&id, |item| item.deleted = true);
        adopt(lab, of, &name, &id).refused("not-found");
        create(lab, of, &name).ok();
    }
    let state = lab.coder.state();
    assert!(
        state.calls.iter().all(|call| call.method == "GET" || call.path == "/api/v2/authcheck"),
        "it is not read-only"
    );
}

#[test]
fn a_route_without_an_organization_does_not_cross_tenants() {
    let lab = &lab();
    for of in ["template", "workspace", "group", "provisioner-key", "mcp-server"] {
        let name = unique("scoped");
        adopt(lab, of, &name, &lab.coder.add(of, &name, "globex")).refused("not-found").never_says("globex");
        adopt(lab, of, &name, &lab.coder.add(of, &name, "coder"))
            .refused("identity")
            .says("organization \"coder\"");
    }
}

#[test]
fn a_deleted_organization_or_user_still_answers_by_id() {
    let lab = &lab();
    let organization = lab.coder.add("organization", "doomed", "");
    let id = lab.coder.add("template", "orphan", "doomed");
    let orphan = adopter("a", "orphan", &id).set("spec/organization", "doomed");
    lab.team.dry_run(&orphan).ok();
    lab.coder.change(&organization, |item| item.deleted = true);
    lab.renew_token();
    lab.team.dry_run(&orphan).refused("not-found");
    lab.coder.add("organization", "doomed", "");
    lab.team.dry_run(&orphan).refused("not-found");
    lab.team.dry_run(&template("a").set("spec/organization", organization)).refused("tenant");

    let user = lab.coder.add("user", "leaver", "");
    let id = lab.coder.add_with("workspace", "left", "acme", |item| item.owner.clone_from(&user));
    lab.team.dry_run(&workspace("left", &user).with(ADOPT, &id)).ok();
    lab.coder.change(&user, |item| item.deleted = true);
    lab.team.dry_run(&workspace("left", &user).with(ADOPT, &id)).refused("not-found");
}

#[test]
fn what_the_token_cannot_see_is_not_taken_for_absent() {
    let lab = &lab();
    let blind_spots = [
        ("template", "template"),
        ("template", "organization"),
        ("workspace", "workspace"),
        ("workspace", "template"),
        ("workspace", "user"),
        ("group", "group"),
        ("provisioner-key", "provisioner_daemon"),
        ("ai-provider", "ai_provider"),
        ("mcp-server", "mcp_server_config"),
    ];
    for (of, resource) in blind_spots {
        let name = unique("hidden");
        let id = lab.coder.add(of, &name, "acme");
        lab.coder.state().hidden = vec![resource];
        lab.renew_token();
        create(lab, of, &name).refused("unavailable").exits(503);
        adopt(lab, of, &name, &id).refused("unavailable");
    }
    let mut state = lab.coder.state();
    (state.hidden, state.fault) = (Vec::new(), Some(Fault::Unlicensed));
    drop(state);
    adopt(lab, "group", "any", NOBODYS_ID).refused("unavailable").says("Premium");
}

#[test]
fn a_role_or_a_scope_that_hides_some_targets_makes_none_of_them_absent() {
    let lab = &lab();
    let scoped = |scopes| Rights { scopes: Some(scopes), ..Rights::OWNER };
    let public_scopes = &["organization:read", "template:read", "workspace:read", "user:read"];
    let cases = [
        ("workspace-proxy", json!({}), scoped(public_scopes), Role::Member),
        (
            "workspace",
            json!({ "dormant_at": "2026-01-01T00:00:00Z" }),
            scoped(public_scopes),
            Role::TemplateAdmin,
        ),
        (
            "mcp-server",
            json!({ "enabled": false }),
            scoped(&["organization:read", "mcp_server_config:read"]),
            Role::Auditor,
        ),
        ("provisioner-key", json!({}), Rights::of(Role::Auditor), Role::TemplateAdmin),
    ];
    for (of, extra, too_little, enough) in cases {
        let name = unique("unseen");
        let id = lab.coder.add_with(of, &name, "acme", |item| item.extra = extra);
        lab.coder.state().rights = too_little;
        lab.renew_token();
        create(lab, of, &name).refused("unavailable").says("does not let the token");
        adopt(lab, of, &name, &id).refused("unavailable");
        lab.coder.state().rights = Rights::of(enough);
        create(lab, of, &name).refused("exists");
        adopt(lab, of, &name, &id).ok();
        create(lab, of, &unique("free")).ok();
    }
}

#[test]
fn a_target_is_gone_only_if_the_token_can_see_into_each_organization_of_the_tenant() {
    let lab = &lab();
    for of in ["template", "provisioner-key"] {
        let (name, id) = (unique("moved"), lab.coder.add(of, &unique("elsewhere"), "coder"));
        lab.coder.state().rights =
            Rights { organization_roles: vec![("acme", Role::TemplateAdmin)], ..Rights::of(Role::Member) };
        adopt(lab, of, &name, &id).refused("unavailable").says("in organization \"coder\"");
        create(lab, of, &name).ok();
    }
}

#[test]
fn a_400_means_a_missing_user_only_before_2_31() {
    let lab = &lab();
    lab.coder.state().version = "v2.30.2";
    lab.team.create(&workspace("old", "nobody")).ok();
    lab.coder.state().version = "v2.31.0";
    lab.coder.state().fault = Some(Fault::UserLookup);
    lab.team.create(&workspace("new", "alice")).refused("unavailable");
}

#[test]
fn built_in_and_system_objects_cannot_be_adopted() {
    let lab = &lab();
    let with = |of, name: &'static str, extra: Value| {
        (of, name, lab.coder.add_with(of, name, "acme", |item| item.extra = extra))
    };
    let acme = lab.coder.find("organization", "acme").unwrap();
    let cases = [
        with("workspace", "prebuilt", json!({ "is_prebuild": true })),
        with("workspace", "operators", json!({ "owner_name": "coder-k8s-operator" })),
        with("workspace", "kwp-0123456789abcdef0123456789ab", json!({})),
        with("workspace", "ktt-0123456789abcdef0123456789ab", json!({})),
        with("group", "synced", json!({ "source": "oidc" })),
        with("workspace-proxy", "primary", json!({})),
        ("group", "Everyone", lab.coder.add_with("group", "Everyone", "acme", |item| item.id = acme)),
        ("provisioner-key", "psk", "00000000-0000-0000-0000-000000000003".into()),
    ];
    for (of, name, id) in cases {
        adopt(lab, of, name, &id).refused("identity").says("cannot be adopted");
        create(lab, of, name).refused("exists").never_says(ADOPT);
    }
    let (_, name, id) = with("workspace", "going", json!({ "latest_build": { "transition": "delete" } }));
    adopt(lab, "workspace", name, &id).refused("not-found");
    create(lab, "workspace", name).refused("exists");
}

#[test]
fn each_type_compares_names_as_coder_does() {
    let lab = &lab();
    for of in ["template", "workspace", "provisioner-key", "workspace-proxy"] {
        lab.coder.add(of, "Mixed-Case", "acme");
        create(lab, of, "mixed-case").refused("exists");
    }
    for of in ["group", "mcp-server"] {
        let id = lab.coder.add(of, "Mixed-Case", "acme");
        adopt(lab, of, "mixed-case", &id).refused("identity");
        create(lab, of, "mixed-case").ok();
    }
}

#[test]
fn a_name_stays_one_path_segment_and_an_answer_must_be_the_one_asked_for() {
    let lab = &lab();
    let before = lab.coder.state().calls.len();
    create(lab, "group", "a/../../x?y#z%2F").ok();
    assert!(
        lab.coder.state().calls[before..]
            .iter()
            .any(|call| call.path.ends_with("/groups/a%2F..%2F..%2Fx%3Fy%23z%252F"))
    );
    create(lab, "template", "examples").refused("unavailable");
    for name in ["..", "a\nb"] {
        create(lab, "group", name).refused("unavailable");
        create(lab, "template", name).refused("invalid-value");
    }
    let alices_id_as_a_name = lab.coder.find("user", "alice").unwrap().replace('-', "");
    lab.team.create(&workspace("hex", &alices_id_as_a_name)).refused("unavailable").says("as an ID");
    let id =
        lab.coder.add_with("template", "impostor", "acme", |item| item.extra = json!({ "id": NOBODYS_ID }));
    adopt(lab, "template", "impostor", &id).refused("unavailable").says("another object");
}

#[test]
fn the_token_never_goes_to_a_url_from_an_object() {
    let (lab, stranger) = (&lab(), crate::support::coder::Coder::start());
    lab.team
        .create(&declaring(lab, "workspace-proxy", "p").set("spec/bootstrap/coderURL", stranger.url.as_str()))
        .refused("tenant");
    assert!(stranger.state().calls.is_empty());
}
