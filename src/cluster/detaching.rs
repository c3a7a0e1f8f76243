//! The webhook's only writes to governed objects, which `autoDetach` needs, and the removal of cleanup records.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, DeleteParams, ObjectMeta, Patch, PatchParams};
use serde_json::{Value, json};

use super::{DEFAULT_NAME, Live, WriteOutcome};
use crate::model::{AUTO_DETACHED, Answer, Key, LINGER_FINALIZER, Object, Unavailable};

/// A busy controller can win this many races for the object before we give up.
const MAX_ATTEMPTS: usize = 10;

impl Live<'_> {
    /// Detaches the object unless somebody else already has, and adds our finalizer.
    pub async fn detach(&self, object: &Object) -> Answer<()> {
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
    }

    /// Removes our finalizer and annotation, and leaves the object detached.
    pub async fn stop_lingering(&self, object: &Object) -> Answer<()> {
        self.edit("remove the webhook's finalizer", object, |_, finalizers| {
            finalizers.retain(|it| it != LINGER_FINALIZER);
            json!({ AUTO_DETACHED: null })
        })
        .await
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
    /// the annotations. An object that has gone needs no edit.
    async fn edit(
        &self,
        doing: &str,
        object: &Object,
        change: impl Fn(&ObjectMeta, &mut Vec<String>) -> Value,
    ) -> Answer<()> {
        let Some(api) = self.api(&object.kind, Some(&object.namespace)).await? else { return Ok(()) };
        let parameters = PatchParams { field_manager: Some(DEFAULT_NAME.into()), ..PatchParams::default() };
        for _ in 0..MAX_ATTEMPTS {
            let stored = self.call(doing, api.get_opt(&object.name)).await?.map(|it| it.metadata);
            let Some(metadata) = stored.filter(|it| it.uid.as_ref() == Some(&object.uid)) else {
                return Ok(());
            };
            let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
            let annotations = change(&metadata, &mut finalizers);
            let patch = Patch::Merge(json!({
                "metadata": { "resourceVersion": metadata.resource_version, "finalizers": finalizers, "annotations": annotations },
            }));
            if self.write(doing, api.patch(&object.name, &parameters, &patch)).await? == WriteOutcome::Written
            {
                return Ok(());
            }
        }
        Err(Unavailable::Failed(format!("could not {doing}: other writes keep changing it")))
    }
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}
