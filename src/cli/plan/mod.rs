//! `plan`: says what applying manifests does to Coder. The effects are those that the webhook itself works out.

mod change;
mod dry_run;
mod manifests;
mod on_cluster;
mod patch;
mod report;
mod simulation;

use std::path::PathBuf;

use change::Plan;
use manifests::Manifests;

use super::connect::{self, Kubeconfig, Release};
use super::sources::Sources;
use super::{Out, Outcome};
use crate::policy::Effect;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The manifests as they were. With this no cluster is asked, and an object that is only in the base counts as deleted
    #[arg(long, value_name = "PATH")]
    base: Vec<PathBuf>,
    /// Count as deleted the applied objects in the manifests' namespaces that the manifests no longer have
    #[arg(long, conflicts_with = "base")]
    prune: bool,
    /// Exit with 1 if any object has one of these effects, or if a changed chart or kustomization, or a broken base, could hide one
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
    if args.base.is_empty() {
        let (head, cluster) = (args.sources.read()?, kubeconfig.connect().await?);
        let namespace = args.namespace.as_deref().unwrap_or(cluster.client.default_namespace());
        let config = args.release.config_for(&cluster, namespace).await?.0;
        let mut head = Manifests::to_apply(&config, &head, namespace, &mut plan)?;
        head.used_namespaces.extend(args.namespace.clone());
        on_cluster::plan(&config, &cluster, &head, args.prune, &mut plan).await?;
    } else {
        let (config, namespace) =
            (args.release.local_config()?, args.namespace.as_deref().unwrap_or("default"));
        let after = args.sources.read_at(&args.sources.paths, &args.base)?;
        let before = args.sources.read_at(&args.base, &args.sources.paths)?;
        let head = Manifests::to_apply(&config, &after, namespace, &mut plan)?;
        let base = Manifests::applied(&config, &before, namespace, &mut plan)?;
        if after.unrendered != before.unrendered {
            plan.has_blind_spot = true;
            plan.notes.insert("A kustomization, a patch or a Helm chart has changed, and this plan does not show what that does. Plan the rendered output instead.".into());
        }
        simulation::plan(&config, &base, &head, &mut plan).await;
    }
    plan.changes.iter_mut().for_each(change::Change::count_name_clash);
    plan.changes.sort_by(|a, b| a.object.cmp(&b.object));
    report::write(&plan, args.output, out)?;
    let fails = |change: &change::Change| change.refused || args.fail_on.iter().any(|it| it == change.effect);
    Ok(Outcome::from_findings(
        plan.changes.iter().any(fails) || (plan.has_blind_spot && !args.fail_on.is_empty()),
    ))
}
