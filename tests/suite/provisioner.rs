//! A retained key, under a controller that behaves like coder-k8s's: it adds its finalizer back at once, deletes
//! by name, and reads no annotation.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::controller::{Action, Controller};
use kube::{Client, ResourceExt};
use tokio_util::task::AbortOnDropHandle;

use crate::prelude::*;
use crate::support::RUNTIME;
use crate::support::coder::OPERATOR_TOKEN;

struct Provisioners {
    client: Client,
    kind: ApiResource,
    keys: String,
    reconciles: Arc<AtomicUsize>,
}

async fn reconcile(object: Arc<DynamicObject>, context: Arc<Provisioners>) -> kube::Result<Action> {
    context.reconciles.fetch_add(1, SeqCst);
    let api = kube::Api::<DynamicObject>::namespaced_with(
        context.client.clone(),
        &object.namespace().unwrap(),
        &context.kind,
    );
    let (name, parameters) = (object.name_any(), PatchParams::default());
    let finalizers = |list: &[&str]| {
        Patch::Merge(
            json!({ "metadata": { "finalizers": list, "resourceVersion": object.resource_version() } }),
        )
    };
    let coder = |method, url: String| {
        reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .request(method, url)
            .header("Coder-Session-Token", OPERATOR_TOKEN)
    };
    match (
        object.metadata.deletion_timestamp.is_some(),
        object.finalizers().iter().any(|it| it == KEY_CLEANUP),
    ) {
        (true, true) => {
            let recorded = object.data.text("status/provisionerKeyName");
            coder(reqwest::Method::DELETE, format!("{}/{recorded}", context.keys)).send().await.unwrap();
            api.patch(&name, &parameters, &finalizers(&[])).await?;
        }
        (false, false) => _ = api.patch(&name, &parameters, &finalizers(&[KEY_CLEANUP])).await?,
        (false, true) if object.data["status"].is_null() => {
            let request = coder(reqwest::Method::POST, context.keys.clone()).json(&json!({ "name": name }));
            let key: Value = request.send().await.unwrap().json().await.unwrap();
            if key["id"].is_string() {
                let status =
                    json!({ "status": { "provisionerKeyID": key["id"], "provisionerKeyName": name } });
                api.patch_status(&name, &parameters, &Patch::Merge(status)).await?;
            }
        }
        _ => {}
    }
    Ok(Action::await_change())
}

fn start_controller(world: &World) -> (AbortOnDropHandle<()>, Arc<AtomicUsize>) {
    let (file, reconciles) =
        (Kubeconfig::read_from(world.plane.kubeconfig_of(CONTROLLER)).unwrap(), Arc::default());
    let (keys, counter) =
        (format!("{}/api/v2/organizations/acme/provisionerkeys", world.coder.url), Arc::clone(&reconciles));
    let task = RUNTIME.spawn(async move {
        let client = Client::try_from(
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap(),
        )
        .unwrap();
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("coder.com", "v1alpha1", "CoderProvisioner"));
        let controller = Controller::new_with(
            kube::Api::all_with(client.clone(), &kind),
            Default::default(),
            kind.clone(),
        );
        let context = Arc::new(Provisioners { client, kind, keys, reconciles: counter });
        controller
            .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(2)), context)
            .for_each(async |_| ())
            .await;
    });
    (AbortOnDropHandle::new(task), reconciles)
}

/// Gives the key's ID.
fn provisioned(team: &Api, manifest: &Value) -> String {
    team.apply(manifest).ok();
    let id = || {
        team.get("CoderProvisioner", manifest.text("metadata/name"))
            .text("status/provisionerKeyID")
            .to_owned()
    };
    eventually("the key is made", || !id().is_empty());
    id()
}

fn a_retained_key_survives(world: &World, reconciles: &AtomicUsize) {
    let (team, name) = (world.namespace("team-a", &[(DELETION, "retain")]), unique("key"));
    let manifest = provisioner(&name);
    let id = provisioned(&team, &manifest);

    team.kubectl(&format!("delete coderprovisioner {name}")).refused("would-delete").says(DETACH);
    team.call(reqwest::Method::DELETE, &team.path("CoderProvisioner"), None).refused("would-delete");
    team.kubectl_with("replace --force", &manifest).refused("would-delete");
    team.kubectl_with("apply --force", manifest.clone().set("spec/key/name", "other"))
        .refused("would-delete");
    // The schema refuses this with 422, and on that `apply --force` does try to delete.
    team.kubectl_with("apply --force --validate=false", manifest.clone().set("spec/organizationName", 7))
        .refused("would-delete");
    world.admin.kubectl(&format!("delete namespace {}", team.namespace)).refused("would-delete").says(&name);
    world.admin.kubectl("delete crd coderprovisioners.coder.com").refused("would-delete");
    team.patch("CoderProvisioner", &name, json!({ "metadata": { "finalizers": null } })).ok();
    eventually("the finalizer is back", || {
        team.get("CoderProvisioner", &name).text("metadata/finalizers/0") == KEY_CLEANUP
    });
    team.delete("CoderProvisioner", &name).refused("would-delete");
    world.cli("doctor").exits(1).says("FAIL  uninstall").says(&name);

    team.kubectl(&format!("annotate coderprovisioner {name} {DETACH}=true")).ok();
    let (detached, before) = (team.get("CoderProvisioner", &name), reconciles.load(SeqCst));
    let refusals = || {
        world.replicas.lock()[0]
            .logged("decision")
            .iter()
            .filter(|it| it["codes"] == "detached" && it["name"] == *name)
            .count()
    };
    eventually("the controller has tried twice", || refusals() >= 2);
    assert_eq!(
        team.get("CoderProvisioner", &name),
        detached,
        "a write got through, which would wake the controller again"
    );
    assert!(reconciles.load(SeqCst) - before < 10, "the controller loops");

    let doomed = provisioned(&team, &provisioner(&unique("doomed")).with(DELETION, "delete"));
    world
        .admin
        .kubectl(&format!("delete namespace {}", team.namespace))
        .ok()
        .says("Warning: this may delete 1 Coder object");
    assert!(world.coder.has(&id) && !world.coder.has(&doomed));
    world.await_condition(("provisioner-key", &id), "Bound", "False");
}

#[test]
fn a_retained_key_survives_every_delete_in_both_modes() {
    let world = &World::start(json!({}), 1);
    let (_controller, reconciles) = start_controller(world);
    a_retained_key_survives(world, &reconciles);

    world.upgrade(json!({ "config": { "mode": "warn" } }));
    world.roll();
    world.admin.dry_run(&template("a").with(DELETION, "Retain")).ok().says("[invalid-value]");
    a_retained_key_survives(world, &reconciles);

    // The Namespace's own check fails open, and then each object's is what keeps the key.
    let (team, name) = (world.namespace("team-a", &[(DELETION, "retain")]), unique("key"));
    let id = provisioned(&team, &provisioner(&name));
    world.stop_replicas();
    world.admin.delete("Namespace", &team.namespace).ok();
    world.add_replicas(1);
    eventually("the namespace's deletion is refused", || {
        world.admin.get("Namespace", &team.namespace)["status"].to_string().contains("[would-delete]")
    });
    team.annotate("CoderProvisioner", &name, DETACH, "true").ok();
    world.admin.kubectl("delete crd coderprovisioners.coder.com").ok();
    assert!(world.coder.has(&id));
}
