//! Takes the steps that `policy::steps` asks for. These are the webhook's only writes to governed objects and Secrets.

use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Api, DeleteParams, GetParams, Patch};
use kube::core::Request;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::live::is_missing_object;
use super::{Live, Stored, WriteOutcome};
use crate::config::Config;
use crate::model::{Answer, Code, Object, Unavailable};
use crate::policy::Facts;
use crate::policy::steps::{self, Occasion, Step};

/// A busy controller can win about this many races for the object before we give up.
pub const MAX_STEPS: usize = 16;

impl Live<'_> {
    /// Takes steps and waits until none is left.
    pub async fn take_all_steps(&self, facts: Facts<'_>, object: &Object, occasion: Occasion) -> Answer<()> {
        while let Some(wait) = self.take_steps(facts, object, occasion).await? {
            // The API server may drop a denial and ask again, so even a wait that cannot end in time is served.
            let slow = |_| {
                Unavailable::Failed(
                    "its controller needs up to half a minute more to finish and to stop".into(),
                )
            };
            timeout_at(self.deadline, sleep(wait)).await.map_err(slow)?;
            self.forget();
        }
        Ok(())
    }

    /// Sends the detach of an object as a dry run.
    pub async fn try_detach(&self, object: &Object) -> Answer<()> {
        let Some(api) = self.api(&object.kind, Some(&object.namespace)).await? else { return Ok(()) };
        let Some(stored) = self.get("read the object", &api, &object.name).await? else { return Ok(()) };
        let patch = Step::Detach { lingers: true }.patch(object, &stored.value(), Timestamp::now());
        let (doing, parameters) = (format!("detach {object}"), self.cluster.patch.clone().dry_run());
        self.write(&doing, api.patch(&object.name, &parameters, &Patch::Merge(patch))).await.map(drop)
    }

    /// Takes the steps that are due, each from what is stored by then. Returns how long to wait for the next, if any.
    pub async fn take_steps(
        &self,
        facts: Facts<'_>,
        object: &Object,
        occasion: Occasion,
    ) -> Answer<Option<Duration>> {
        // A time is chosen before the write that stores it, but the controller learns of that write only when it lands.
        let mut last_write = Duration::ZERO;
        let mut raised_version = None;
        for _ in 0..MAX_STEPS {
            let stored = self.read_object(object).await?;
            let Some((stored, json, now)) = stored.filter(|(stored, ..)| stored.uid == object.uid) else {
                return Ok(None);
            };
            let step =
                steps::next_step(Facts { now: now - last_write, ..facts }, &stored, &json, occasion).await?;
            let (began, take) = (Instant::now(), async |step| self.take(step, &stored, &json, now).await);
            match step {
                Step::Done => return Ok(None),
                Step::Wait(wait) => return Ok(Some(wait)),
                Step::RemoveRecord { restarts_grace } => {
                    if !restarts_grace || take(step).await? == WriteOutcome::Written {
                        self.remove_cleanup_record(facts.config, &stored).await?;
                    }
                }
                Step::Raise(_) => {
                    let version = &json["metadata"]["resourceVersion"];
                    if raised_version.replace(version.clone()).as_ref() == Some(version) {
                        let why = "the mutating webhook has not raised its deletion policy; `coder-lifecycle doctor` shows whether that is called";
                        return Err(Unavailable::Failed(why.into()));
                    }
                    take(step).await?;
                }
                Step::Undo => match take(step).await {
                    Err(cause) if is_final(&cause) => {
                        tracing::warn!(namespace = stored.namespace, name = stored.name, %cause, "the object stays detached");
                        take(Step::Unmark).await?;
                    }
                    outcome => _ = outcome?,
                },
                step => _ = take(step).await?,
            }
            last_write = began.elapsed();
        }
        Err(Unavailable::Failed(
            "other writes keep changing the object, its Secret or its cleanup record".into(),
        ))
    }

    /// Makes a step's one write, if what it was decided from has not changed. `stored` is the JSON of `object`.
    pub async fn take(
        &self,
        step: Step,
        object: &Object,
        stored: &Value,
        now: Timestamp,
    ) -> Answer<WriteOutcome> {
        let Some(api) = self.api(&object.kind, Some(&object.namespace)).await? else {
            return Ok(WriteOutcome::Conflict);
        };
        let mut parameters = self.cluster.patch.clone();
        let doing = match step {
            Step::Blocked(why) => return Err(Unavailable::Failed(why)),
            Step::Store(ownership) => return self.put_ownership(&ownership).await,
            Step::Remove(ownership) => return self.remove_ownership(&ownership).await,
            Step::SetOwners(secret, owners) => {
                let patch = Patch::Merge(
                    json!({ "metadata": { "resourceVersion": secret.version, "ownerReferences": owners } }),
                );
                let secrets = self.cluster.api_of::<Secret>(Some(&secret.namespace));
                let write = secrets.patch(&secret.name, &self.cluster.patch, &patch);
                return self
                    .write_object("set the owners of its Secret", (&secrets, &secret.name), write)
                    .await;
            }
            Step::WriteStatus(status) => {
                let version = &stored["metadata"]["resourceVersion"];
                let patch =
                    Patch::Merge(json!({ "metadata": { "resourceVersion": version }, "status": status }));
                let write = api.patch_status(&object.name, &self.cluster.patch, &patch);
                return self.write_object("write its status", (&api, &object.name), write).await;
            }
            Step::Raise(source) => {
                parameters.field_manager = Some(source.raising_manager());
                "raise its deletion policy"
            }
            Step::Lift => "release it",
            Step::Mark(_) => "mark it",
            Step::Undo => "undo the detach",
            Step::Unmark => "remove the webhook's finalizer",
            _ => "detach the object",
        };
        let patch = Patch::Merge(step.patch(object, stored, now));
        self.write_object(doing, (&api, &object.name), api.patch(&object.name, &parameters, &patch)).await
    }

    /// The stored object that has this one's name, its JSON, and the API server's time.
    pub async fn read_object(&self, like: &Object) -> Answer<Option<(Object, Value, Timestamp)>> {
        let Some(api) = self.api(&like.kind, Some(&like.namespace)).await? else { return Ok(None) };
        let known = self.recall(&api, &like.name).zip(*self.clock.lock());
        let (stored, (time, at)) = match known {
            Some(known) => known,
            None => {
                let (stored, time) = self.call("read the object", read(self, &api, &like.name)).await?;
                self.remember(&api, &like.name, &stored);
                (stored, *self.clock.lock().insert((time, Instant::now())))
            }
        };
        stored
            .map(|stored| Ok((stored.raw()?.reduce(&like.kind, ""), stored.value(), time + at.elapsed())))
            .transpose()
    }

    pub async fn remove_cleanup_record(&self, config: &Config, object: &Object) -> Answer<()> {
        let Some((namespace, name)) = config.operator_namespace.as_deref().zip(object.cleanup_record())
        else {
            return Ok(());
        };
        let records = Api::<ConfigMap>::namespaced(self.cluster.client.clone(), namespace);
        let parameters = DeleteParams::default();
        self.write("delete the cleanup record", records.delete(&name, &parameters)).await.map(drop)
    }
}

