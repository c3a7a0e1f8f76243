//! `purge`: deletes in Coder the retained and leaked targets that have no object, and then their Secrets and ownerships.
//!
//! ```text
//! mark the ownership ─▶ delete the target ─▶ delete the Secret ─▶ delete the ownership
//! ```
//!
//! An object gets a target back only by a write of its ownership, and the webhook refuses that once the mark is there. The
//! ownership goes last, so a run that is killed leaves all that the next one needs.

mod eraser;
mod selection;
mod steps;

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use steps::{Purge, Standing};

use super::connect::{self, Release};
use super::kubeconfig::Kubeconfig;
use super::output::{cell, notice};
use super::users_coder::UsersCoder;
use super::{Out, Outcome};
use crate::model::{Holder, Ownership, count};

/// The mark guards one ownership. An object under another control plane of the same Coder is seen only by selecting again.
const RESELECT_AFTER: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("selection").required(true).multiple(true),
    after_help = "CODER_URL and CODER_SESSION_TOKEN say in which Coder to delete, as for Coder's own command line."
)]
pub struct Args {
    /// Only the targets with these names or IDs, as `audit` lists them
    #[arg(value_name = "TARGET", group = "selection")]
    targets: Vec<String>,
    /// Only the targets whose last object was in this namespace
    #[arg(short, long, value_name = "NS", value_parser = connect::name, group = "selection")]
    namespace: Option<String>,
    /// Only the targets that have had no object for this long, such as 30d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, group = "selection")]
    older_than: Option<Duration>,
    /// Delete without asking
    #[arg(short, long)]
    yes: bool,
    /// List what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    release: Release,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let coder = UsersCoder::from_environment()?;
    let cluster = kubeconfig.connect().await?;
    let config = args.release.config(&cluster).await?;
    let selection = selection::select(args, &cluster, &config).await?;
    selection.omissions.iter().for_each(|omission| notice(omission));

    let (session, mut rows) = (coder.session(), Vec::new());
    for ownership in &selection.ownerships {
        rows.push((ownership, steps::standing(&session, ownership).await?));
    }
    write_list(&rows, out)?;
    let mut left = rows.extract_if(.., |(_, standing)| !standing.can_be_purged()).count();
    if !args.dry_run && !rows.is_empty() && (args.yes || confirm(rows.len(), &coder)?) {
        let style = ProgressStyle::with_template("{bar:30} {human_pos}/{human_len} targets, {eta} to go")?;
        let (progress, mut purged) = (ProgressBar::new(rows.len() as u64).with_style(style), 0);
        let (purge, mut latest) =
            (Purge::new(&cluster, &config, &coder)?, selection::select(args, &cluster, &config).await?);
        for (ownership, _) in &rows {
            if latest.made_at.elapsed() > RESELECT_AFTER {
                latest = selection::select(args, &cluster, &config).await?;
            }
            match purge.carry_out(ownership, &latest).await {
                Ok(()) => purged += 1,
                Err(error) => progress.suspend(|| notice(&format!("{}: {error:#}", ownership.spec.target))),
            }
            progress.inc(1);
        }
        progress.finish_and_clear();
        left += rows.len() - purged;
        writeln!(out, "Purged {purged} of {}.", count(selection.ownerships.len(), "target"))?;
    } else if selection.ownerships.is_empty() {
        writeln!(out, "No retained or leaked target without an object matches, so nothing was deleted.")?;
    } else {
        writeln!(out, "Nothing was deleted.")?;
    }
    Ok(Outcome::from_findings(left > 0 || !selection.omissions.is_empty()))
}

fn write_list(rows: &[(&Ownership, Standing)], out: &mut Out) -> std::io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let mut table = out.table();
    writeln!(table, "TARGET\tTYPE\tID\tLAST HOLDER\tSINCE\tACTION")?;
    for (ownership, standing) in rows {
        let (target, Holder { namespace, kind, name, .. }) = (&ownership.spec.target, &ownership.spec.holder);
        let (holder, since) =
            (cell(&format!("{namespace}/{kind}/{name}")), ownership.abandoned_at().unwrap_or_default());
        let (name, action) = (cell(&target.name), standing.action());
        writeln!(table, "{name}\t{}\t{}\t{holder}\t{since}\t{action}", target.target_type, target.id)?;
    }
    table.flush()?;
    drop(table);
    out.flush()
}

fn confirm(total: usize, coder: &UsersCoder) -> anyhow::Result<bool> {
    ensure!(
        std::io::stdin().is_terminal(),
        "there is no terminal on which to ask, so nothing was deleted; pass --yes to delete these"
    );
    let total = count(total, "target");
    notice(&format!(
        "Whatever still uses them stops working. Type \"yes\" to purge {total} from {}",
        coder.url
    ));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(answer.trim() == "yes")
}
