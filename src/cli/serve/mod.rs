//! `serve`: starts the listeners, certificates, watches and background work, and shuts them down in order.

mod standalone;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::connect;
use super::kubeconfig::Kubeconfig;
use super::{Out, Outcome};
use crate::admission::{Admission, Backend};
use crate::background::{Background, reconciler};
use crate::cluster::{Cluster, DEFAULT_NAME, Installation};
use crate::coder::Coder;
use crate::config::Config;
use crate::logging;
use crate::server::{self, Address, Shutdown};
use crate::tls::files::Files;
use crate::tls::{Lifetimes, Managed, Serving};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration [default: the built-in kinds and defaults]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve /mutate and /validate over HTTPS
    #[arg(long, value_name = "ADDR", default_value = ":8443")]
    listen: Address,
    /// Where to serve /healthz, /readyz and /metrics over HTTP
    #[arg(long, value_name = "ADDR", default_value = ":8080")]
    admin_listen: Address,
    /// The namespace of the installation
    #[arg(short, long, value_name = "NS", default_value = DEFAULT_NAME, value_parser = connect::name)]
    namespace: String,
    /// The name of the Helm release, and so of the Service, the Lease and the registrations
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME, value_parser = connect::name)]
    release: String,
    /// Serve this certificate, reloaded when it changes [default: one from a self-managed CA]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Require callers to show a certificate from this CA
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// Run on loopback with no cluster, taking Namespaces from the manifests at PATH
    #[arg(long, value_name = "PATH", num_args = 0..)]
    standalone: Option<Vec<PathBuf>>,
    /// How long to serve on after SIGTERM [default: 5s, or none with --standalone]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    shutdown_delay: Option<Duration>,
    /// How long a self-managed CA lasts
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = lifetime)]
    ca_lifetime: Duration,
    /// How long a new CA is trusted before it signs, and an old one after
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = lifetime)]
    ca_overlap: Duration,
    /// How long a replica's self-managed certificate lasts
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = lifetime)]
    leaf_lifetime: Duration,
    /// The form of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,
    /// error, warn, info or debug. Decisions are logged at info
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(36_500 * 24 * 3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|it| allowed.contains(it))
        .ok_or("write a time from 1s to 36500d, like 24h")
}

pub async fn run(args: Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let _logs = logging::start(args.log_format, args.log_level);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut config = Config::load(args.config.as_deref())?;
    config.release.clone_from(&args.release);
    config.account = Some(format!("system:serviceaccount:{}:{}", args.namespace, args.release));
    let config = Arc::new(config);
    anyhow::ensure!(
        args.ca_overlap * 4 <= args.ca_lifetime,
        "--ca-overlap must be at most a quarter of --ca-lifetime"
    );
    let (cluster, backend) = match &args.standalone {
        Some(paths) => (None, Backend::Standalone(standalone::cluster(paths, &config)?.into())),
        None => {
            let cluster = Arc::new(
                kubeconfig
                    .connect_for_watching()
                    .await
                    .context("serve needs a cluster, unless you pass --standalone")?,
            );
            (Some(Arc::clone(&cluster)), Backend::Cluster(cluster))
        }
    };
    let coder = Coder::new(&config, cluster.clone().map(|cluster| cluster as _));
    let coder =
        Arc::new(coder.with_context(|| args.config.clone().unwrap_or_default().display().to_string())?);
    let listener = server::bind("--listen", args.listen, cluster.is_none()).await?;
    let admin_listener = server::bind("--admin-listen", args.admin_listen, cluster.is_none()).await?;
    let (address, admin_address) = (listener.local_addr()?, admin_listener.local_addr()?);

    let mut tasks = JoinSet::new();
    let (serving, shutdown) = (Arc::new(Serving::default()), Arc::new(Shutdown::default()));
    let installation = Installation { name: args.release.clone(), namespace: args.namespace.clone() };
    keep_certificate(&args, cluster.clone().map(|it| (it, installation.clone())), &serving, &mut tasks)?;
    let resign = CancellationToken::new();
    let mut background = JoinSet::new();
    if let Some(cluster) = cluster.clone() {
        let (config, coder) = (Arc::clone(&config), Arc::clone(&coder));
        let (watched, kinds) = (Arc::clone(&cluster), config.kinds.clone());
        tasks.spawn(async move { watched.watch(&kinds).await });
        let (written, of) = (Arc::clone(&cluster), installation.clone());
        tasks.spawn(async move { written.events.write(&written, &of).await });
        let work = Arc::new(Background { config, cluster, coder, installation, leading: Default::default() });
        background.spawn(Arc::clone(&work).run(resign.clone()));
        // This outlasts the election, because a replica that is draining still admits deletions.
        tasks.spawn(async move { reconciler::run(&work).await });
    }
    let router = server::router(Admission { config: Arc::clone(&config), coder, backend });
    let acceptor = serving.acceptor(args.client_ca.as_deref())?;
    let reviews = tokio::spawn(server::serve_reviews(listener, acceptor, router, Arc::clone(&shutdown)));
    let is_standalone = cluster.is_none();
    tasks.spawn(server::serve_admin(admin_listener, Arc::clone(&shutdown), move || match &cluster {
        _ if !serving.is_ready() => Some("waiting for a certificate"),
        Some(cluster) => cluster.cache.unready_reason(),
        None => None,
    }));
    tracing::info!(%address, %admin_address, version = env!("CARGO_PKG_VERSION"), mode = ?config.mode, "listening");
    if is_standalone {
        standalone::print_example(out, &config, address, args.tls_cert.is_none())?;
    }

    let default_delay = Duration::from_secs(if is_standalone { 0 } else { 5 });
    let delay = tokio::select! {
        _ = terminate.recv() => args.shutdown_delay.unwrap_or(default_delay),
        _ = interrupt.recv() => Duration::ZERO,
        // These tasks should never end. Without one the replica would serve from stale data, so it exits to be
        // restarted.
        Some(ended) = tasks.join_next() => anyhow::bail!("a background task ended: {ended:?}"),
        Some(ended) = background.join_next() => anyhow::bail!("the background work ended: {ended:?}"),
    };
    tracing::info!(?delay, "shutting down");
    shutdown.begin();
    resign.cancel();
    tokio::time::sleep(delay).await;
    shutdown.close();
    reviews.await?;
    background.join_next().await;
    Ok(Outcome::Fine)
}

/// Starts the task that provides the serving certificate and keeps it current. `installed` is `None` with
/// `--standalone`.
fn keep_certificate(
    args: &Args,
    installed: Option<(Arc<Cluster>, Installation)>,
    serving: &Arc<Serving>,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<()> {
    let serving = Arc::clone(serving);
    let files = match (args.tls_cert.clone().zip(args.tls_key.clone()), installed) {
        (Some((certificate, key)), _) => Files { certificate, key },
        (None, None) => Files::standalone()?,
        (None, Some((cluster, installation))) => {
            let lifetimes =
                Lifetimes { ca: args.ca_lifetime, leaf: args.leaf_lifetime, overlap: args.ca_overlap };
            tasks.spawn(async move {
                Managed { cluster: &cluster, installation: &installation, serving: &serving, lifetimes }
                    .run()
                    .await
            });
            return Ok(());
        }
    };
    let loaded = files.load(&serving)?;
    tasks.spawn(async move { files.reload(&serving, loaded).await });
    Ok(())
}
