//! `restore`: reads a backup or a dump, and brings back its Namespaces' policies and each of its objects.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use futures::stream::{self, StreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, Patch, ResourceExt};
use serde_json::Value;

use super::Transfer;
use super::input::Input;
use super::resume::{self, Backup, Resumed};
use crate::cli::connect::{self, Release};
use crate::cli::kubeconfig::Kubeconfig;
use crate::cli::output::{cell, notice, progress};
use crate::cli::{Out, Outcome};
use crate::cluster::{PATCH, POST};
use crate::model::{Ownership, count};

const CONCURRENCY: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The namespace of objects that name none [default: the context's]
    #[arg(short, long, value_name = "NS", value_parser = connect::name)]
    namespace: Option<String>,
    /// Say what would be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    release: Release,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let transfer =
        &Transfer::new(kubeconfig.connect().await?, &args.release, args.namespace.as_deref()).await?;
    let default_namespace = args.namespace.as_deref().unwrap_or(transfer.cluster.client.default_namespace());
    let Input { namespaces, objects, secrets, records, .. } =
        Input::read(&args.paths, &transfer.config, default_namespace)?;
    let backups: Vec<Backup> = objects
        .into_values()
        .map(|dump| {
            let secret = dump
                .secret_name()
                .and_then(|name| secrets.get(&(dump.object.namespace.clone(), name.to_owned())));
            Backup { secret: secret.cloned(), dump, owners: Value::Null }
        })
        .collect();
    // The sweeper may act at any moment, so the old records go before anything else.
    if !args.dry_run {
        transfer.remove_old_cleanup_records(&backups).await;
    }
    let mut absent = BTreeSet::new();
    for (name, (namespace, _)) in &namespaces {
        if !transfer.restore_namespace(name, namespace, args.dry_run).await? {
            absent.insert(name);
        }
    }

    let (progress, absent) = (progress("restoring objects")?, &absent);
    let restore = async |backup: &Backup| match absent.contains(&backup.dump.object.namespace) {
        true => match resume::skipped(&backup.dump) {
            Some(skipped) => Ok(skipped),
            None => transfer.check_needs(backup, None).await.map(|()| Resumed::Unchecked),
        },
        false => transfer.resume(backup, args.dry_run).await,
    };
    let restore_record = async |(name, record): (&String, &Ownership)| {
        let kept = record.status.kept_secret.as_ref();
        let secret = kept.and_then(|it| secrets.get(&(it.namespace.clone(), it.name.clone())));
        (
            transfer.restore_record(record, secret, args.dry_run).await,
            format!("CoderOwnership/{}", cell(name)),
        )
    };
    let labels = stream::iter(&backups).map(|it| it.dump.label());
    let of_objects = stream::iter(&backups).map(&restore).buffered(CONCURRENCY).zip(labels);
    let mut outcomes = of_objects.chain(stream::iter(&records).map(&restore_record).buffered(CONCURRENCY));
    let (mut problems, mut unchecked) = (0, 0);
    while let Some((outcome, label)) = outcomes.next().await {
        problems += usize::from(matches!(outcome, Err(_) | Ok(Resumed::Replaced)));
        unchecked += usize::from(matches!(outcome, Ok(Resumed::Unchecked)));
        let text = outcome.map_or_else(|error| format!("FAILED: {error:#}"), |resumed| resumed.to_string());
        progress.suspend(|| writeln!(out, "{label}: {text}").and_then(|()| out.flush()))?;
        progress.inc(1);
    }
    progress.finish_and_clear();
    if args.dry_run {
        notice(
            "a dry run cannot check that an organization's ID in a status is the target's, which the real run does",
        );
    }
    let result = match (problems, unchecked) {
        (0, 0) => count(0, "problem"),
        (0, _) => format!("{unchecked} not checked; create their Namespaces and run this again"),
        _ => format!("{}; mend those and run this again", count(problems, "problem")),
    };
    notice(&format!("{}, {result}", count(backups.len(), "governed object")));
    Ok(Outcome::from_findings(problems > 0))
}

impl Transfer {
    /// Creates the Namespace, or adds the policies and labels that it lacks. Returns whether it exists afterwards.
    async fn restore_namespace(&self, name: &str, wanted: &Value, dry_run: bool) -> anyhow::Result<bool> {
        let api = Api::<Namespace>::all(self.cluster.client.clone());
        let mut wanted: Namespace = serde_json::from_value(wanted.clone())?;
        let Some(stored) = self.call("read a Namespace", || api.get_opt(name)).await? else {
            if !dry_run {
                self.call("create a Namespace", || api.create(&POST, &wanted)).await?;
            }
            return Ok(!dry_run);
        };
        wanted.annotations_mut().retain(|key, _| !stored.annotations().contains_key(key));
        wanted.labels_mut().retain(|key, _| !stored.labels().contains_key(key));
        if !(dry_run || wanted.annotations().is_empty() && wanted.labels().is_empty()) {
            let patch = Patch::Merge(&wanted);
            self.call("annotate a Namespace", || api.patch(name, &PATCH, &patch)).await?;
        }
        Ok(true)
    }
}
