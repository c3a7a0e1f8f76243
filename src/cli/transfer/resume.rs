//! Brings one object back from a backup. It removes the old cleanup record, creates the object held, puts its Secret in
//! place, and then takes the steps of [`Remains`](crate::policy::keeping::Remains).

use std::fmt::{self, Display};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::dump::{self, Dump, owns_spec};
use super::{Transfer, finding};
use crate::cluster::{MAX_STEPS, WriteOutcome};
use crate::model::{Code, HELD, Hold, Key, Mirror, Object, Place, STRICT_MANAGER};
use crate::policy::ClusterFacts;
use crate::policy::keeping::secret_obstacle;
use crate::policy::steps::Step;

pub enum Resumed {
    Restored,
    /// Its kind records no ID, so nothing shows whether the backup's credential is still the target's.
    RestoredUnverified,
    /// The backup has no ID for it, so there is nothing to resume.
    WithoutTarget,
    AlreadyThere,
    /// The object was there, but its Secret was not.
    SecretRestored,
    /// A later object of its name is there, and the target has been replaced since the backup.
    Replaced,
    /// It was detached in the backup, so it is detached again.
    Detached,
    Skipped(&'static str),
    /// A dry run found nothing in the way.
    WouldRestore,
    /// The same, but its Namespace is yet to be made, so the webhook could not be asked.
    Unchecked,
}

impl Display for Resumed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restored => f.write_str("restored"),
            Self::RestoredUnverified => f.write_str(
                "restored, with a token that works unless it has been generated anew since the backup, which cannot be known",
            ),
            Self::Unchecked => f.write_str("NOT CHECKED against Coder, because its Namespace is yet to be made"),
            Self::WithoutTarget => {
                f.write_str("starts anew: the backup has no ID for it, so its controller makes a new target")
            }
            Self::AlreadyThere => f.write_str("already there"),
            Self::SecretRestored => f.write_str("already there, and its Secret was restored"),
            Self::Replaced => f.write_str(
                "NOT RESTORED: an object of this name is there and has another target than the backup's",
            ),
            Self::Detached => f.write_str("restored, and detached as it was"),
            Self::Skipped(why) => write!(f, "skipped, because {why}"),
            Self::WouldRestore => f.write_str("would be restored"),
        }
    }
}

/// One object to bring back.
pub struct Backup {
    pub dump: Dump,
    /// Its Secret, unless that is expected to be in the cluster already.
    pub secret: Option<Secret>,
    /// Owner references that are valid where it is going.
    pub owners: Value,
}

impl Transfer {
    pub(super) async fn resume(&self, backup: &Backup, dry_run: bool) -> anyhow::Result<Resumed> {
        let object = &backup.dump.object;
        let is_new =
            object.has_had_no_target() && object.id().is_none() && object.has_target() && object.manages();
        Ok(match self.bring_back(backup, dry_run).await? {
            Resumed::Restored | Resumed::WouldRestore if is_new => Resumed::WithoutTarget,
            resumed => resumed,
        })
    }

    async fn bring_back(&self, backup: &Backup, dry_run: bool) -> anyhow::Result<Resumed> {
        let (dump, object) = (&backup.dump, &backup.dump.object);
        if let Some(skipped) = skipped(dump) {
            return Ok(skipped);
        }
        let stored = self.stored(object).await?;
        if let Some(stored) = &stored {
            ensure!(
                !stored.object.terminating,
                "an object of this name is being deleted; run this again once it has gone"
            );
            ensure!(
                stored.object.resumes.is_none(),
                "the webhook is resuming it; `kubectl describe` shows what that waits for"
            );
            ensure!(
                stored.object.uid == object.uid
                    || stored.object.is_detached() && stored.object.auto_detach.is_none()
                    || stored.object.identity == object.identity,
                "an object of this name is there, and declares another target"
            );
            if stored.object.auto_detach.is_some() {
                return Ok(Resumed::AlreadyThere);
            }
            let is_held = stored.object.uid != object.uid || stored.object.hold == Some(Hold::ByCommand);
            if !(is_held && stored.object.is_detached()) {
                return self.complete(backup, stored, dry_run).await;
            }
        }
        if dry_run {
            return self.rehearse(backup, stored.as_ref()).await.map(|()| Resumed::WouldRestore);
        }
        let record = self.remove_cleanup_record(object).await;
        let held = match stored {
            Some(held) => held,
            None if can_hold(object) => self.create_from(backup, &Value::Null, false).await?,
            None => {
                record?;
                self.rehearse(backup, None).await?;
                self.place_secret(backup).await?;
                let created = self.create_from(backup, &Value::Null, false).await?;
                self.hand_fields_back(dump, &created).await?;
                self.take_over_secret(dump, &created).await?;
                let is_unverified = object.kind.id.is_none() && dump.secret_name().is_some();
                return Ok(if is_unverified { Resumed::RestoredUnverified } else { Resumed::Restored });
            }
        };
        record.context("left held")?;
        self.fill_and_lift(backup, &held).await.context("left held")
    }

    /// A create makes its field manager the owner of every field, with which a deployer's next apply would conflict.
    async fn hand_fields_back(&self, dump: &Dump, created: &Dump) -> anyhow::Result<()> {
        let mut managers = created.json["metadata"]["managedFields"].as_array().into_iter().flatten();
        let Some(ours) = managers.find(|it| it["manager"] == STRICT_MANAGER && owns_spec(it)) else {
            return Ok(());
        };
        let metadata = json!({ "managedFields": dump.managers(ours) });
        self.patch("give its fields back to its deployer", &created.object, metadata, false).await
    }

