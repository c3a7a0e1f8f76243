//! `init`: reads a cluster in which nothing is installed, and prints a first values file for the chart.
//! Whatever comes from the cluster is written as JSON, which is also YAML, so that it can only ever be a value.

mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;

use futures::TryStreamExt;
use serde_json::json;
use survey::{Holdings, Survey};

use super::kubeconfig::Kubeconfig;
use super::output::notice;
use super::{Out, Outcome, controllers};
use crate::config::Config;
use crate::model::{account_namespace, count, first_few};

const PREAMBLE: &str = "# Values for the coder-lifecycle chart. Look at each comment before you install.
image:
  # SUPPLY: where you pushed the image.
  repository: coder-lifecycle
# SUPPLY: a Secret in the release's namespace for each deployment, with a Coder token under the key `token`.
";
const WARN: &str = "  # Change this to enforce once `coder-lifecycle audit` is clean.\n  mode: warn\n";

#[derive(clap::Args)]
pub struct Args {
    /// A configuration whose `kinds` describe kinds that are not built in. They are copied into the output
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Write `mode: enforce` in place of `mode: warn`
    #[arg(long)]
    enforce: bool,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let (config, cluster) = (Config::load(args.config.as_deref())?, kubeconfig.connect().await?);
    let mut survey = Survey::new(cluster.live().control_planes(None).await?);
    let (mut pages, mut objects) = (cluster.object_pages(&config.kinds, None), 0);
    while let Some(page) = pages.try_next().await? {
        page.iter().for_each(|object| survey.add(object));
        objects += page.len();
    }
    let controllers = controllers::find(&cluster, &config).await?;

    out.write_all(PREAMBLE.as_bytes())?;
    writeln!(out, "tokens:{}", if survey.deployments.is_empty() { " {}" } else { "" })?;
    for it in &survey.deployments {
        writeln!(out, "  {}: {{secretName: {}}}", json!(it.name), json!(format!("{}-token", it.name)))?;
    }
    write!(out, "config:\n{}", if args.enforce { "  mode: enforce\n" } else { WARN })?;
    write_controllers(&controllers, out)?;
    write_deployments(&survey, out)?;
    write_tenants(&survey, out)?;
    if let Some(kinds) = config.written_kinds() {
        writeln!(out, "  kinds: {kinds}")?;
    }
    notice(&format!(
        "found {} and {}",
        count(objects, "governed object"),
        count(survey.deployments.len(), "Coder deployment")
    ));
    Ok(Outcome::Fine)
}

/// Writes a key of the configuration under its comment.
fn setting(out: &mut Out, comment: &str, line: impl Display) -> std::io::Result<()> {
    writeln!(out, "  # {comment}\n  {line}")
}

fn write_controllers(controllers: &BTreeSet<String>, out: &mut Out) -> std::io::Result<()> {
    let comment = match controllers.is_empty() {
        true => {
            "SUPPLY: no controller was found. List its username, such as system:serviceaccount:coder-system:coder-k8s."
        }
        false => {
            "These ServiceAccounts may write the objects' status. Remove any that is not a Coder controller."
        }
    };
    setting(out, comment, format!("controllers: {}", json!(controllers)))?;
    // With a wrong guess the webhook would find no cleanup record, and admit a deletion that loses its target.
    let (comment, line) = match Vec::from_iter(BTreeSet::from_iter(
        controllers.iter().filter_map(|it| account_namespace(it)),
    ))[..]
    {
        [only] => ("This must be the", format!("operatorNamespace: {}", json!(only))),
        _ => ("SUPPLY: the", "# operatorNamespace: coder-system".into()),
    };
    setting(out, &format!("{comment} namespace in which coder-k8s runs."), line)
}

fn write_deployments(survey: &Survey, out: &mut Out) -> std::io::Result<()> {
    if survey.deployments.is_empty() {
        let comment = "SUPPLY: no Coder was found. Add one, as in `prod: {url: https://coder.example.com}`.";
        return setting(out, comment, "deployments: {}");
    }
    let comment = "Each token is sent to its deployment's url. If two entries are one Coder, make one an alias of the other.";
    setting(out, comment, "deployments:")?;
    survey.deployments.iter().try_for_each(|it| {
        let (name, url, aliases) = (json!(it.name), json!(it.urls[0]), json!(it.urls[1..]));
        writeln!(out, "    {name}:\n      url: {url}\n      aliases: {aliases}")
    })
}

fn write_tenants(survey: &Survey, out: &mut Out) -> std::io::Result<()> {
    // Namespaces that hold the same share one entry.
    let mut entries = BTreeMap::<(usize, Option<&String>, &Holdings), BTreeSet<&String>>::new();
    for (namespace, by_control_plane) in &survey.namespaces {
        let deployments: BTreeSet<usize> =
            by_control_plane.keys().map(|(_, deployment)| *deployment).collect();
        for ((control_plane, deployment), holdings) in by_control_plane {
            entries
                .entry((*deployment, (deployments.len() > 1).then_some(control_plane), holdings))
                .or_default()
                .insert(namespace);
        }
    }
    if !survey.unplaced.is_empty() {
        let namespaces = first_few(&Vec::from_iter(survey.unplaced.clone()));
        writeln!(
            out,
            "  # SUPPLY: entries for objects whose Coder or organization is not known, in {namespaces}."
        )?;
    }
    let comment = "This is what the objects declare today. Remove whatever a namespace should not hold.";
    setting(out, comment, if entries.is_empty() { "tenants: []" } else { "tenants:" })?;
    for ((deployment, control_plane, holdings), namespaces) in entries {
        let (namespaces, deployment) = (json!(namespaces), json!(survey.deployments[deployment].name));
        writeln!(out, "    - namespaces: {namespaces}\n      deployment: {deployment}")?;
        control_plane.iter().try_for_each(|name| writeln!(out, "      controlPlane: {}", json!(name)))?;
        writeln!(out, "      organizations: {}", json!(holdings.organizations))?;
        if holdings.deployment_wide {
            writeln!(out, "      deploymentWide: true")?;
        }
    }
    Ok(())
}