/// Whether an undo was refused because the object may not have its target any more.
fn is_final(cause: &Unavailable) -> bool {
    [Code::AlreadyOwned, Code::Exists, Code::Tenant].into_iter().any(|code| cause.finding(code).is_some())
}

/// Those who take steps compare each other's times, so each clock is held to the second that the API server gives in its reply.
async fn read(live: &Live<'_>, api: &Api<Stored>, name: &str) -> kube::Result<(Option<Stored>, Timestamp)> {
    let request = Request::new(api.resource_url()).get(name, &GetParams::default());
    let request = request.map_err(kube::Error::BuildRequest)?.map(Into::into);
    let (head, body) = live.cluster.client.send(request).await?.into_parts();
    let date = head
        .headers
        .get("date")
        .and_then(|header| DateTimeParser::new().parse_timestamp(header.as_bytes()).ok());
    let now = Timestamp::now();
    let now = date.map_or(now, |date| {
        date + now.duration_since(date).clamp(SignedDuration::ZERO, SignedDuration::from_secs(1))
    });
    let body = body.collect_bytes().await?;
    if head.status.is_success() {
        return Ok((Some(serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?), now));
    }
    let error = kube::Error::Api(serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?);
    if is_missing_object(&error) { Ok((None, now)) } else { Err(error) }
}
