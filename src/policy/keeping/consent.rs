//! The guards on a retained object, its kept Secret and its Namespace. Each refuses a loss of the
//! credential unless the request says `allow-loss`.

use std::sync::Arc;

use super::needs::secret_obstacle;
use crate::model::{
    Annotations, Answer, Code, Finding, Holder, Honor, Key, Mirror, Object, OwnerRef, Ownership, Pointer,
    Quoted, Requester, Secret, count, first_few,
};
use crate::policy::adoption::status::{has_controller, may_write_status};
use crate::policy::{Checked, Effect, Evaluator, Freshness, Replacement, Verdict, Write};

/// The refusal of a loss. `carrier` says where the consent has to be.
pub fn refusal(harm: &str, carrier: &str) -> Finding {
    let key = Key::AllowLoss;
    Code::WouldDelete
        .because(format!("{harm}, cutting off whatever uses it. To accept that, set {key} {carrier}"))
}

pub const IN_THIS_WRITE: &str = "in this same write, to a reason that it does not have yet";

impl Evaluator<'_> {
    /// For an object whose `replacedBy` field differs from what it had `before`.
    pub fn require_consent(self, before: &Object, new: &Object, field: &Pointer) -> Result<Verdict, Finding> {
        let consent = new.annotations.fresh_consent(Some(&before.annotations));
        let harm =
            || format!("changing {field} would replace the credential of the retained {}", new.target_name());
        consent.map(Verdict::consented).ok_or_else(|| refusal(&harm(), IN_THIS_WRITE))
    }

    /// Whether a controller that is handed a target by this write would find nothing to resume it with.
    pub async fn lacks_credential(self, Write { old, new, .. }: Write<'_>) -> Answer<bool> {
        let Some(name) = new.wanted_secret().filter(|_| !new.kind.honors(Honor::Adopt)) else {
            return Ok(false);
        };
        let is_undone_detach = old.is_some_and(|old| old.auto_detach.is_some());
        if is_undone_detach || !new.retains() || !self.config.may_read_secrets_in(&new.namespace) {
            return Ok(false);
        }
        let secret = self.cluster.secret(&new.namespace, &name).await?;
        let has_moved = self.control_plane(new).await?.is_some_and(|it| {
            new.mirrored(Mirror::Url).any(|was| !it.url.is_empty() && was != it.url)
                || new.control_plane_uid().is_some_and(|was| was != it.uid)
        });
        let lacks_status = new.recorded_id.is_some() && new.missing_mirrors().next().is_some();
        Ok(has_moved
            || lacks_status
            || secret_obstacle(new, &serde_json::Value::Null, secret.as_ref()).is_some())
    }

    /// A controller writes its credential into whatever Secret has the name that it wants.
    pub async fn guard_secret_name(self, write @ Write { old, new, .. }: Write<'_>) -> Checked {
        let is_new_name =
            write.takes_a_name() || old.is_some_and(|old| old.wanted_secret() != new.wanted_secret());
        let is_checked = is_new_name && new.holds_target();
        let Some(name) = new.wanted_secret().filter(|_| is_checked) else { return Ok(()) };
        // A controller that records no ID would go on using the old target's credential under the new name.
        let is_renamed = |old: &&Object| {
            new.kind.id.is_none()
                && old.identity.name != new.identity.name
                && old.recorded_secret.as_deref() == Some(&name)
        };
        if let Some(old) = old.filter(is_renamed).filter(|_| new.retains()) {
            let text = format!(
                "its Secret holds the credential of the retained {}; leave the name as it is, and create another object for the new one",
                old.target_name()
            );
            return Err(Code::WouldDelete.because(text).into());
        }
        if !self.config.may_read_secrets_in(&new.namespace) {
            return Ok(());
        }
        let secret = self.cluster.secret(&new.namespace, &name).await?.filter(|it| !it.is_owned_by(new));
        let Some(secret) = secret else { return Ok(()) };
        let ownership = self.keeper(&secret).await?.filter(|it| new.id() != Some(it.spec.target.id));
        let Some(ownership) = ownership else { return Ok(()) };
        let field = new.kind.secret_name_field.as_ref().map_or("the object".into(), Pointer::to_string);
        let fix = match ownership.status.missing_since {
            Some(_) => "that target has gone from Coder, so delete the Secret first".to_owned(),
            None => format!("choose another name in {field}"),
        };
        let text =
            format!("the Secret {} holds the credential of {}; {fix}", Quoted(&name), describe(&ownership));
        Err(Code::WouldDelete.because(text).into())
    }

    /// The ownership that keeps a Secret for a retained target, which may have gone missing since.
    async fn keeper(self, secret: &Secret) -> Answer<Option<Ownership>> {
        for OwnerRef { name, .. } in secret.keepers() {
            let ownership =
                self.cluster.ownership(name).await?.filter(|it| secret.is_kept_by(it) && !it.is_leak());
            let Some(ownership) = ownership else { continue };
            let holder = &ownership.spec.holder;
            let stored = match self.config.kind_by_name(&holder.group, &holder.kind) {
                Some(kind) => {
                    self.cluster.object(kind, &holder.namespace, &holder.name, Freshness::Fresh).await?
                }
                None => None,
            };
            // The reference goes a moment after its holder says `delete` or has another Secret.
            let has_let_go = |it: Arc<Object>| it.uid == holder.uid && !it.means_to_keep();
            let names_it = ownership.status.kept_secret.as_ref().is_none_or(|it| it.uid == secret.uid);
            if names_it && !stored.is_some_and(has_let_go) {
                return Ok(Some(ownership));
            }
        }
        Ok(None)
    }

    /// An UPDATE of a Secret that an ownership owns, or with no `new` its DELETE.
    pub async fn validate_secret(self, old: &Secret, new: Option<&Secret>, requester: &Requester) -> Verdict {
        let is_trusted =
            self.config.is_controller(&requester.username) || self.config.is_webhook(&requester.username);
        let (doing, mut consent, carrier) = match new {
            None => (
                "deleting this Secret",
                old.annotations.consent().map(str::to_owned),
                "on it first, to your reason",
            ),
            Some(_) if is_trusted => return Verdict::default(),
            Some(new) => {
                let doing = if old.values.iter().any(|(key, value)| new.values.get(key) != Some(value)) {
                    "changing this Secret's value"
                } else if old.keepers().any(|it| !new.keepers().any(|new| new.uid == it.uid)) {
                    "removing the reference to its CoderOwnership"
                } else {
                    return Verdict::default();
                };
                (
                    doing,
                    new.annotations.fresh_consent(Some(&old.annotations)).map(str::to_owned),
                    IN_THIS_WRITE,
                )
            }
        };
        let check = async {
            let ownership = self.keeper(old).await?.filter(|it| it.status.missing_since.is_none());
            let Some(ownership) = ownership else { return Ok(Verdict::default()) };
            if new.is_some() && self.stands_in_for_controller(requester, &ownership.spec.holder).await? {
                return Ok(Verdict::default());
            }
            let (target, mut carrier) = (describe(&ownership), carrier);
            if new.is_none() && consent.is_none() {
                let namespace = self.cluster.namespace(&old.namespace, Freshness::Fresh).await?;
                if namespace.terminating {
                    (consent, carrier) = (
                        namespace.annotations.consent().map(str::to_owned),
                        "on its Namespace, to your reason",
                    );
                }
            }
            let reason = consent
                .ok_or_else(|| refusal(&format!("{doing} would lose the credential of {target}"), carrier))?;
            let warning = Verdict::warning([format!("this loses the credential of {target}")]);
            Checked::Ok(Verdict::consented(&reason).and(warning).and(Effect::Replace(Replacement::Secret)))
        };
        Verdict::from(check.await).firm()
    }

    /// While `controllers` is wrong, whoever may write the holder's status counts as its controller. Refusing the real
    /// one's write of a new credential would make it replace the target on every retry.
    async fn stands_in_for_controller(self, requester: &Requester, holder: &Holder) -> Answer<bool> {
        let Some(kind) = self.config.kind_by_name(&holder.group, &holder.kind) else { return Ok(false) };
        Ok(!has_controller(self.config, self.cluster, kind, &holder.namespace).await?
            && may_write_status(self.cluster, requester, kind, &holder.namespace).await?)
    }

    /// The DELETE of a retained object. Its Secret goes with it unless that can be kept.
    pub async fn guard_own_secret(self, object: &Object) -> Checked<Verdict> {
        // A Namespace takes its Secrets with it in any case, and its own DELETE has needed consent for that.
        if !object.retains_credential()
            || object.terminating
            || self.cluster.is_terminating(&object.namespace)
        {
            return Ok(Verdict::default());
        }
        let target = object.target_name();
        let obstacle = match self.obstacle_to_keeping(object).await {
            Ok(None) => return Ok(Verdict::default()),
            Ok(Some(obstacle)) => obstacle,
            Err(_) if object.annotations.consent().is_some() => "its Coder is unknown",
            Err(cause) => return Err(cause.into()),
        };
        let harm = format!(
            "its Secret cannot be kept, because {obstacle}, so deleting it would lose the credential of {target}"
        );
        let reason = object
            .annotations
            .consent()
            .ok_or_else(|| refusal(&harm, "on the object first, to your reason"))?;
        Ok(Verdict::consented(reason)
            .and(Verdict::warning([format!("this loses the credential of {target}")])))
    }

    /// The DELETE of a Namespace that has the annotations `own` and holds these objects. If this check gets no answer, that of each Secret still fails closed.
    pub async fn guard_kept_secrets(
        self,
        namespace: &str,
        own: &Annotations,
        objects: &[Arc<Object>],
    ) -> Verdict {
        let retained = objects.iter().filter(|object| object.retains_credential());
        let mut names = Vec::from_iter(retained.filter_map(|object| object.secret()));
        let keeps_one_here = |it: &Ownership| {
            it.status.kept_secret.as_ref().is_some_and(|it| it.namespace == namespace)
                && (it.retains_target()
                    || !objects.iter().any(|holder| holder.uid == it.spec.holder.uid) && !it.is_released())
        };
        for ownership in self.cluster.ownerships(&keeps_one_here).await.unwrap_or_default() {
            let Some(kept) = &ownership.status.kept_secret else { continue };
            // One Secret that is still there is reason enough, and a Namespace may have thousands.
            let is_gone = names.is_empty()
                && self
                    .cluster
                    .secret(namespace, &kept.name)
                    .await
                    .is_ok_and(|it| it.is_none_or(|it| !it.is_kept_by(&ownership)));
            names.extend((!is_gone && !names.contains(&kept.name)).then(|| kept.name.clone()));
        }
        if names.is_empty() {
            return Verdict::default();
        }
        let names: Vec<String> = names.iter().map(|it| Quoted(it).to_string()).collect();
        let secrets =
            format!("the credential in {} ({})", count(names.len(), "kept Secret"), first_few(&names));
        let verdict = match own.consent() {
            Some(reason) => {
                Verdict::consented(reason).and(Verdict::warning([format!("this loses {secrets}")]))
            }
            None => refusal(
                &format!("deleting it would lose {secrets}"),
                "on the Namespace first, to your reason",
            )
            .into(),
        };
        verdict.and(Effect::Replace(Replacement::Secret))
    }
}

fn describe(ownership: &Ownership) -> String {
    format!("the retained {}", ownership.spec.target)
}
