//! The command line, with one module for each subcommand. The admission rules that they apply are in `crate::policy`.

mod adopt;
mod audit;
mod check;
mod connect;
mod controllers;
mod doctor;
mod explain;
mod init;
mod kubeconfig;
mod output;
mod plan;
mod published;
mod purge;
mod serve;
mod sources;
mod transfer;
mod users_coder;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use output::{Out, notice};

/// Keeps Kubernetes controllers from losing or taking over Coder objects by accident.
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 fine, 1 findings, 2 could not run.")]
struct Cli {
    #[command(flatten)]
    kubeconfig: kubeconfig::Kubeconfig,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the admission webhook
    Serve(serve::Args),
    /// Print a first values file for the chart, from what the cluster holds
    Init(init::Args),
    /// Check manifests offline, and show the policies that each object would get
    #[command(after_long_help = include_str!("help/check.txt"))]
    Check(check::Args),
    /// Say what applying manifests does to Coder
    #[command(after_long_help = include_str!("help/plan.txt"))]
    Plan(plan::Args),
    /// Say what deleting an object does to Coder, and why
    #[command(after_long_help = include_str!("help/explain.txt"))]
    Explain(explain::Args),
    /// List what is unprotected, held or wrong, and the retained targets that have no object
    #[command(after_long_help = include_str!("help/audit.txt"))]
    Audit(audit::Args),
    /// Add coder.com/adopt to manifests, finding each target in Coder by name
    #[command(after_long_help = include_str!("help/adopt.txt"))]
    Adopt(adopt::Args),
    /// Print the governed objects with their status and Secrets. The output holds credentials
    #[command(after_long_help = include_str!("help/backup.txt"))]
    Backup(transfer::backup::Args),
    /// Bring objects back from a backup or a dump, with their targets unchanged
    #[command(after_long_help = include_str!("help/restore.txt"))]
    Restore(transfer::restore::Args),
    /// Give an object another name or namespace, with its target unchanged
    #[command(after_long_help = include_str!("help/move.txt"))]
    Move(transfer::relocate::Args),
    /// Delete in Coder the retained and leaked keys and proxies that have no object
    #[command(after_long_help = include_str!("help/purge.txt"))]
    Purge(purge::Args),
    /// Check that an installation works
    #[command(after_long_help = include_str!("help/doctor.txt"))]
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Fine = 0,
    Findings = 1,
    CouldNotRun = 2,
}

impl Outcome {
    fn from_findings(any: bool) -> Self {
        if any { Self::Findings } else { Self::Fine }
    }
}

/// The cluster's flags are accepted anywhere on a command line, but only the commands that use them show them.
fn command() -> clap::Command {
    let command = Cli::command();
    let hidden: Vec<_> =
        command.get_arguments().filter(|it| it.is_global_set()).map(|it| it.clone().hide(true)).collect();
    let offline = ["check", "adopt", "completions"].into_iter();
    offline.fold(command, |command, name| command.mut_subcommand(name, |it| it.args(&hidden)))
}

/// Runs the `coder-lifecycle` program with this process's arguments.
pub fn run() -> ExitCode {
    let mut command = command();
    if std::env::args_os()
        .next()
        .is_some_and(|path| path.to_string_lossy().ends_with("kubectl-coder_lifecycle"))
    {
        command = command.bin_name("kubectl coder-lifecycle");
    }
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    let outcome = dispatch(cli).unwrap_or_else(|error| {
        notice(&format!("error: {error:#}"));
        Outcome::CouldNotRun
    });
    ExitCode::from(outcome as u8)
}

fn dispatch(Cli { kubeconfig, command }: Cli) -> anyhow::Result<Outcome> {
    // Only `serve` uses several threads, and at most four. The API server becomes the bottleneck long before four are
    // busy, so more would only use memory.
    let mut runtime = match std::thread::available_parallelism().map_or(1, usize::from) {
        cores @ 2.. if matches!(command, Command::Serve(_)) => {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.worker_threads(cores.min(4));
            builder
        }
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().max_blocking_threads(8).build()?;
    let out = &mut Out::new();
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(args) => serve::run(args, &kubeconfig, out).await,
            Command::Init(args) => init::run(&args, &kubeconfig, out).await,
            Command::Check(args) => check::run(&args, out).await,
            Command::Plan(args) => plan::run(&args, &kubeconfig, out).await,
            Command::Explain(args) => explain::run(&args, &kubeconfig, out).await,
            Command::Audit(args) => audit::run(&args, &kubeconfig, out).await,
            Command::Adopt(args) => adopt::run(&args, out).await,
            Command::Backup(args) => transfer::backup::run(&args, &kubeconfig, out).await,
            Command::Restore(args) => transfer::restore::run(&args, &kubeconfig, out).await,
            Command::Move(args) => transfer::relocate::run(&args, &kubeconfig, out).await,
            Command::Purge(args) => purge::run(&args, &kubeconfig, out).await,
            Command::Doctor(args) => doctor::run(&args, &kubeconfig, out).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut self::command(), "coder-lifecycle", &mut script);
                std::io::Write::write_all(out, &script)?;
                Ok(Outcome::Fine)
            }
        }
    });
    // Do not wait for blocking tasks, so that a hung DNS look-up cannot delay the exit.
    runtime.shutdown_background();
    std::io::Write::flush(out)?;
    outcome
}
