//! Every check that comes before an object is handed to its controller. A dry run, a real run and `move` all make these.

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::Transfer;
use super::dump::{self, Dump};
use super::resume::Backup;
use crate::model::{Code, Key, Object, Quoted, REHEARSING, Secret};
use crate::policy::keeping::{self, Handover};
use crate::policy::{Access, ClusterFacts, Facts};

impl Transfer {
    /// Changes nothing. `held` is the object that is stored under the backup's name, if there is one.
    pub(super) async fn rehearse(&self, backup: &Backup, held: Option<&Dump>) -> anyhow::Result<()> {
        self.check_needs(backup, held).await?;
        let answer = self.ask_the_webhook(backup, held).await;
        match answer.as_ref().err().and_then(|error| super::finding(error, Code::NotFound)) {
            Some(finding) => bail!(
                "{finding}. The target has been replaced or deleted since the backup, so use a newer one. If there is none, \
                 delete any held object, and apply its manifest as `coder-lifecycle adopt --allow-loss REASON` prints it"
            ),
            None => answer,
        }
    }

    /// The checks that do not need the object's Namespace to exist.
    pub(super) async fn check_needs(&self, backup: &Backup, held: Option<&Dump>) -> anyhow::Result<()> {
        let (dump, object) = (&backup.dump, &backup.dump.object);
        if let Some(held) = held.map(|it| &it.object) {
            let has_another_id =
                held.recorded_id.as_ref().is_some_and(|id| Some(id) != object.recorded_id.as_ref());
            ensure!(!has_another_id, "the stored object records another ID than the backup does; delete it");
            ensure!(
                held.identity == object.identity && held.replaced_by == object.replaced_by,
                "its spec differs from the backup's in a field that would make the controller replace the target; delete it"
            );
            if let Some(uid) = held.control_plane_uid() {
                let now =
                    self.cluster.live().control_plane(&held.namespace, &held.identity.control_plane).await?;
                ensure!(
                    now.is_none_or(|it| it.uid == uid),
                    "its status has the UID of an earlier control plane, so the controller would replace the target; delete it"
                );
            }
        }
        self.check_rights(dump).await?;
        let (live, secret) = (self.cluster.live(), self.future_secret(backup).await?);
        let handover =
            Handover { last: dump, held: held.unwrap_or(dump), secret: secret.as_ref(), is_restore: true };
        match keeping::obstacle(Facts::without_coder(&self.config, &live), handover).await? {
            Some(obstacle) => bail!(obstacle),
            None => Ok(()),
        }
    }

    /// The Secret as it will be once the backup's is in place.
    async fn future_secret(&self, Backup { dump, secret, .. }: &Backup) -> anyhow::Result<Option<Secret>> {
        let Some(name) = dump.secret_name() else { return Ok(None) };
        let Some(stored) = self.own_secret(dump, &dump.object).await? else {
            return Ok(secret.as_ref().map(|it| dump::reduced(&dump::portable(it, ""))).transpose()?);
        };
        let wanted = secret.as_ref().map(dump::reduced).transpose()?;
        ensure!(
            wanted.is_none_or(|it| it.values == stored.values),
            "the Secret {} exists with other content than the backup's; delete it, or take the backup's copy out",
            Quoted(name)
        );
        Ok(Some(stored))
    }

    async fn check_rights(&self, dump: &Dump) -> anyhow::Result<()> {
        let object @ Object { kind, namespace, name, .. } = &dump.object;
        let to_object = |verb| Access { name, ..Access::to(verb, kind, namespace) };
        let mut rights = vec![to_object("patch")];
        if object.recorded_id.is_some() && !object.observes() {
            rights.extend([to_object("adopt"), Access { subresource: Some("status"), ..to_object("patch") }]);
        }
        if let Some(name) = dump.secret_name() {
            let to_secret =
                |verb, name| Access { verb, resource: "secrets", namespace, name, ..Access::default() };
            rights.extend([to_secret("create", ""), to_secret("patch", name)]);
        }
        let record = object.cleanup_record();
        if let Some(name) = &record {
            let namespace = self.operator_namespace()?;
            rights.push(Access {
                verb: "delete",
                resource: "configmaps",
                namespace,
                name,
                ..Access::default()
            });
        }
        self.require(&rights).await
    }

    /// Fails with a list of all the rights that the caller lacks.
    pub(super) async fn require(&self, rights: &[Access<'_>]) -> anyhow::Result<()> {
        let mut missing = Vec::new();
        for access @ Access { verb, resource, subresource, namespace, .. } in rights {
            if !self.cluster.live().may(*access).await? {
                let subresource = subresource.map(|it| format!("/{it}")).unwrap_or_default();
                let place =
                    if namespace.is_empty() { String::new() } else { format!(" in namespace {namespace}") };
                missing.push(format!("the verb {verb:?} on {resource}{subresource}{place}"));
            }
        }
        ensure!(missing.is_empty(), "you need {}", missing.join(", and "));
        Ok(())
    }

    /// Only the webhook can ask Coder. So it is sent a dry run of the object unheld, as an adoption of the backup's ID.
    async fn ask_the_webhook(&self, backup: &Backup, held: Option<&Dump>) -> anyhow::Result<()> {
        let (dump, object) = (&backup.dump, &backup.dump.object);
        let mut unheld = json!({ Key::Detach.as_str(): null, Key::AllowLoss.as_str(): REHEARSING });
        if let Some(id) = object.recorded_id.as_deref().filter(|_| object.kind.target_type.is_some()) {
            unheld[Key::Adopt.as_str()] = id.into();
        } else if object.kind.id.is_some() {
            // With no ID to restore, an adoption in its manifest needs the manifest's own consent.
            unheld = json!({ Key::Detach.as_str(): null });
        }
        let stays_held = dump.was_detached() && object.recorded_id.is_none();
        match held {
            Some(_) if stays_held => Ok(()),
            Some(held) => {
                self.patch("release it", &held.object, json!({ "annotations": unheld }), true).await
            }
            None => {
                let created = self
                    .create_from(backup, if stays_held { &Value::Null } else { &unheld }, true)
                    .await?
                    .0
                    .object;
                let is_looked_up = self.config.checks_names_of(&object.kind);
                ensure!(
                    created.id().is_some()
                        || object.kind.id.is_some()
                        || dump.secret_name().is_none()
                        || !is_looked_up,
                    "Coder has no {}, or did not answer. If it has gone, its credential is of no use, so apply its manifest instead",
                    object.describe_target()
                );
                ensure!(
                    created.resumes.is_none() || object.kind.id.is_none() || created.resumes == object.id(),
                    "the cluster keeps a later state of it than the backup has; apply its manifest instead, which resumes that"
                );
                Ok(())
            }
        }
    }
}
