//! `doctor`: checks an installation from outside, and asks a replica for what only it can see.

mod access;
mod keeping;
mod rbac;
mod serving;

use std::io::Write;

use clap::builder::styling::AnsiColor;
use futures::TryStreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::PodSpec;
use kube::{Api, ResourceExt};
use serde::Serialize;

use super::connect::Release;
use super::kubeconfig::Kubeconfig;
use super::output::{Format, label};
use super::{Out, Outcome};
use crate::cluster::{Cluster, InMemoryCluster, Installation};
use crate::config::{Config, Mode};
use crate::model::{Code, Namespace, count, first_few};
use crate::policy::{Facts, validate};

#[derive(clap::Args)]
pub struct Args {
    /// Fail if any retained target depends on the webhook alone, as a check before uninstalling
    #[arg(long)]
    uninstall: bool,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    release: Release,
}

#[derive(Serialize)]
struct Check {
    name: String,
    passed: bool,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

/// What is wrong, and its fix.
struct Failure(String, String);

impl Failure {
    fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self(message.into(), fix.into())
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error.to_string(), "run doctor as a cluster administrator, against a cluster that answers")
    }
}

/// What was seen, or what is wrong.
type CheckResult = Result<String, Failure>;

fn check(name: impl Into<String>, result: CheckResult) -> Check {
    match result {
        Ok(message) => Check { name: name.into(), passed: true, message, fix: None },
        Err(Failure(message, fix)) => Check { name: name.into(), passed: false, message, fix: Some(fix) },
    }
}

struct Doctor {
    cluster: Cluster,
    config: Config,
    installation: Installation,
    /// The pod of the webhook's Deployment, unless that cannot be read.
    pod: Option<PodSpec>,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let cluster = kubeconfig.connect().await?;
    let installation = args.release.installation();
    let config = args.release.config(&cluster).await?;
    let deployments = Api::<Deployment>::namespaced(cluster.client.clone(), &installation.namespace);
    let deployment = cluster.live().call("read the Deployment", deployments.get(&installation.name)).await;
    let doctor = Doctor {
        pod: deployment.ok().and_then(|deployment| deployment.spec?.template.spec),
        cluster,
        config,
        installation,
    };

    // This comes first, because the checks that call the webhook gain from its wait.
    let lease = doctor.lease().await;
    let diagnosis = doctor.diagnosis().await;
    let mut checks = vec![
        check("registration", doctor.registration().await),
        check("certificate", doctor.certificate(&diagnosis).await),
        check("enforcement", doctor.enforcement().await),
        check("lease", lease),
        check("rbac", doctor.rbac().await),
        check("controllers", doctor.controllers().await),
        check("ownerships", doctor.ownerships().await),
        // A tenant entry may well be written before its namespace is, so this check only advises.
        Check { passed: true, ..check("tenants", doctor.tenants().await) },
        Check { passed: true, ..check("mode", doctor.mode().await) },
        check("guards", doctor.retain_guards().await),
        check("namespaces", doctor.terminating_namespaces().await),
        check("secrets", doctor.guarded_secrets().await),
    ];
    if let Some((result, passed)) = diagnosis.as_ref().ok().map(|diagnosis| doctor.control_planes(diagnosis))
    {
        checks.push(Check { passed, ..check("control planes", result) });
    }
    for name in doctor.config.deployments.keys() {
        checks.push(check(format!("token {name}"), doctor.token(name, &diagnosis)));
    }
    checks.push(check("uninstall", doctor.exposed_objects(args.uninstall).await));

    if args.output == Format::Json {
        out.json(&serde_json::json!({ "checks": checks }))?;
    } else {
        for Check { name, passed, message, fix } in &checks {
            let (word, style) = match (passed, fix) {
                (true, None) => ("pass", out.style(AnsiColor::Green)),
                (true, Some(_)) => ("warn", out.style(AnsiColor::Yellow)),
                (false, _) => ("FAIL", out.style(AnsiColor::Red)),
            };
            writeln!(out, "{style}{word}{style:#}  {name}: {message}")?;
            fix.iter().try_for_each(|fix| writeln!(out, "      fix: {fix}"))?;
        }
    }
    Ok(Outcome::from_findings(checks.iter().any(|check| !check.passed)))
}

impl Doctor {
    /// Where warn mode is in force.
    async fn mode(&self) -> CheckResult {
        let (config, namespaces) = (&self.config, self.cluster.namespaces(None).await?);
        let differs = |(name, namespace): &(&String, &Namespace)| {
            config.mode_in(name, Some(&namespace.labels)) != config.mode
        };
        let others: Vec<String> = namespaces.iter().filter(differs).map(|(name, _)| name.clone()).collect();
        if config.mode == Mode::Warn || !others.is_empty() {
            let place = match (others.is_empty(), config.mode) {
                (true, _) => String::new(),
                (false, Mode::Warn) => format!(" everywhere but in {}", first_few(&others)),
                (false, Mode::Enforce) => format!(" in {}", first_few(&others)),
            };
            let text = format!("it is warn{place}, so a mistake that destroys nothing gets only a warning");
            Err(Failure::new(text, "set mode: enforce once `coder-lifecycle audit` is clean"))
        } else {
            Ok("it is enforce".into())
        }
    }

    async fn ownerships(&self) -> CheckResult {
        let (mut pages, mut unreadable) = (self.cluster.ownership_pages(), Vec::new());
        while let Some(page) = pages.try_next().await? {
            unreadable.extend(
                page.iter().filter(|stored| stored.as_ownership().is_err()).map(ResourceExt::name_any),
            );
        }
        if unreadable.is_empty() {
            return Ok("every CoderOwnership can be decoded".into());
        }
        Err(Failure::new(
            format!(
                "{} cannot be decoded, which keeps a target from being adopted: {}",
                count(unreadable.len(), "CoderOwnership"),
                first_few(&unreadable)
            ),
            "correct each with `kubectl edit coderownership NAME`, or delete it if no object manages its target",
        ))
    }

    /// Objects whose target only the webhook keeps from being deleted.
    async fn exposed_objects(&self, is_uninstalling: bool) -> CheckResult {
        const MAX_NAMED: usize = 50;
        let (mut named, mut total) = (Vec::new(), 0);
        let control_planes = self.cluster.live().control_planes(None).await?;
        let mut cluster = InMemoryCluster { control_planes, ..InMemoryCluster::default() };
        if let Some(namespace) = &self.config.operator_namespace {
            cluster.config_maps = Ok(self.cluster.config_map_names(namespace).await?);
        }
        let facts = Facts::without_coder(&self.config, &cluster);
        let mut pages = self.cluster.object_pages(&self.config.kinds, None);
        while let Some(page) = pages.try_next().await? {
            for object in page {
                if validate::predict_unreviewed_delete(facts, &object).await.has(Code::WouldDelete) {
                    total += 1;
                    named.extend((total <= MAX_NAMED).then(|| label(&object)));
                }
            }
        }
        if total == 0 {
            return Ok("no retained target depends on the webhook alone".into());
        }
        if !is_uninstalling {
            return Ok(format!(
                "only the webhook keeps the targets of {}; --uninstall lists them",
                count(total, "object")
            ));
        }
        let more = if total > MAX_NAMED { ", ..." } else { "" };
        Err(Failure::new(
            format!(
                "uninstalling would expose {} whose deletion only the webhook refuses: {}{more}",
                count(total, "object"),
                named.join(", ")
            ),
            "go on if these objects may lose that protection. To keep a target without its object, delete the object before you \
             uninstall. `coder-lifecycle explain` says what that does",
        ))
    }
}
