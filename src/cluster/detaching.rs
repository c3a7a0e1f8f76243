//! The webhook's only writes to governed objects, which `autoDetach` needs, and the removal of cleanup records.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, DeleteParams, ObjectMeta, Patch};
use serde_json::{Value, json};

use super::{Live, WriteOutcome, patch_parameters};
use crate::model::{AUTO_DETACHED, Answer, Key, LINGER_FINALIZER, Object, Unavailable, fingerprint};
use crate::policy::ClusterFacts;

/// A busy controller can win this many races for the object before we give up.
const MAX_ATTEMPTS: usize = 10;

/// Changes on a deleted object each time that a replica is about to remove its cleanup record. That tells the other
/// replicas, which find no record, that there was one a moment ago.
const RECORD_MARK: &str = "lifecycle.coder.com/record-removed";

/// A fingerprint of the annotation [`RECORD_MARK`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RecordMark(u64);

impl Live<'_> {
    /// Detaches the object unless somebody else already has, and adds our finalizer. Returns whether it is stored.
    pub async fn detach(&self, object: &Object) -> Answer<bool> {
        self.edit("detach the object", object, |metadata, finalizers| {
            let own = finalizers.extract_if(.., |it| Some(&*it) == object.kind.finalizer.as_ref()).last();
            finalizers.retain(|it| it != LINGER_FINALIZER);
            finalizers.push(LINGER_FINALIZER.to_owned());
            match annotation(metadata, Key::Detach.as_str()) {
                Some("true") => json!({}),
                _ => json!({ Key::Detach.as_str(): "true", AUTO_DETACHED: own.unwrap_or_default() }),
            }
        })
        .await
    }

    /// Undoes [`Self::detach`], unless the object's deletion has begun in the meantime.
    pub async fn undo_detach(&self, object: &Object) -> Answer<()> {
        self.edit("undo the detach", object, |metadata, finalizers| {
            if metadata.deletion_timestamp.is_some() {
                return json!({});
            }
            finalizers.retain(|it| it != LINGER_FINALIZER);
            let Some(removed) = annotation(metadata, AUTO_DETACHED) else { return json!({}) };
            finalizers.extend(
                object.kind.finalizer.clone().filter(|own| own == removed && !finalizers.contains(own)),
            );
            json!({ Key::Detach.as_str(): null, AUTO_DETACHED: null })
        })
        .await
        .map(drop)
    }

    /// Removes our finalizer and annotation, and leaves the object detached.
    pub async fn stop_lingering(&self, object: &Object) -> Answer<()> {
        self.edit("remove the webhook's finalizer", object, |_, finalizers| {
            finalizers.retain(|it| it != LINGER_FINALIZER);
            json!({ AUTO_DETACHED: null })
        })
        .await
        .map(drop)
    }

    /// Makes sure that a deleted object has no cleanup record. While the result stays the same, none has come back.
    pub async fn clear_cleanup_record(
        &self,
        operator_namespace: Option<&str>,
        object: &Object,
    ) -> Answer<RecordMark> {
        let Some((namespace, name)) = operator_namespace.zip(object.cleanup_record()) else {
            return Ok(RecordMark::default());
        };
        if self.has_config_map(namespace, &name).await? {
            self.edit("mark the object", object, |_, _| json!({ RECORD_MARK: Timestamp::now() })).await?;
            self.remove_cleanup_record(operator_namespace, object).await?;
        }
        let Some(api) = self.api(&object.kind, Some(&object.namespace)).await? else {
            return Ok(RecordMark::default());
        };
        let stored = self.call("read the object", api.get_opt(&object.name)).await?;
        Ok(RecordMark(fingerprint(stored.as_ref().and_then(|it| annotation(&it.metadata, RECORD_MARK)))))
    }

    /// Returns whether there was a record.
    pub async fn remove_cleanup_record(
        &self,
        operator_namespace: Option<&str>,
        object: &Object,
    ) -> Answer<bool> {
        let Some((namespace, name)) = operator_namespace.zip(object.cleanup_record()) else {
            return Ok(false);
        };
        let records = Api::<ConfigMap>::namespaced(self.cluster.client.clone(), namespace);
        let outcome =
            self.write("delete the cleanup record", records.delete(&name, &DeleteParams::default())).await?;
        Ok(outcome == WriteOutcome::Written)
    }

    /// Reads the object and patches that version of it. `change` edits the finalizers, and returns a merge patch of
    /// the annotations. Returns `false` if the object has gone.
    async fn edit(
        &self,
        doing: &str,
        object: &Object,
        change: impl Fn(&ObjectMeta, &mut Vec<String>) -> Value,
    ) -> Answer<bool> {
        let Some(api) = self.api(&object.kind, Some(&object.namespace)).await? else { return Ok(false) };
        let parameters = patch_parameters();
        for _ in 0..MAX_ATTEMPTS {
            let stored = self.call(doing, api.get_opt(&object.name)).await?.map(|it| it.metadata);
            let Some(metadata) = stored.filter(|it| it.uid.as_ref() == Some(&object.uid)) else {
                return Ok(false);
            };
            let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
            let annotations = change(&metadata, &mut finalizers);
            let patch = Patch::Merge(json!({
                "metadata": { "resourceVersion": metadata.resource_version, "finalizers": finalizers, "annotations": annotations },
            }));
            if self.write(doing, api.patch(&object.name, &parameters, &patch)).await? == WriteOutcome::Written
            {
                return Ok(true);
            }
        }
        Err(Unavailable::Failed(format!("could not {doing}: other writes keep changing it")))
    }
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}
