//! A controller for the example Template kind that honours the whole contract: see docs/controllers.md.
//!
//! It reads CODER_URL and CODER_SESSION_TOKEN.

mod coder;

use std::env::var;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use coder::{Coder, Created};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::{Api, Client, CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FINALIZER: &str = "example.com/cleanup";
const WEBHOOK: &str = "coder-lifecycle";

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Template",
    namespaced,
    status = "Status",
    schema = "disabled"
)]
struct Spec {
    name: Option<String>,
    organization: Option<String>,
    description: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    id: Option<String>,
    create_attempt_time: Option<String>,
}

struct Context {
    client: Client,
    coder: Coder,
}

#[tokio::main]
async fn main() -> Result<()> {
    let setting = |name| var(name).with_context(|| format!("set {name}"));
    let coder = Coder::new(&setting("CODER_URL")?, setting("CODER_SESSION_TOKEN")?)?;
    let context = Context { client: Client::try_default().await?, coder };
    let step = |template: Arc<Template>, context: Arc<Context>| async move {
        let Err(error) = reconcile(&template, &context).await else {
            return Ok(Action::requeue(Duration::from_secs(300)));
        };
        eprintln!("{}: {error:#}", template.name_any());
        Err(std::io::Error::other(error))
    };
    Controller::new(Api::all(context.client.clone()), Default::default())
        .run(step, |_, _, _| Action::requeue(Duration::from_secs(2)), Arc::new(context))
        .for_each(async |_| ())
        .await;
    Ok(())
}

async fn reconcile(template: &Template, context: &Context) -> Result<()> {
    // Policies come from the object alone. Absent means delete and manage.
    let annotation =
        |name: &str| template.annotations().get(&format!("coder.com/{name}")).map(String::as_str);
    let observes = annotation("reconcile-policy") == Some("observe");
    let keeps = observes || annotation("deletion-policy") == Some("retain");
    if annotation("detach") == Some("true") {
        return Ok(());
    }
    let status = template.status.clone().unwrap_or_default();
    let id = status.id.clone().or(annotation("adopt").map(str::to_lowercase));
    let is_ambiguous = id.is_none() && status.create_attempt_time.is_some();
    if is_ambiguous
        && let Some(id) = context.coder.find(template.organization(), &template.target_name()).await?
    {
        return context.set_status(template, json!({ "id": id }), None).await;
    }

    if template.metadata.deletion_timestamp.is_some() {
        if let Some(id) = id.filter(|_| !keeps)
            && context.coder.read(&id).await?.is_some()
        {
            context.ensure_may_write(template, &id).await?;
            context.coder.delete(&id).await?;
        }
        return context.set_finalizer(template, false).await;
    }
    if !observes && !template.finalizers().iter().any(|it| it == FINALIZER) {
        return context.set_finalizer(template, true).await;
    }
    match id {
        Some(id) => {
            let description = context.coder.read(&id).await?.context("the template is gone from Coder")?;
            let wanted = template.spec.description.as_ref().filter(|it| **it != description);
            if !observes && (wanted.is_some() || status.id.is_none()) {
                context.ensure_may_write(template, &id).await?;
                if let Some(wanted) = wanted {
                    context.coder.describe(&id, wanted).await?;
                }
            }
            if status.id.is_none() {
                context.set_status(template, json!({ "id": id }), template.resource_version()).await?;
            }
            Ok(())
        }
        None if observes => Ok(()),
        None => create(template, context, is_ambiguous).await,
    }
}

/// The attempt is written before Coder is asked and the ID after, so a crash in between leaves a trace.
async fn create(template: &Template, context: &Context, was_ambiguous: bool) -> Result<()> {
    let attempt = json!({ "createAttemptTime": Timestamp::now() });
    context.set_status(template, attempt, template.resource_version()).await?;
    match context.coder.create(template.organization(), &template.target_name()).await? {
        Created::As(id) => context.set_status(template, json!({ "id": id }), None).await,
        Created::Refused(why) => {
            // The name is somebody else's, unless an earlier attempt of ours has just landed.
            if !was_ambiguous {
                context.set_status(template, json!({ "createAttemptTime": null }), None).await?;
            }
            // Each status write wakes this controller again, so pace the retries here.
            tokio::time::sleep(Duration::from_secs(10)).await;
            bail!("Coder refused the create: {why}")
        }
    }
}

impl Template {
    fn target_name(&self) -> String {
        self.spec.name.clone().filter(|it| !it.is_empty()).unwrap_or_else(|| self.name_any())
    }

    fn organization(&self) -> &str {
        self.spec.organization.as_deref().filter(|it| !it.is_empty()).unwrap_or("default")
    }
}

impl Context {
    /// Anybody can write `adopt`, so only the ownership proves that the target is this object's.
    async fn ensure_may_write(&self, template: &Template, id: &str) -> Result<()> {
        if !template.annotations().contains_key("coder.com/adopt") {
            return Ok(());
        }
        self.ensure_enforced().await?;
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
            "lifecycle.coder.com",
            "v1alpha1",
            "CoderOwnership",
        ));
        let label = format!("lifecycle.coder.com/holder-uid={}", template.uid().unwrap_or_default());
        let api: Api<DynamicObject> = Api::all_with(self.client.clone(), &kind);
        let mut ownerships = api.list(&ListParams::default().labels(&label)).await?.into_iter();
        let ownership = ownerships.find(|ownership| ownership.data["spec"]["target"]["id"] == id);
        let ownership = ownership.with_context(|| format!("paused: this object does not own {id}"))?.data;
        let mut conditions = ownership["status"]["conditions"].as_array().into_iter().flatten();
        ensure!(
            conditions.any(|it| it["type"] == "Verified" && it["status"] == "True"),
            "paused: {id} is not verified"
        );
        Ok(())
    }

    async fn ensure_enforced(&self) -> Result<()> {
        let lease = Api::<Lease>::namespaced(self.client.clone(), WEBHOOK)
            .get(WEBHOOK)
            .await?
            .spec
            .unwrap_or_default();
        let age = lease.renew_time.map(|time| Timestamp::now().duration_since(time.0).as_secs());
        let is_fresh = age.zip(lease.lease_duration_seconds).is_some_and(|(age, lasts)| age < lasts.into());
        ensure!(is_fresh, "paused: the webhook's Lease is stale");
        Ok(())
    }

    /// With `seen`, the write fails if the object has changed since that version. The UID keeps it off a namesake.
    async fn set_status(&self, template: &Template, status: Value, seen: Option<String>) -> Result<()> {
        let mut patch = json!({ "metadata": { "uid": template.uid() }, "status": status });
        if let Some(version) = seen {
            patch["metadata"]["resourceVersion"] = version.into();
        }
        self.api(template)
            .patch_status(&template.name_any(), &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    async fn set_finalizer(&self, template: &Template, present: bool) -> Result<()> {
        let others = template.finalizers().iter().map(String::as_str).filter(|it| *it != FINALIZER);
        let finalizers: Vec<&str> = others.chain(present.then_some(FINALIZER)).collect();
        let patch = json!({ "metadata": { "resourceVersion": template.resource_version(), "finalizers": finalizers } });
        self.api(template).patch(&template.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    fn api(&self, template: &Template) -> Api<Template> {
        Api::namespaced(self.client.clone(), &template.namespace().unwrap_or_default())
    }
}
