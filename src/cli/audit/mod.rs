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
use crate::model::{Marks, Object, Ownership, fingerprint};
use crate::policy::audit::{self, Evidence};
use crate::policy::{ClusterFacts, Freshness, Judge, Memory, NoCoder, ownership_name};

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
    surroundings: Memory,
    /// For each ID and name that is claimed, whether more than one object claims it.
    stakes: HashMap<u64, bool>,
    /// Of each bound and verified record with its holder's UID. `None` if records may not be read.
    sound_records: Option<HashSet<u64>>,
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
        surroundings: Memory::default(),
        stakes: HashMap::new(),
        sound_records: None,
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
    progress.set_message("judging objects");
    progress.set_position(0);
    cluster
        .each_page(&config.kinds, namespace, async |page| {
            progress.inc(page.len() as u64);
            audit.judge(&page, &mut report).await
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
            let list =
                match self.cluster.unhurried().call("list CoderOwnerships", api.list(&parameters)).await {
                    Ok(list) => list,
                    // Somebody who may see one namespace is rarely allowed the cluster-wide records.
                    Err(cause) if self.namespace.is_some() => {
                        notice(&format!("ownership was not audited: {cause}"));
                        break;
                    }
                    Err(cause) => return Err(cause.into()),
                };
            let sound = self.sound_records.get_or_insert_default();
            let records = list.items.into_iter().map(Ownership::from);
            for record in
                records.filter(|it| self.namespace.is_none_or(|name| name == it.spec.holder.namespace))
            {
                if record.is_released() {
                    report.retained(&record)?;
                } else if record.verified_since().is_some() && record.status.claim.is_none() {
                    sound.insert(fingerprint((record.name(), &record.spec.holder.uid)));
                }
            }
            page = next_page(list.metadata.continue_);
        }
        Ok(())
    }

    async fn read_namespaces(&mut self, report: &mut Report<'_>) -> anyhow::Result<()> {
        let cluster = self.cluster;
        let mut take_in = |name: &str, marks: Arc<Marks>| {
            let reported = audit::namespace_findings(&marks)
                .iter()
                .try_for_each(|it| report.finding(name, "Namespace", name, it));
            if *marks != Marks::default() {
                self.surroundings.namespaces.insert(name.to_owned(), marks);
            }
            reported
        };
        if let Some(name) = self.namespace {
            return Ok(take_in(name, cluster.unhurried().namespace(name, Freshness::Fresh).await?)?);
        }
        let (api, mut page) =
            (Api::<Namespace>::all(cluster.client.clone()), Some(ListParams::default().limit(PAGE_SIZE)));
        while let Some(parameters) = page {
            let list = cluster.unhurried().call("list Namespaces", api.list(&parameters)).await?;
            for namespace in &list.items {
                let json = serde_json::to_string(namespace)?;
                let raw = crate::reader::RawObject::parse(&json)?;
                take_in(raw.name(), Arc::new(raw.marks()))?;
            }
            page = next_page(list.metadata.continue_);
        }
        Ok(())
    }

    async fn judge(&mut self, page: &[Arc<Object>], report: &mut Report<'_>) -> anyhow::Result<()> {
        self.surroundings.owners.clear();
        for object in page {
            let live = self.cluster.unhurried();
            for (kind, key) in self.config.owner_keys(object) {
                if !self.surroundings.owners.contains_key(&key) {
                    let owner = live.object(kind, &key.namespace, &key.name, Freshness::Fresh).await?;
                    self.surroundings.owners.extend(owner.map(|owner| (key, owner)));
                }
            }
            let record =
                match (&self.sound_records, ownership_name(self.config, object).filter(|_| object.manages()))
                {
                    (None, _) => None,
                    (Some(sound), Some(name)) if sound.contains(&fingerprint((&name, &object.uid))) => None,
                    (Some(_), Some(name)) => Some(live.ownership(&name).await?),
                    (Some(_), None) => Some(None),
                };
            let is_shared = |stake| self.stakes.get(&stake) == Some(&true);
            let evidence = Evidence::new(
                record.as_ref().map(Option::as_ref),
                audit::stakes(self.config, object),
                is_shared,
            );
            let judge = Judge {
                config: self.config,
                cluster: &self.surroundings,
                coder: &NoCoder,
                now: Timestamp::now(),
            };
            for finding in judge.audit(object, evidence).await {
                report.finding(&object.namespace, &object.kind.name, &object.name, &finding)?;
            }
        }
        report.objects += page.len();
        Ok(())
    }
}
