//! `audit`: lists every stored object and ownership once, and checks each object against all the others.

mod aggregated;
mod report;
pub mod secrets;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Context;
use futures::TryStreamExt;
use futures::future::join;
use indicatif::ProgressBar;
use kube::api::{ListParams, Patch, PatchParams, ResourceExt};
use report::Report;
use serde_json::{Value, json};

use super::connect::{self, Release};
use super::kubeconfig::Kubeconfig;
use super::output::{Format, label, notice, progress};
use super::published::add_published;
use super::{Out, Outcome};
use crate::cluster::crds::{RetainedTarget, Summary};
use crate::cluster::{Cluster, InMemoryCluster, PATCH, unless};
use crate::config::Config;
use crate::model::{
    Answer, Cascade, Code, Declared, Key, Object, Ownership, OwnershipSpec, Place, RecentAnnotations,
    TargetKey, Unavailable, fingerprint,
};
use crate::policy::audit::{self, OwnershipLookup};
use crate::policy::tenancy::{self, Tenancy};
use crate::policy::{ClusterFacts, Facts, Freshness, validate};

#[derive(clap::Args)]
pub struct Args {
    /// Audit one namespace
    #[arg(short, long, value_name = "NS", value_parser = connect::name)]
    namespace: Option<String>,
    /// Audit every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Write the safer value onto every less-safe object, with your own rights
    #[arg(long)]
    fix: bool,
    /// Say what --fix would write, and change nothing
    #[arg(long, requires = "fix")]
    dry_run: bool,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    release: Release,
}

struct Audit<'a> {
    cluster: &'a Cluster,
    config: &'a Config,
    namespace: Option<&'a str>,
    /// The Namespaces and the objects.
    context: InMemoryCluster,
    /// A hash of each bound and verified ownership with its holder's UID, or `None` if the caller may not list them.
    verified_ownerships: Option<HashSet<u64>>,
    /// The namespace's LifecycleStatus, if the caller may see no more than the namespace.
    published: Option<Summary>,
    args: &'a Args,
}

/// What the audit keeps of the ownerships.
#[derive(Default)]
struct Ownerships {
    are_hidden: bool,
    verified: Option<HashSet<u64>>,
    /// By name, those that are released or stuck. One that cannot be decoded is `None`.
    notable: Vec<(String, Option<Ownership>)>,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let cluster = kubeconfig.connect_for_watching().await?;
    let namespace = args.namespace.as_deref();
    let (config, published) = match namespace {
        Some(namespace) => args.release.config_for(&cluster, namespace).await?,
        None => {
            let config = args.release.readable_config(&cluster).await?;
            let problem =
                "you may not read the installed configuration; name one namespace with -n, or pass --config";
            (config.context(problem)?, None)
        }
    };
    let progress = progress("reading objects")?;
    let mut report = Report::new(args.output, out, progress.clone());
    let mut audit = Audit {
        cluster: &cluster,
        config: &config,
        namespace,
        context: InMemoryCluster::default(),
        verified_ownerships: None,
        published,
        args,
    };

