//! `plan`: says what applying manifests does to Coder. The effects are those that the webhook itself works out.

mod aggregated;
mod change;
mod declaration;
mod dry_run;
mod input;
mod manifests;
mod on_cluster;
mod patch;
mod recreation;
mod report;
mod simulation;

use std::path::PathBuf;

use anyhow::Context;
use change::Plan;
use manifests::Manifests;

use super::connect::{self, Release};
use super::kubeconfig::Kubeconfig;
use super::sources::Sources;
use super::{Out, Outcome};
use crate::policy::Effect;

#[derive(clap::Args)]
#[command(
    after_help = "Files and standard input must be rendered already. A folder must hold nothing but plain manifests."
)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The manifests as they were. With this no cluster is asked, and an object that is only in the base counts as deleted
    #[arg(long, value_name = "PATH")]
    base: Vec<PathBuf>,
    /// Count as deleted the applied objects in the manifests' namespaces that the manifests no longer have
    #[arg(long, conflicts_with = "base")]
    prune: bool,
    /// Prune only the objects that have these labels, written as for kubectl, such as app.kubernetes.io/instance=keys
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "prune")]
    selector: Option<String>,
    /// Exit with 1 if any object has one of these effects, or if the plan has a blind spot that could hide one
    #[arg(long, value_name = "EFFECT", value_delimiter = ',', value_parser = Effect::NAMES)]
    fail_on: Vec<String>,
    /// The namespace of objects that name none [default: the context's, or default with --base]
    #[arg(short, long, value_name = "NS", value_parser = connect::name)]
    namespace: Option<String>,
    /// markdown is fit to post on a pull request
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: report::Format,
    #[command(flatten)]
    release: Release,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let mut plan = Plan::default();
    match args.base.is_empty() {
        true => plan_on_cluster(args, kubeconfig, &mut plan).await?,
        false => plan_from_base(args, &mut plan).await?,
    }
    plan.mark_replaced_keys();
    plan.changes.sort_by(|a, b| a.object.cmp(&b.object));
    report::write(&plan, args.output, out)?;
    let fails = |change: &change::Change| change.refused || args.fail_on.iter().any(|it| it == change.effect);
    Ok(Outcome::from_findings(
        plan.changes.iter().any(fails) || (plan.has_blind_spot && !args.fail_on.is_empty()),
    ))
}

async fn plan_on_cluster(args: &Args, kubeconfig: &Kubeconfig, plan: &mut Plan) -> anyhow::Result<()> {
    let input = input::read(&args.sources, &args.sources.paths, &[])?;
    manifests::check_files(&input, plan)?;
    let cluster = kubeconfig.connect_for_watching().await?;
    let namespace = args.namespace.as_deref().unwrap_or(cluster.client.default_namespace());
    let config = args.release.config_for(&cluster, namespace).await?.0;
    let mut head = Manifests::read(&config, input, namespace)?;
    head.report_problems(&Manifests::default(), plan);
    head.used_namespaces.extend(args.namespace.clone());
    let prune = args.prune.then(|| args.selector.as_deref().unwrap_or_default());
    on_cluster::plan(&config, &cluster, &head, prune, plan).await
}

/// Each side's files are freed before the next is read.
async fn plan_from_base(args: &Args, plan: &mut Plan) -> anyhow::Result<()> {
    let (config, namespace) = (args.release.local_config()?, args.namespace.as_deref().unwrap_or("default"));
    let after = input::read(&args.sources, &args.sources.paths, &args.base)?;
    manifests::check_files(&after, plan)?;
    let mut head = Manifests::read(&config, after, namespace)?;
    let before = input::read(&args.sources, &args.base, &args.sources.paths).context("--base")?;
    manifests::check_base_files(&before, plan)?;
    let base = Manifests::read(&config, before, namespace).context("--base")?;
    head.report_problems(&base, plan);
    head.report_unseen_deletions(&base, plan);
    simulation::plan(&config, &base, &head, plan).await;
    Ok(())
}
