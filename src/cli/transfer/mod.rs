//! `backup`, `restore` and `move`. They act with the caller's own rights, and the webhook checks each write as it
//! would anybody's. Each step first looks at what is there, so a command can be killed and run again.

pub mod backup;
mod cleanup_records;
mod dump;
mod input;
mod records;
mod rehearsal;
pub mod relocate;
pub mod restore;
mod resume;
mod secrets;

use std::time::Duration;

use anyhow::Context;
use dump::Dump;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::connect::Release;
use crate::cluster::{Cluster, Stored, WriteOutcome};
use crate::config::Config;
use crate::model::{Answer, Code, Finding, Object, STRICT_MANAGER, Unavailable};
use crate::policy::steps::Step;

/// Longer than the minute for which Coder's rate limit can last.
const RETRIES_WHILE_UNAVAILABLE: u32 = 25;
const RETRY_PAUSE: Duration = Duration::from_secs(3);

struct Transfer {
    cluster: Cluster,
    config: Config,
}

/// The finding with this code, if the error is a denial of the webhook's that has one.
fn finding(error: &anyhow::Error, code: Code) -> Option<&Finding> {
    error.downcast_ref::<Unavailable>()?.finding(code)
}

/// Calls again while the webhook cannot decide.
async fn retrying<T>(call: impl AsyncFn() -> Answer<T>) -> Answer<T> {
    let mut retries = 0..RETRIES_WHILE_UNAVAILABLE;
    loop {
        match call().await {
            Err(cause) if cause.finding(Code::Unavailable).is_some() && retries.next().is_some() => {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            answer => return answer,
        }
    }
}

impl Transfer {
    /// With a namespace, its LifecycleStatus stands in for a configuration that the caller may not read.
    async fn new(mut cluster: Cluster, release: &Release, namespace: Option<&str>) -> anyhow::Result<Self> {
        cluster.patch = PatchParams::apply(STRICT_MANAGER);
        let config = match namespace {
            Some(namespace) => release.config_for(&cluster, namespace).await?.0,
            None => release.config(&cluster).await?,
        };
        Ok(Self { cluster, config })
    }

    /// `doing` completes "could not ...".
    async fn call<T, F: Future<Output = kube::Result<T>>>(
        &self,
        doing: &str,
        call: impl Fn() -> F,
    ) -> Answer<T> {
        retrying(async || self.cluster.live().call(doing, call()).await).await
    }

    async fn take(&self, step: Step, stored: &Dump) -> Answer<WriteOutcome> {
        retrying(async || {
            self.cluster.live().take(step.clone(), &stored.object, &stored.json, Timestamp::now()).await
        })
        .await
    }

    async fn api(&self, object: &Object) -> anyhow::Result<Api<Stored>> {
        let api = self.cluster.live().api(&object.kind, Some(&object.namespace)).await?;
        api.with_context(|| format!("the CRD {} is not installed", object.kind.resource))
    }

    fn secrets(&self, namespace: &str) -> Api<Secret> {
        Api::namespaced(self.cluster.client.clone(), namespace)
    }

    async fn secret(&self, namespace: &str, name: &str) -> Answer<Option<Secret>> {
        let secrets = self.secrets(namespace);
        self.call("read a Secret", || secrets.get_opt(name)).await
    }

    /// Whatever is stored under this object's kind, namespace and name.
    async fn stored(&self, object: &Object) -> anyhow::Result<Option<Dump>> {
        let api = self.api(object).await?;
        let stored = self.call("read the object", || api.get_opt(&object.name)).await?;
        stored.map(|it| Dump::new(&object.kind, it.value(), "")).transpose()
    }

    async fn create(&self, dump: &Dump, manifest: &Value, dry_run: bool) -> anyhow::Result<Dump> {
        let (api, manifest) = (self.api(&dump.object).await?, serde_json::from_str(&manifest.to_string())?);
        let parameters = PostParams { dry_run, field_manager: Some(STRICT_MANAGER.into()) };
        let created = self.call("create the object", || api.create(&parameters, &manifest)).await?;
        Dump::new(&dump.object.kind, created.value(), "")
    }

    /// Applies a merge patch to the metadata of exactly this object, and not of a later one with its name.
    async fn patch(
        &self,
        doing: &str,
        object: &Object,
        mut metadata: Value,
        dry_run: bool,
    ) -> anyhow::Result<()> {
        metadata["uid"] = object.uid.as_str().into();
        let (api, patch) = (self.api(object).await?, Patch::Merge(json!({ "metadata": metadata })));
        let parameters = PatchParams { dry_run, ..self.cluster.patch.clone() };
        Ok(self.call(doing, || api.patch(&object.name, &parameters, &patch)).await.map(drop)?)
    }
}