    audit.read_context().await?;
    let (objects, ownerships) = join(audit.read_objects(&progress), audit.read_ownerships()).await;
    objects?.into_iter().for_each(|object| audit.context.store(object));
    let ownerships = ownerships?;
    if let Some(name) = namespace.filter(|name| !audit.context.namespaces.contains_key(*name)) {
        anyhow::ensure!(
            !ownerships.notable.is_empty(),
            "namespace {name} does not exist, and no ownership names it"
        );
    }
    let kept = ownerships
        .notable
        .iter()
        .filter_map(|(_, ownership)| ownership.as_ref()?.status.kept_secret.as_ref());
    let retained = audit.context.objects.values().filter(|object| object.retains_credential());
    let with_credentials: HashSet<String> = kept
        .map(|secret| &secret.namespace)
        .chain(retained.map(|object| &object.namespace))
        .cloned()
        .collect();
    audit.report_ownerships(ownerships, &mut report).await?;
    for (name, namespace) in audit.context.namespaces.iter().filter(|(name, _)| audit.covers(name)) {
        let stuck = audit::stuck_namespace(name, namespace).filter(|_| with_credentials.contains(name));
        for finding in audit::namespace_findings(&namespace.annotations).iter().chain(&stuck) {
            report.finding(name, "Namespace", name, finding)?;
        }
    }
    audit.audit_secrets(&mut report).await?;
    for object in audit.context.objects.values().filter(|object| audit.covers(&object.namespace)) {
        audit.audit_object(object, &mut report).await?;
    }
    report.served = aggregated::find(&cluster, &config, namespace, &audit.context).await;
    progress.finish_and_clear();
    let scope = namespace.map(|name| format!(" -n {name}")).unwrap_or_default();
    let fix_command =
        format!("coder-lifecycle audit --fix{scope}{}{}", args.release.flags(), kubeconfig.flags());
    Ok(Outcome::from_findings(report.finish(&fix_command)? > 0))
}

