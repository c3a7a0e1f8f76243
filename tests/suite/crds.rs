//! CRDs with several versions, with none served, and with cluster scope.

use std::sync::LazyLock;

use crate::prelude::*;
use crate::support::hook::Hook;

const CRD: &str = "CustomResourceDefinition";

/// An installation with unusual kinds, each of which one test has to itself. It does not stamp lax defaults.
pub static ODD_WORLD: LazyLock<World> = LazyLock::new(|| {
    let template = |kind: &str| json!({ "kind": kind, "type": "template", "name": "/spec/name", "organization": "/spec/organization", "id": "/status/id", "finalizer": CLEANUP });
    let kinds = json!({
        "pinneds.example.com": template("Pinned").set("version", "v1"),
        "unpinneds.example.com": template("Unpinned"),
        "graduates.example.com": template("Graduate").set("version", "v1alpha1"),
        "globals.example.com": template("Global"),
        "fleets.example.com": { "kind": "Fleet", "finalizer": CLEANUP },
    });
    operator_world(json!({ "config": { "stampDefaults": false, "kinds": kinds } }), 1)
});

/// In `v2`, `spec.name` is called `spec.title`, and `status.id` is called `status.uuid`.
fn convert(request: &Value) -> Value {
    let converted = request["objects"].as_array().unwrap().iter().map(|object| {
        let mut object = object.clone().set("apiVersion", request.text("desiredAPIVersion"));
        for (part, v1, v2) in [("spec", "name", "title"), ("status", "id", "uuid")] {
            let (from, to) = if object.text("apiVersion").ends_with("v2") { (v1, v2) } else { (v2, v1) };
            if let Some(value) = object.get_mut(part).and_then(|it| it.as_object_mut()?.remove(from)) {
                object[part][to] = value;
            }
        }
        object
    });
    json!({ "result": { "status": "Success" }, "convertedObjects": converted.collect::<Vec<_>>() })
}

fn install_with_two_versions(kind: &str) -> Hook {
    let (hook, mut crd) = (Hook::start(convert), crd(kind));
    let v2 = crd["spec"]["versions"][0].clone().set("name", "v2").set("storage", false);
    crd["spec"]["versions"].as_array_mut().unwrap().push(v2);
    let webhook = json!({ "clientConfig": hook.client_config, "conversionReviewVersions": ["v1"] });
    ODD_WORLD
        .admin
        .create(&crd.set("spec/conversion", json!({ "strategy": "Webhook", "webhook": webhook })))
        .ok();
    hook
}

fn in_v2(team: &Api, method: reqwest::Method, kind: &str, suffix: &str, body: Option<&Value>) -> Run {
    team.call(method, &(team.path(kind).replace("/v1/", "/v2/") + suffix), body)
}

#[test]
fn a_second_version_gets_the_same_verdict_or_is_unsupported() {
    use reqwest::Method;
    let (world, (taken, _)) = (&*ODD_WORLD, existing_template(&ODD_WORLD));
    let (team, theirs) = (world.namespace("team-a", &[]), world.coder.add("template", "theirs", "globex"));
    for (kind, name_code, id_code) in
        [("Pinned", "exists", "not-found"), ("Unpinned", "unsupported", "unsupported")]
    {
        let (_converter, name) = (install_with_two_versions(kind), unique("mine"));
        let v1 = object(kind, "mine", json!({ "name": name, "organization": "acme" }))
            .set("metadata/finalizers", json!([CLEANUP]));
        eventually("the kind is served", || team.create(&v1.clone().with(DELETION, "retain")).is_ok());
        let v2 = |title: &str| {
            object(kind, "second", json!({ "title": title, "organization": "acme" }))
                .set("apiVersion", "example.com/v2")
        };
        in_v2(&team, Method::POST, kind, "", Some(&v2(&taken))).refused(name_code);
        in_v2(&team, Method::PATCH, kind, "/mine/status", Some(&json!({ "status": { "uuid": theirs } })))
            .says(&format!("[{id_code}]"))
            .exits(403);
        assert!(world.ownership("template", &theirs).is_null());
        team.annotate(kind, "mine", DELETION, "delete").ok();
        eventually("its DELETE is reviewed", || {
            in_v2(&team, Method::DELETE, kind, "/mine?dryRun=All", None).err.contains(&name)
        });
        team.annotate(kind, "mine", DELETION, "retain").ok();
        if kind == "Pinned" {
            in_v2(&team, Method::POST, kind, "", Some(&v2(&unique("free")))).ok();
        }
        // Nothing may be left that needs the converter, or garbage collection would stall.
        team.annotate(kind, "mine", DETACH, "true").ok();
        world.admin.kubectl(&format!("delete crd {}.example.com", plural(kind))).ok();
    }
}

