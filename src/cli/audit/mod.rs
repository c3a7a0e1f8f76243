//! `audit`: judges every stored object, a page at a time. Across pages it keeps only hashes.

mod report;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use kube::api::ListParams;
use report::Report;

use super::connect::{self, Kubeconfig, Release};
use super::output::{Format, notice};
use super::{Out, Outcome};
use crate::cluster::{Cluster, PAGE_SIZE};
use crate::config::Config;
use crate::model::{Annotations, Object, Ownership, fingerprint};
use crate::policy::audit::{self, Evidence};
use crate::policy::{ClusterFacts, Evaluator, Freshness, InMemoryCluster, NoCoder, ownership_name};

#[derive(clap::Args)]
pub struct Args {
    /// Audit one namespace
    #[arg(short, long, value_name = "NS", value_parser = connect::name)]
    namespace: Option<String>,
    /// Audit every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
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
    /// The Namespaces that have annotations, and the owners of the current page.
    context: InMemoryCluster,
    /// For each ID and name that is claimed, whether more than one object claims it.
    stakes: HashMap<u64, bool>,
    /// Of each bound and verified record with its holder's UID. `None` if records may not be read.
    verified_ownerships: Option<HashSet<u64>>,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let cluster = kubeconfig.connect().await?;
    let config = args.release.config(&cluster, &args.release.installation()).await?;
    let namespace = args.namespace.as_deref();
    // It draws only on a terminal.
    let progress =
        ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {msg}: {human_pos}")?);
    let mut report = Report::new(args.output, out, progress.clone());
    let mut audit = Audit {
        cluster: &cluster,
        config: &config,
        namespace,
        context: InMemoryCluster::default(),
        stakes: HashMap::new(),
        verified_ownerships: None,
    };

    progress.set_message("reading objects");
    if !config.tenants.is_empty() {
        cluster
            .each_page(&config.kinds, namespace, async |page| {
                for stake in page.iter().flat_map(|object| audit::stakes(&config, object)).flatten() {
                    audit.stakes.entry(stake).and_modify(|is_shared| *is_shared = true).or_insert(false);
                }
                progress.inc(page.len() as u64);
                Ok(())
            })
            .await?;
    }
    audit.read_ownerships(&mut report).await?;
    report.begin_findings()?;
    audit.read_namespaces(&mut report).await?;
    progress.set_message("auditing objects");
    progress.set_position(0);
    cluster
        .each_page(&config.kinds, namespace, async |page| {
            progress.inc(page.len() as u64);
            audit.audit_page(&page, &mut report).await
        })
        .await?;
    progress.finish_and_clear();
    Ok(Outcome::from_findings(report.finish()? > 0))
}

fn next_page(token: Option<String>) -> Option<ListParams> {
    token
        .filter(|token| !token.is_empty())
        .map(|token| ListParams::default().limit(PAGE_SIZE).continue_token(&token))
}

impl Audit<'_> {
    async fn read_ownerships(&mut self, report: &mut Report<'_>) -> anyhow::Result<()> {
        let (api, mut page) = (self.cluster.ownerships(), Some(ListParams::default().limit(PAGE_SIZE)));
        while let Some(parameters) = page {
            let list = match self
                .cluster
                .with_default_timeout()
                .call("list CoderOwnerships", api.list(&parameters))
                .await
            {
                Ok(list) => list,
                // Somebody who may see one namespace is rarely allowed the cluster-wide records.
                Err(cause) if self.namespace.is_some() => {
                    notice(&format!("ownership was not audited: {cause}"));
                    break;
                }
                Err(cause) => return Err(cause.into()),
            };
            let verified = self.verified_ownerships.get_or_insert_default();
            let ownerships = list.items.into_iter().map(Ownership::from);
            for ownership in
                ownerships.filter(|it| self.namespace.is_none_or(|name| name == it.spec.holder.namespace))
            {
                if ownership.is_released() {
                    report.retained(&ownership)?;
                } else if ownership.verified_since().is_some() && ownership.status.claim.is_none() {
                    verified.insert(fingerprint((ownership.name(), &ownership.spec.holder.uid)));
                }
            }
            page = next_page(list.metadata.continue_);
        }
        Ok(())
    }

    async fn read_namespaces(&mut self, report: &mut Report<'_>) -> anyhow::Result<()> {
        let cluster = self.cluster;
        let mut ingest = |name: &str, annotations: Arc<Annotations>| {
            let reported = audit::namespace_findings(&annotations)
                .iter()
                .try_for_each(|it| report.finding(name, "Namespace", name, it));
            if *annotations != Annotations::default() {
                self.context.namespaces.insert(name.to_owned(), annotations);
            }
            reported
        };
        if let Some(name) = self.namespace {
            return Ok(ingest(
                name,
                cluster.with_default_timeout().namespace(name, Freshness::Fresh).await?,
            )?);
        }
        let (api, mut page) =
            (Api::<Namespace>::all(cluster.client.clone()), Some(ListParams::default().limit(PAGE_SIZE)));
        while let Some(parameters) = page {
            let list = cluster.with_default_timeout().call("list Namespaces", api.list(&parameters)).await?;
            for namespace in &list.items {
                let json = serde_json::to_string(namespace)?;
                let raw = crate::reader::RawObject::parse(&json)?;
                ingest(raw.name(), Arc::new(raw.annotations()))?;
            }
            page = next_page(list.metadata.continue_);
        }
        Ok(())
    }

    async fn audit_page(&mut self, page: &[Arc<Object>], report: &mut Report<'_>) -> anyhow::Result<()> {
        self.context.owners.clear();
        for object in page {
            let live = self.cluster.with_default_timeout();
            for (kind, key) in self.config.owner_keys(object) {
                if !self.context.owners.contains_key(&key) {
                    let owner = live.object(kind, &key.namespace, &key.name, Freshness::Fresh).await?;
                    self.context.owners.extend(owner.map(|owner| (key, owner)));
                }
            }
            let ownership = match (
                &self.verified_ownerships,
                ownership_name(self.config, object).filter(|_| object.manages()),
            ) {
                (None, _) => None,
                (Some(verified), Some(name)) if verified.contains(&fingerprint((&name, &object.uid))) => None,
                (Some(_), Some(name)) => Some(live.ownership(&name).await?),
                (Some(_), None) => Some(None),
            };
            let is_shared = |stake| self.stakes.get(&stake) == Some(&true);
            let evidence = Evidence::new(
                ownership.as_ref().map(Option::as_ref),
                audit::stakes(self.config, object),
                is_shared,
            );
            let evaluator = Evaluator {
                config: self.config,
                cluster: &self.context,
                coder: &NoCoder,
                now: Timestamp::now(),
            };
            for finding in evaluator.audit(object, evidence).await {
                report.finding(&object.namespace, &object.kind.name, &object.name, &finding)?;
            }
        }
        report.objects += page.len();
        Ok(())
    }
}