impl Audit<'_> {
    /// An error means that only Coder knows which control plane the object's URL leads to.
    async fn tenancy(&self, object: &Object) -> Answer<Option<Tenancy<'_>>> {
        tenancy::tenancy(Facts::without_coder(self.config, &self.context), object, Freshness::Cached).await
    }

    fn covers(&self, namespace: &str) -> bool {
        self.namespace.is_none_or(|only| only == namespace)
    }

    /// A twin can be in any namespace, but somebody who audits one may not be allowed to look further.
    async fn read_objects(&self, progress: &ProgressBar) -> Answer<Vec<Arc<Object>>> {
        let list = async |namespace| {
            let mut pages = std::pin::pin!(self.cluster.object_pages(&self.config.kinds, namespace));
            let (mut objects, mut recent) = (Vec::new(), RecentAnnotations::default());
            while let Some(mut page) = pages.try_next().await? {
                page.iter_mut().for_each(|object| recent.share(&mut Arc::make_mut(object).annotations));
                progress.inc(page.len() as u64);
                objects.append(&mut page);
            }
            Ok(objects)
        };
        match (list(None).await, self.namespace) {
            (Err(cause), Some(namespace)) => {
                if self.published.is_none() {
                    notice(&format!("twins in other namespaces were not looked for: {cause}"));
                }
                list(Some(namespace)).await
            }
            (objects, _) => objects,
        }
    }

    /// Reports each kept Secret that says `allow-loss`, and each retained object whose Secret is not guarded.
    async fn audit_secrets(&self, report: &mut Report<'_>) -> anyhow::Result<()> {
        if self.published.is_some() {
            return Ok(());
        }
        let objects = self.context.objects.values().filter(|object| self.covers(&object.namespace));
        match secrets::findings(self.cluster, self.config, self.namespace, objects.map(Arc::as_ref)).await {
            Ok(findings) => findings.iter().try_for_each(|found| {
                report.finding(&found.namespace, &found.kind, &found.name, &found.finding)
            })?,
            Err(cause) => notice(&format!("kept Secrets were not audited: {cause}")),
        }
        Ok(())
    }

    /// Reads the Namespaces, the CRDs, the control planes and the cleanup records.
    async fn read_context(&mut self) -> anyhow::Result<()> {
        self.context.namespaces = match self.cluster.namespaces(None).await {
            Err(_) if self.namespace.is_some() => self.cluster.namespaces(self.namespace).await?,
            all => all?,
        };
        let live = self.cluster.live();
        for kind in &self.config.kinds {
            self.context.crds.extend(live.crd(kind).await?.map(|crd| (kind.resource.clone(), crd)));
        }
        let control_planes = match live.control_planes(None).await {
            Err(_) if self.namespace.is_some() => live.control_planes(self.namespace).await,
            all => all,
        };
        match control_planes {
            Ok(all) => (self.context.control_planes, self.context.has_every_control_plane) = (all, true),
            Err(cause) => notice(&format!("control planes were not audited: {cause}")),
        }
        // Only the count of refused deletions depends on these, and a viewer may not read them.
        if let Some(namespace) = &self.config.operator_namespace
            && let Ok(names) = self.cluster.config_map_names(namespace).await
        {
            self.context.config_maps = Ok(names);
        }
        Ok(())
    }

    async fn read_ownerships(&self) -> Answer<Ownerships> {
        let (live, api, mut all) = (self.cluster.live(), self.cluster.ownerships(), Ownerships::default());
        if self.published.is_some() {
            return Ok(Ownerships { are_hidden: true, ..all });
        }
        match live.call("list CoderOwnerships", unless(404, api.list(&ListParams::default().limit(1)))).await
        {
            // Somebody who may see one namespace is rarely allowed to list a cluster-scoped kind.
            Err(cause) if self.namespace.is_some() => {
                notice(&format!("ownership was not audited: {cause}"));
                return Ok(Ownerships { are_hidden: true, ..all });
            }
            // Before an installation there is no such kind.
            Ok(None) => return Ok(all),
            first => first?,
        };
        let (verified, mut pages) = (all.verified.insert(HashSet::new()), self.cluster.ownership_pages());
        while let Some(page) = pages.try_next().await? {
            for (name, ownership) in page.iter().map(|stored| (stored.name_any(), stored.as_ownership().ok()))
            {
                let is_covered = ownership.as_ref().map_or(self.namespace.is_none(), |ownership| {
                    self.covers(&ownership.spec.holder.namespace)
                });
                let is_stuck = audit::stuck_ownership(self.config, &name, ownership.as_ref()).is_some();
                if !is_covered {
                    continue;
                }
                match ownership {
                    Some(bound) if !is_stuck && !bound.is_released() => {
                        let is_settled = bound.status.claim.is_none() && bound.status.missing_since.is_none();
                        let is_verified = is_settled && bound.verified_since().is_some();
                        verified
                            .extend(is_verified.then(|| fingerprint((bound.name(), &bound.spec.holder.uid))));
                    }
                    ownership => all.notable.push((name, ownership)),
                }
            }
        }
        Ok(all)
    }

    /// Reports the retained targets, and then starts the findings with the stuck ownerships and the lost targets.
    async fn report_ownerships(&mut self, all: Ownerships, report: &mut Report<'_>) -> anyhow::Result<()> {
        let ownerships = || all.notable.iter().filter_map(|(_, ownership)| ownership.as_ref());
        let retained = ownerships().filter(|ownership| ownership.retains_target()).map(RetainedTarget::of);
        let published = self.published.iter().flat_map(|status| status.retained.iter().cloned());
        for retained in retained.chain(published) {
            let holder = &retained.last_holder;
            let kind = self.config.kind_by_name(&holder.group, &holder.kind);
            if !self.is_in_use(&retained).await {
                report.retained(
                    &retained,
                    kind.is_some_and(|kind| self.context.objects.contains_key(&holder.key(kind))),
                )?;
            }
        }
        let is_published_whole = |status: &Summary| {
            !status.config.is_empty() && status.retained_count == status.retained.len() as i64
        };
        report.begin_findings(all.are_hidden && !self.published.as_ref().is_some_and(is_published_whole))?;
        for (name, ownership) in &all.notable {
            let finding = audit::stuck_ownership(self.config, name, ownership.as_ref());
            finding.iter().try_for_each(|finding| report.finding("", "CoderOwnership", name, finding))?;
        }
        for ownership @ Ownership { spec: OwnershipSpec { holder, .. }, .. } in
            ownerships().filter(|ownership| ownership.is_released())
        {
            let finding = if ownership.is_leak() {
                audit::leak_finding(ownership)
            } else {
                audit::missing_finding(ownership)
            };
            finding.iter().try_for_each(|finding| {
                report.finding(&holder.namespace, &holder.kind, &holder.name, finding)
            })?;
        }
        self.verified_ownerships = all.verified;
        Ok(())
    }

    /// Whether a stored object has the target of a released ownership, by its ID or, if it records none, by its name.
    async fn is_in_use(&self, RetainedTarget { target, last_holder: holder, .. }: &RetainedTarget) -> bool {
        let declared = Declared {
            target_type: target.target_type,
            name: target.name.clone(),
            organization: None,
            owner: None,
        };
        let keys = [TargetKey::of_id(target.target_type, target.id), TargetKey::of_name(&declared)];
        for object in keys.into_iter().flat_map(|key| self.context.with_target(key..=key)) {
            let is_there = match self.tenancy(object).await {
                Ok(tenancy) => tenancy.is_some_and(|tenancy| tenancy.deployment == target.deployment),
                Err(_) => object.namespace == holder.namespace,
            };
            if is_there && (object.kind.id.is_none() || object.id() == Some(target.id)) {
                return true;
            }
        }
        false
    }

    /// Writes the safer values of `--fix` onto the stored object.
    async fn annotate(&self, object: &Object, values: &[(Key, &str)]) -> Answer<()> {
        let live = self.cluster.live();
        let annotations: Value = values.iter().map(|(key, value)| (key.as_str(), *value)).collect();
        let patch = Patch::Merge(json!({ "metadata": { "uid": object.uid, "annotations": annotations } }));
        let parameters = PatchParams { dry_run: self.args.dry_run, ..PATCH.clone() };
        if let Some(api) = live.api(&object.kind, Some(&object.namespace)).await? {
            live.call("annotate it", api.patch(&object.name, &parameters, &patch)).await?;
        }
        Ok(())
    }

    async fn audit_object(&self, stored_object: &Arc<Object>, report: &mut Report<'_>) -> anyhow::Result<()> {
        let object = &**stored_object;
        let stored;
        let tenancy = self.tenancy(object).await;
        let name = tenancy
            .iter()
            .flatten()
            .find_map(|tenancy| tenancy.ownership_name(object))
            .filter(|_| object.manages());
        let lookup = match (self.verified_ownerships.as_ref().filter(|_| tenancy.is_ok()), name) {
            (None, _) => OwnershipLookup::Skipped,
            (Some(verified), Some(name)) if verified.contains(&fingerprint((&name, &object.uid))) => {
                OwnershipLookup::Skipped
            }
            (Some(_), Some(name)) => {
                stored = self.cluster.live().ownership(&name).await;
                match &stored {
                    Ok(found) => found.as_ref().into(),
                    Err(Unavailable::UnreadableOwnership(_)) => OwnershipLookup::Skipped,
                    Err(cause) => return Err(cause.clone().into()),
                }
            }
            (Some(_), None) => OwnershipLookup::Missing,
        };
        let facts = Facts::without_coder(self.config, &self.context).in_mode_of(&object.namespace).await;
        let (mut findings, mut object) = (audit::audit(facts, object).await, object.clone());
        findings.extend(audit::audit_target(facts, &object, lookup).await);
        let values = audit::safer_values(facts, &object, &findings).await;
        if !values.is_empty() && self.args.fix {
            let outcome = self.annotate(&object, &values).await;
            // What has been stored is mended, so the rest of the audit sees the object with it.
            for (key, value) in values.iter().filter(|_| outcome.is_ok() && !self.args.dry_run) {
                object.annotations.set(*key, Some(value));
                findings
                    .retain(|finding| finding.code != Code::LessSafe || finding.place != Place::Value(*key));
            }
            report.fixed(&object, &values, self.args.dry_run, outcome);
        } else if !values.is_empty() {
            report.fixable += 1;
        }
        add_published(self.published.as_ref(), &object, &mut findings);
        let on_delete = validate::predict_delete(facts, &object, Cascade::Background).await;
        report.note(stored_object, &on_delete, facts.mode);
        if audit::is_tenant_undecided(facts, &object).await {
            report.undecided.push(label(&object));
        }
        report.objects += 1;
        Ok(findings.iter().try_for_each(|finding| {
            report.finding(&object.namespace, &object.kind.name, &object.name, finding)
        })?)
    }
}
