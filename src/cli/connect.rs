//! Finds the installation that a command is about, and loads its configuration.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::notice;
use crate::cluster::crds::{LifecycleStatus, STATUS_NAME, Summary};
use crate::cluster::{Cluster, DEFAULT_NAME, Installation, unless};
use crate::config::Config;
use crate::model::{Kind, Quoted, ShellWord};

/// A flag and its value as they would be typed into a shell, after a space.
pub fn typed_flag(flag: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!(" --{flag} {}", ShellWord(&value.to_string()))).unwrap_or_default()
}

/// Which installation a command is about.
#[derive(clap::Args)]
pub struct Release {
    /// The Helm release's name, or its fullnameOverride
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME, value_parser = name)]
    release: String,
    /// The Helm release's namespace
    #[arg(long, value_name = "NS", default_value = DEFAULT_NAME, value_parser = name)]
    release_namespace: String,
    /// Use this configuration, or these chart values, instead of the installed one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Release {
    pub fn installation(&self) -> Installation {
        Installation { name: self.release.clone(), namespace: self.release_namespace.clone() }
    }

    /// For a command that asks no cluster.
    pub fn local_config(&self) -> anyhow::Result<Config> {
        Ok(Config::load(self.config.as_deref())?)
    }

    /// The flags that name this installation again, for a command that we suggest.
    pub fn flags(&self) -> String {
        let named = |flag, name: &str| typed_flag(flag, Some(name).filter(|it| *it != DEFAULT_NAME));
        named("release", &self.release)
            + &named("release-namespace", &self.release_namespace)
            + &typed_flag("config", self.config.as_deref().map(Path::display))
    }

    pub async fn config(&self, cluster: &Cluster) -> anyhow::Result<Config> {
        let (name, namespace) = (&self.release, &self.release_namespace);
        self.readable_config(cluster).await?.with_context(|| {
            format!("reading the ConfigMap {namespace}/{name} is forbidden to you; ask for that right, or pass --config")
        })
    }

    /// The whole configuration if the caller may read it. Otherwise the excerpt in the namespace's LifecycleStatus,
    /// together with that status.
    pub async fn config_for(
        &self,
        cluster: &Cluster,
        namespace: &str,
    ) -> anyhow::Result<(Config, Option<Summary>)> {
        if let Some(config) = self.readable_config(cluster).await? {
            return Ok((config, None));
        }
        let (statuses, live) =
            (Api::<LifecycleStatus>::namespaced(cluster.client.clone(), namespace), cluster.live());
        let status = live
            .call("read the LifecycleStatus", statuses.get_opt(STATUS_NAME))
            .await?
            .and_then(|it| it.status);
        let summary = status.filter(|it| !it.config.is_empty()).unwrap_or_else(|| {
            notice(&format!(
                "namespace {namespace} has no LifecycleStatus yet, so the built-in configuration is assumed"
            ));
            Summary::default()
        });
        Ok((Config::parse("the LifecycleStatus", &summary.config)?, Some(summary)))
    }

    /// Returns `None` if the caller may not read the installed configuration.
    pub async fn readable_config(&self, cluster: &Cluster) -> anyhow::Result<Option<Config>> {
        if self.config.is_some() {
            return self.local_config().map(Some);
        }
        let (name, namespace) = (&self.release, &self.release_namespace);
        let maps: Api<ConfigMap> = Api::namespaced(cluster.client.clone(), namespace);
        let map = cluster.live().call("read the installed configuration", unless(403, maps.get(name))).await;
        let map = map.map_err(|cause| {
            anyhow::anyhow!(
                "{cause}; name the installation with --release and --release-namespace, or pass --config. If nothing is \
                 installed yet, `coder-lifecycle init` writes one"
            )
        })?;
        let (Some(map), origin) = (map, format!("the ConfigMap {namespace}/{name}")) else { return Ok(None) };
        let yaml = map.data.and_then(|mut data| data.remove("config.yaml"));
        Ok(Some(Config::parse(&origin, &yaml.with_context(|| format!("{origin} has no config.yaml"))?)?))
    }
}

/// Validates the name of a namespace or a release, which is later put into URLs without escaping.
pub fn name(text: &str) -> Result<String, String> {
    let problem =
        || format!("{} is not a Kubernetes name; use lower-case letters, digits and -", Quoted(text));
    crate::model::is_dns_label(text).then(|| text.to_owned()).ok_or_else(problem)
}

/// Parses `KIND/NAME` from the command line.
pub fn find_object<'a>(config: &'a Config, text: &'a str) -> anyhow::Result<(&'a Arc<Kind>, &'a str)> {
    let (kind, name) =
        text.split_once('/').context("name the object as KIND/NAME, such as coderprovisioner/ci")?;
    Ok((find_kind(config, kind)?, name))
}

/// Finds a kind by any name that kubectl takes or prints: the kind or the plural, with or without the group.
fn find_kind<'a>(config: &'a Config, text: &str) -> anyhow::Result<&'a Arc<Kind>> {
    let (name, group) = text.split_once('.').map_or((text, None), |(name, group)| (name, Some(group)));
    let is_meant = |kind: &&Arc<Kind>| {
        [&kind.name, &kind.plural].iter().any(|it| it.eq_ignore_ascii_case(name))
            && group.is_none_or(|it| it == kind.group)
    };
    let known = || config.kinds.iter().map(|kind| kind.resource.as_str()).collect::<Vec<_>>().join(", ");
    match config.kinds.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [kind] => Ok(kind),
        [] => {
            bail!("{} is not a governed kind, so no policy protects it; these are: {}", Quoted(text), known())
        }
        _ => bail!("{} is ambiguous; write one of {}", Quoted(text), known()),
    }
}
