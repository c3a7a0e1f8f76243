//! Latency through a real API server.

use base64::Engine;
use serde_json::{Value, json};

use crate::rivals::{Server, certificate_folder};
use crate::support::objects::{ADOPT, DELETION, Manifest, provisioner, template};
use crate::support::pki::Authority;
use crate::support::stand_ins::{add_control_plane, crd};
use crate::support::world::{NAME, World};
use crate::support::{eventually, unique};
use crate::{Samples, table};

const WARM_UP: usize = 200;

/// Copies the chart's registrations for one namespace and one port, or with the chart's name changes them.
fn register(world: &World, name: &str, namespace: &str, change: impl Fn(Value) -> Value) {
    for (kind, hook) in
        [("MutatingWebhookConfiguration", "mutate"), ("ValidatingWebhookConfiguration", "validate")]
    {
        let mut registration = world.admin.get(kind, NAME).set("metadata", json!({ "name": name }));
        for entry in registration["webhooks"].as_array_mut().unwrap() {
            let selector = json!({ "key": "kubernetes.io/metadata.name", "operator": "In", "values": [namespace, name] });
            *entry = change(
                entry
                    .take()
                    .set("namespaceSelector", json!({ "matchExpressions": [selector] }))
                    .set("clientConfig/service/path", format!("/{hook}")),
            );
        }
        world.admin.apply(registration).ok();
    }
}

/// Sends the API server straight to the replica, so that no figure includes the test proxy.
pub fn bypass_proxy(world: &World) {
    let port = world.replicas.lock()[0].address.port();
    world.upgrade(json!({ "service": { "port": port } }));
    world.wait_until_enforced();
}

pub fn creates() {
    let world = &World::start(json!({ "config": null }), 1);
    world.admin.create(&crd("CoderControlPlane")).ok();
    world.admin.kubectl("wait --for=condition=Established crd --all").ok();
    world.coder.state().rate_limit = None;
    bypass_proxy(world);
    let authority = Authority::new();
    let bundle = base64::engine::general_purpose::STANDARD.encode(authority.pem());
    let folders = [(); 2].map(|()| certificate_folder(&authority));
    let token = world.admin.kubectl(&format!("create token {NAME}")).ok().out.trim().to_owned();
    let ca = std::fs::read_to_string(world.plane.folder.join("ca.crt")).unwrap();
    let cluster = json!({ "server": format!("https://{}", world.plane.address()), "token": token, "ca": ca });
    folders[1].write("cluster.json", json!({ "cluster": cluster }).to_string());
    let mut lanes = [
        ("no webhook", "-/- -/-"),
        ("echo", "-/- -/-"),
        ("OPA, which ignores the Namespace", "delete/default manage/default"),
        ("OPA, which reads the Namespace", "retain/namespace manage/default"),
        (NAME, "retain/namespace manage/default"),
    ]
    .map(|(name, stamps)| {
        // The replica would keep trying to raise an object that its lane leaves below the Namespace's default.
        let default = if stamps.starts_with("retain") { "retain" } else { "delete" };
        (name, world.namespace("bench", &[(DELETION, default)]).by_admin(), Samples::default(), stamps)
    });
    let _rivals =
        [(Server::Echo, 1, 0), (Server::Opa, 2, 0), (Server::Opa, 3, 1)].map(|(server, lane, folder)| {
            let running = server.start(&folders[folder], None);
            register(world, &unique("rival"), &lanes[lane].1.namespace, |entry| {
                let path = server.path(&entry.text("clientConfig/service/path")[1..]);
                entry
                    .set("clientConfig/service/port", running.port)
                    .set("clientConfig/service/path", path)
                    .set("clientConfig/caBundle", bundle.as_str())
            });
            running
        });
    add_control_plane(&lanes[4].1, &world.coder);
    register(world, NAME, &lanes[4].1.namespace, |entry| entry);
    eventually("the registrations count", || {
        lanes[0].1.dry_run(&provisioner("a").with(DELETION, "x")).is_ok()
    });

    let mut reads = Samples::default();
    // One create for each in turn, so that all meet the same API server.
    for round in 0..WARM_UP + 1500 {
        assert!(!reads.time(|| world.admin.get("Namespace", NAME)).is_null());
        for (name, team, samples, stamps) in &mut lanes {
            let object = provisioner(&format!("object-{round}"));
            let created = samples.time(|| team.create(&object));
            assert_eq!(created.ok().json().stamps(), *stamps, "{name}");
        }
    }
    table("Create through both hooks of | p50 | p99");
    for (name, _, samples, _) in &mut lanes {
        samples.0.drain(..WARM_UP);
        println!("| {name} | {} |", samples.cells());
    }
    println!("| for scale, one GET of a Namespace | {} |", reads.cells());
}

pub fn adoptions() {
    let world = &World::start(json!({}), 1);
    bypass_proxy(world);
    world.coder.state().rate_limit = None;
    let (team, mut plain, mut adopting) =
        (world.namespace("team-a", &[]), Samples::default(), Samples::default());
    for _ in 0..400 {
        let (new, name) = (template(&unique("new")), unique("existing"));
        let existing = template(&name).with(ADOPT, &world.coder.add("template", &name, "acme"));
        plain.time(|| team.create(&new)).ok();
        adopting.time(|| team.create(&existing)).ok();
    }
    table("Create with tenants, and the Coder double on loopback | p50 | p99");
    println!("| a new name | {} |\n| an adoption | {} |", plain.cells(), adopting.cells());
}