#[test]
fn a_kind_stays_guarded_when_its_crd_no_longer_has_the_configured_version() {
    let (world, (taken, _)) = (&*ODD_WORLD, existing_template(&ODD_WORLD));
    let team = world.namespace("team-a", &[]);
    world.admin.create(&crd("Graduate")).ok();
    let graduate = |name: &str| object("Graduate", "a", json!({ "name": name, "organization": "acme" }));
    eventually("a taken name is refused", || team.dry_run(&graduate(&taken)).codes() == ["exists"]);
    team.create(
        &graduate(&unique("free")).with(DELETION, "retain").set("metadata/finalizers", json!([CLEANUP])),
    )
    .ok();
    team.patch("Graduate", "a", json!({}).set("spec/name", unique("other"))).refused("would-delete");
    team.annotate("Graduate", "a", DELETION, "delete").ok();
    eventually("a routine delete is reviewed too", || {
        team.kubectl("delete graduate a --dry-run=server").err.contains("this deletes")
    });
    world.cli("doctor").exits(1).says("does not serve");
}

#[test]
fn a_crd_that_serves_no_version_is_not_taken_for_empty() {
    let (world, name) = (&*ODD_WORLD, unique("server"));
    let site = &mut Site::new(world, Generation::Today, &[(DELETION, "retain")]);
    let id = site.run(&mcp_server(&name)).text("status/configID").to_owned();
    let bound = world.await_condition(("mcp-server", &id), "Bound", "True");
    let serve = |served: bool| {
        let versions = [crd("CoderMCPServer")["spec"]["versions"][0].clone().set("served", served)];
        world.admin.patch(CRD, "codermcpservers.coder.com", json!({ "spec": { "versions": versions } })).ok();
        eventually("the API server follows", || {
            site.team.kubectl(&format!("get --raw {}", site.team.path("CoderMCPServer"))).is_ok() == served
        });
    };
    serve(false);
    // The reconciler has been through another ownership since, so it has had its chance to release this one.
    let (other, other_id) = existing_template(world);
    site.team.create(&adopter("other", &other, &other_id)).ok();
    world.await_condition(("template", &other_id), "Bound", "True");
    let (ownership, deleted) =
        (world.ownership("mcp-server", &id), world.admin.delete(CRD, "codermcpservers.coder.com"));
    serve(true);
    deleted.refused("unavailable").says("serve that version first");
    assert_eq!(ownership, bound);
    site.operator.settle();
    assert!(world.coder.has(&id));
}

#[test]
fn a_cluster_scoped_kind_works_without_a_type_and_is_unsupported_with_one() {
    use reqwest::Method;
    let (world, admin) = (&*ODD_WORLD, &ODD_WORLD.admin);
    let team = world.namespace("team-a", &[]);
    let create = |object: &Value| {
        admin.call(
            Method::POST,
            &format!("/apis/example.com/v1/{}", plural(object.text("kind"))),
            Some(object),
        )
    };
    for kind in ["Fleet", "Global"] {
        admin.create(&crd(kind).set("spec/scope", "Cluster")).ok();
    }
    let fleet = object("Fleet", "fleet", json!({}))
        .with(DELETION, "retain")
        .set("metadata/finalizers", json!([CLEANUP]));
    eventually("the kind is served", || create(&fleet).is_ok());
    let owner = admin.kubectl("get fleet fleet -o json").json();
    let dependent = team.create(&template(&unique("dependent")).owned_by(&[&owner]));
    assert_eq!(dependent.ok().json().stamps(), "retain/owner -/default");
    // Other tests make a kind unreadable for a moment, and `audit` fails then.
    eventually("it is audited", || {
        let audit = world.cli(&format!("audit -n {}", team.namespace));
        audit.is_ok() && (audit.out + &audit.err).contains("1 governed object")
    });
    world.cli("explain fleet/fleet").ok().says("the webhook detaches").never_says("in namespace");
    admin.kubectl("delete crd fleets.example.com --dry-run=server").refused("would-delete");
    admin.delete("Namespace", &team.namespace).ok();
    let global = object("Global", "global", json!({ "name": "global", "organization": "acme" }));
    eventually("the kind is served", || create(&global).status != 404);
    create(&global).refused("unsupported").says("cluster-scoped");
}