    /// For an object that is stored and not held. All that it can still lack is its Secret, or the ownership of that.
    async fn complete(&self, backup: &Backup, stored: &Dump, dry_run: bool) -> anyhow::Result<Resumed> {
        let (dump, object) = (&backup.dump, &backup.dump.object);
        let is_successor = stored.object.uid != object.uid;
        if is_successor {
            if !dry_run {
                self.remove_cleanup_record(object).await?;
                self.hand_fields_back(dump, stored).await?;
            }
            let lacks_status = object.recorded_id.is_some() && stored.object.recorded_id.is_none();
            ensure!(
                !(lacks_status && dump.secret_name().is_some()),
                "an object of this name is there without its status, so its controller will replace the credential; \
                 retain and detach it before that happens, and run this again"
            );
        }
        if stored.object.identity != object.identity
            || (object.id().is_some() && stored.object.id() != object.id())
        {
            // The same object gets another ID whenever its key rotates.
            return Ok(if is_successor { Resumed::Replaced } else { Resumed::AlreadyThere });
        }
        let Some(name) = dump.secret_name().filter(|name| stored.secret_name().is_none_or(|it| it == *name))
        else {
            return Ok(Resumed::AlreadyThere);
        };
        let there = self.cluster.live().secret(&object.namespace, name).await?;
        let is_missing = there.is_none();
        let ours = backup.secret.as_ref().map(|it| dump::reduced(&dump::portable(it, ""))).transpose()?;
        if let Some(obstacle) = secret_obstacle(object, stored.object.secret_key(), there.or(ours).as_ref()) {
            bail!(obstacle);
        }
        if !dry_run {
            self.place_secret(backup).await?;
            self.take_over_secret(dump, stored).await?;
        }
        Ok(match (is_missing, dry_run) {
            (false, _) => Resumed::AlreadyThere,
            (true, false) => Resumed::SecretRestored,
            (true, true) => Resumed::WouldRestore,
        })
    }

    async fn fill_and_lift(&self, backup: &Backup, held: &Dump) -> anyhow::Result<Resumed> {
        let (dump, object) = (&backup.dump, &backup.dump.object);
        self.hand_fields_back(dump, held).await?;
        // Such an object cannot be resumed, but whatever uses its credential can go on with it.
        if object.kind.target_type.is_none() {
            self.place_secret(backup).await?;
        }
        self.rehearse(backup, Some(held)).await?;
        self.place_secret(backup).await?;
        let url = match object.mirrored(Mirror::Url).next() {
            Some(_) => {
                self.cluster.live().control_plane(&object.namespace, &object.identity.control_plane).await?
            }
            None => None,
        };
        let url = url.map(|it| it.url);
        for _ in 0..MAX_STEPS {
            let now = self
                .stored(object)
                .await?
                .filter(|it| it.object.uid == held.object.uid)
                .context("it has been deleted")?;
            let secret = self.own_secret(dump, &now.object).await?;
            let step = dump.step_to_resume(&now.object, &now.json, secret.as_ref(), url.as_deref());
            let is_last = step == Step::Lift;
            if is_last && dump.was_detached() {
                self.patch("unmark it", &now.object, json!({ "annotations": { HELD: null } }), false).await?;
                return Ok(Resumed::Detached);
            }
            if self.take(step, &now).await? == WriteOutcome::Written && is_last {
                return Ok(Resumed::Restored);
            }
        }
        bail!("other writes keep changing it")
    }

    /// Creates the object, held if its kind can be, with `changes` merged into its annotations. The webhook's own denials
    /// say what else it needs.
    pub(super) async fn create_from(
        &self,
        backup: &Backup,
        changes: &Value,
        dry_run: bool,
    ) -> anyhow::Result<Dump> {
        let (dump, object) = (&backup.dump, &backup.dump.object);
        let mut manifest = dump.manifest();
        manifest["metadata"]["ownerReferences"] = backup.owners.clone();
        let annotations = &mut manifest["metadata"]["annotations"];
        if can_hold(object) {
            json_patch::merge(annotations, &json!({ Key::Detach.as_str(): "true", HELD: "true" }));
        } else if let Some(id) = object.id().filter(|_| object.kind.target_type.is_some()) {
            annotations[Key::Adopt.as_str()] = id.to_string().into();
        }
        if changes.is_object() {
            json_patch::merge(annotations, changes);
        }
        loop {
            let error = match self.create(dump, &manifest, dry_run).await {
                Ok(created) => return Ok(created),
                Err(error) => error,
            };
            let annotations = &mut manifest["metadata"]["annotations"];
            if finding(&error, Code::Locked).is_some() && annotations[Key::Deletion.as_str()] == "delete" {
                annotations[Key::Deletion.as_str()] = "retain".into();
            } else if let Some(Place::Target(id)) = finding(&error, Code::Exists).map(|it| &it.place)
                && !can_hold(object)
                && annotations.get(Key::Adopt.as_str()).is_none()
            {
                // A proxy records no ID, so only the webhook's denial can tell us which one has its name.
                annotations[Key::Adopt.as_str()] = id.to_string().into();
            } else {
                return Err(error);
            }
        }
    }
}

pub fn skipped(dump: &Dump) -> Option<Resumed> {
    let object = &dump.object;
    if object.terminating {
        return Some(Resumed::Skipped("it was being deleted"));
    }
    (!object.kind.retainable && !object.owners.is_empty())
        .then_some(Resumed::Skipped("its owner's controller makes such objects itself"))
}

/// Nothing can hold back the controller of a kind without a finalizer, and nothing needs to for an observer.
fn can_hold(object: &Object) -> bool {
    object.kind.finalizer.is_some() && !object.observes()
}
