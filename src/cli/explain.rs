//! `explain`: one stored object's policies, target and owner, and what deleting it does.

use std::io::Write;

use anyhow::Context;
use serde_json::json;

use super::connect::{self, Release};
use super::kubeconfig::Kubeconfig;
use super::output::{Format, PolicyView, cell};
use super::published::add_published;
use super::{Out, Outcome};
use crate::model::{
    Answer, Cascade, Code, Control, Deletion, Holder, Key, Object, Origin, Ownership, Quoted, Reconcile,
    Unavailable,
};
use crate::policy::audit::{self, OwnershipLookup};
use crate::policy::steps::gets_detached_on_delete;
use crate::policy::{ClusterFacts, Effect, Facts, Freshness, Verdict, keeping, tenancy, validate};
use crate::tls::registrations;

#[derive(clap::Args)]
pub struct Args {
    /// The object, such as coderprovisioner/ci
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace [default: the context's]
    #[arg(short, long, value_name = "NS", value_parser = connect::name)]
    namespace: Option<String>,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    release: Release,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let cluster = kubeconfig.connect().await?;
    let namespace = args.namespace.as_deref().unwrap_or(cluster.client.default_namespace());
    let (config, published) = args.release.config_for(&cluster, namespace).await?;
    let ((kind, name), live) = (connect::find_object(&config, &args.object)?, cluster.live());
    let object = live.object(kind, namespace, name, Freshness::Fresh).await?;
    let object =
        object.with_context(|| format!("namespace {namespace} has no {} {}", kind.name, Quoted(name)))?;
    let facts = Facts::without_coder(&config, &live).in_mode_of(&object.namespace).await;
    let ownership = match published {
        Some(_) => Err(Unavailable::Failed("only somebody who may read CoderOwnerships can tell".into())),
        None => tenancy::ownership(facts, &object).await,
    };
    // The DELETE guard looks for other objects with the same name, in as many namespaces as the caller may list.
    for other in
        config.kinds.iter().filter(|it| kind.target_type.is_some() && it.target_type == kind.target_type)
    {
        if cluster.load(other, None).await.is_err() {
            let _ = cluster.load(other, Some(namespace)).await;
        }
    }
    let namespace = object.namespace.as_str();
    let lookup = ownership.as_ref().map_or(OwnershipLookup::Skipped, |it| it.as_ref().into());
    let mut findings = audit::audit(facts, &object).await;
    findings.extend(audit::audit_target(facts, &object, lookup).await);
    add_published(published.as_ref(), &object, &mut findings);

    let (deletion, reconcile) =
        (PolicyView::of::<Deletion>(&object.annotations), PolicyView::of::<Reconcile>(&object.annotations));
    let (declared, deployment) =
        (object.declared(), tenancy::deployment(facts, &object, Freshness::Fresh).await.unwrap_or_default());
    // Only its ownership says which control plane a URL leads to, where only Coder knows the access URL.
    let recorded =
        ownership.as_ref().ok().and_then(Option::as_ref).map(|it| it.spec.target.deployment.clone());
    let deployment = deployment.or(recorded);
    // A proxy records no ID, so only its ownership has that.
    let own = ownership.iter().flatten().find(|ownership| ownership.is_bound_to(&object));
    let id = object.id().or(own.map(|ownership| ownership.spec.target.id)).map(|id| id.to_string());
    let id = id.or(object.recorded_id.as_deref().map(cell));
    let no_id = if object.kind.id.is_none() && ownership.is_err() { "unknown" } else { "none yet" };
    let (owner, (effect, sentence)) = (
        owner(&object, &ownership),
        on_delete(
            &object,
            &validate::predict_delete(facts, &object, Cascade::Background).await,
            facts,
            object.retains() && keeping::can_keep(facts, &object).await != Ok(false),
        ),
    );
    // A viewer may not read the registrations, and then they are taken to be there.
    let registrations = registrations::both(&cluster, &args.release.installation().name).await;
    let (effect, sentence) = match registrations.is_ok_and(|[_, validating]| validating.webhooks.is_empty()) {
        true => ("unguarded", unguarded(&object, &sentence)),
        false => (effect, sentence),
    };
    if args.output == Format::Json {
        let target = declared.map(|it| {
            json!({
                "type": it.target_type, "name": it.name, "deployment": deployment, "id": id,
                "organization": it.organization.map(|it| it.text()), "owner": it.owner.map(|it| it.text()),
            })
        });
        out.json(&json!({
            "kind": kind.name, "namespace": namespace, "name": name, "mode": facts.mode.as_str(),
            "deletionPolicy": deletion, "reconcilePolicy": reconcile, "target": target, "ownedBy": owner,
            "onDelete": { "effect": effect, "message": sentence },
            "findings": findings,
        }))?;
    } else {
        let mut table = out.table();
        let place = if namespace.is_empty() { String::new() } else { format!(" in namespace {namespace}") };
        writeln!(table, "Object:\t{object}{place}")?;
        writeln!(table, "Deletion policy:\t{deletion}\nReconcile policy:\t{reconcile}")?;
        let target = declared.map_or("none that the configuration describes".into(), |it| it.to_string());
        writeln!(table, "Target:\t{target}\nDeployment:\t{}", deployment.as_deref().unwrap_or("none"))?;
        writeln!(table, "ID:\t{}\nOwned by:\t{owner}", id.as_deref().unwrap_or(no_id))?;
        writeln!(table, "Mode:\t{}", facts.mode.as_str())?;
        findings.iter().try_for_each(|finding| writeln!(table, "Finding:\t{finding}"))?;
        writeln!(table, "\n{sentence}")?;
        table.flush()?;
    }
    Ok(Outcome::from_findings(!findings.is_empty()))
}

fn owner(object: &Object, ownership: &Answer<Option<Ownership>>) -> String {
    match ownership {
        Err(cause) => format!("unknown: {cause}"),
        Ok(Some(ownership)) if ownership.is_bound_to(object) => {
            let how = match ownership.spec.origin {
                Origin::Adopted if ownership.spec.requested_by.is_empty() => "adopted".to_owned(),
                Origin::Adopted => format!("adopted by {}", Quoted(&ownership.spec.requested_by)),
                Origin::Created => "created by its controller".to_owned(),
            };
            format!("this object ({how})")
        }
        Ok(Some(ownership)) if !ownership.is_released() => {
            let Holder { kind, name, namespace, .. } = &ownership.spec.holder;
            format!("{} {} in namespace {}", cell(kind), Quoted(name), cell(namespace))
        }
        Ok(_) if object.managed_id().is_some() => "this object (by its recorded ID)".to_owned(),
        Ok(Some(_)) => "nobody (released)".to_owned(),
        Ok(None) => "nobody".to_owned(),
    }
}

fn unguarded(object: &Object, otherwise: &str) -> String {
    let fate = if Effect::of_delete(object, Cascade::Background).destroys() { "delete" } else { "leave" };
    format!(
        "The webhook's registrations are missing, so nothing is guarded, and its controller would {fate} {} if this object \
         were deleted. With the webhook installed: {otherwise}",
        object.describe_target()
    )
}

/// Returns the value of `onDelete.effect`, and a sentence for people.
fn on_delete(
    object: &Object,
    verdict: &Verdict,
    Facts { mode, .. }: Facts<'_>,
    is_kept: bool,
) -> (&'static str, String) {
    let (annotations, target) = (&object.annotations, object.describe_target());
    let unanswered = verdict.findings.iter().find(|it| it.code == Code::Unavailable);
    if let Some(finding) = verdict.findings.iter().find(|it| mode.denies(it) && unanswered.is_none()) {
        return ("refused", format!("Deleting this object is refused: {finding}"));
    }
    let keeps = |why: &str| ("keeps", format!("keeps {target} in Coder, {why}"));
    let deletes = |why: &str| ("deletes", format!("deletes {target} in Coder, {why}"));
    let (effect, rest) = match verdict.effect {
        Some(Effect::Delete) if annotations.has(Key::Adopt) => {
            deletes("if it still passes the tenant and identity checks")
        }
        Some(Effect::Delete) => deletes("because its deletion policy is delete"),
        _ if object.hold.is_some() || object.is_held_by_webhook() => keeps("because it is held"),
        _ if gets_detached_on_delete(object) && object.control() != Control::Detached => {
            keeps("because the webhook detaches the object first")
        }

        _ if annotations.has_detach() => keeps("because it is detached"),
        _ if verdict.needs_steps => keeps("because its deletion policy is retain"),
        _ if !object.kind.deletes_targets()
            && object.wanted_secret().is_some()
            && !object.means_to_keep() =>
        {
            (
                "deletes",
                format!(
                    "deletes the Secret with the only credential of {target}, because its deletion policy is delete"
                ),
            )
        }
        _ if !object.kind.deletes_targets() => (
            "unguarded",
            format!(
                "leaves {target} to its controller, since the kind has no finalizer to guard, and deletes its \
                 dependents by their own policies"
            ),
        ),
        _ if object.retention().is_unheeded() => {
            keeps("but is refused once its controller has added its finalizer")
        }
        _ if annotations.observes() => keeps("because it only observes"),
        _ => keeps("because its deletion policy is retain"),
    };
    let secret = object.recorded_secret.as_deref().filter(|_| is_kept);
    let secret = secret.map(|it| {
        format!(" Its Secret {} stays too, and creating the object again resumes both.", Quoted(it))
    });
    let caveat = unanswered
        .map(|it| format!(" It may be refused, since one check failed here: {it}"))
        .unwrap_or_default();
    (effect, format!("Deleting this object {rest}.{}{caveat}", secret.unwrap_or_default()))
}
