//! The file's shape, and the checks that a shape cannot express. Each problem starts with its key.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::tenant_index::TenantIndex;
use super::tenants::TenantEntry;
use super::{Config, Defaults, Deployment, Mode, TOKEN_FOLDER, kinds};
use crate::model::{Reconcile, account_namespace, base_url, is_dns_label};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct File {
    mode: Mode,
    defaults: Defaults,
    controllers: Option<Vec<String>>,
    stamp_defaults: Option<bool>,
    secret_namespaces: Option<Vec<String>>,
    operator_namespace: Option<String>,
    adoption_tolerance: Option<String>,
    deployments: Option<BTreeMap<String, DeploymentEntry>>,
    tenants: Option<Vec<TenantEntry>>,
    kinds: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DeploymentEntry {
    url: String,
    #[serde(default)]
    aliases: Vec<String>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

/// The username of coder-k8s, as its own manifests install it.
const DEFAULT_CONTROLLER: &str = "system:serviceaccount:coder-system:coder-k8s";
const REMOVED_KEYS: [&str; 3] = ["fullRetain", "autoDetach", "checkNames"];
const CHART_VALUES: &str = include_str!("../../charts/coder-lifecycle/values.yaml");

/// Parses a configuration, or a values file of the chart that has one under `config`.
pub fn parse(yaml: &str) -> Result<Config, String> {
    let (mut value, chart) = (yaml_value(yaml)?, yaml_value(CHART_VALUES)?);
    let keys = || value.as_object().into_iter().flat_map(Map::keys);
    let is_the_charts =
        |key: &String| chart.get(key).is_some() || ["global", "enabled"].contains(&key.as_str());
    if !keys().any(is_the_charts) {
        return from_value(value);
    }
    if let Some(stray) = keys().find(|key| !is_the_charts(key)) {
        return Err(format!(
            "{stray}: the chart has no such value; if it is a key of the configuration, put it under config"
        ));
    }
    let config = Some(value["config"].take()).filter(|it| !it.is_null());
    from_value(config.unwrap_or_else(|| Map::new().into())).map_err(|problem| format!("config.{problem}"))
}

fn from_value(value: Value) -> Result<Config, String> {
    if let Some(key) = REMOVED_KEYS.into_iter().find(|key| value.get(key).is_some()) {
        return Err(format!(
            "{key}: version 0.4.0 has removed this key, and always does what `true` did; delete it from the values, and \
             upgrade the webhook as CHANGELOG.md says"
        ));
    }
    let public_keys = ["mode", "defaults", "controllers", "stampDefaults", "operatorNamespace", "kinds"];
    let public_settings =
        public_keys.into_iter().filter_map(|key| Some((key, value.get(key)?.clone()))).collect();
    let says_delete = value.pointer("/defaults/deletionPolicy").is_some_and(|it| it == "delete");
    let file: File = typed("", value)?;
    if says_delete && file.defaults.reconcile_policy == Reconcile::Observe {
        return Err("defaults: observe conflicts with delete; write deletionPolicy: retain".into());
    }
    let controllers = file.controllers.filter(|names| !names.is_empty());
    let controllers = controllers.unwrap_or_else(|| vec![DEFAULT_CONTROLLER.to_owned()]);
    if let Some(bad) = controllers.iter().find(|name| name.is_empty() || name.contains('*')) {
        return Err(format!(
            "controllers: {bad:?} is not an exact username; write one like system:serviceaccount:NAMESPACE:NAME"
        ));
    }
    if file.secret_namespaces.as_ref().is_some_and(Vec::is_empty) {
        return Err(
            "secretNamespaces: the list is empty, so no Secret could be kept; list the namespaces that have \
                    Coder objects, or remove the key to cover them all"
                .into(),
        );
    }
    if let Some(bad) = file.secret_namespaces.iter().flatten().find(|name| !is_dns_label(name)) {
        return Err(format!("secretNamespaces: {bad:?} is not a namespace's name; list each one in full"));
    }
    if let Some(bad) = file.operator_namespace.as_ref().filter(|name| !is_dns_label(name)) {
        return Err(format!(
            "operatorNamespace: {bad:?} is not a namespace's name; write one like coder-system"
        ));
    }
    let deployments = file.deployments.unwrap_or_default().into_iter().map(|(name, entry)| {
        let deployment = entry.check(&name).map_err(|problem| format!("deployments.{name}{problem}"))?;
        Ok((name, deployment))
    });
    let deployments = deployments.collect::<Result<_, String>>()?;
    let mut tenant_index = TenantIndex::default();
    let tenants = file.tenants.filter(|entries| !entries.is_empty());
    let has_default_tenants = tenants.is_none();
    let tenants =
        tenants.unwrap_or_else(|| vec![TenantEntry::for_every_namespace()]).into_iter().enumerate().map(
            |(index, entry)| {
                entry.add_to(&mut tenant_index, index);
                entry.check(&deployments).map_err(|problem| format!("tenants[{index}]{problem}"))
            },
        );
    let tenants = tenants.collect::<Result<Vec<_>, _>>()?;
    Ok(Config {
        release: env!("CARGO_PKG_NAME").into(),
        public_settings,
        mode: file.mode,
        tenant_mode: tenants.iter().filter_map(|it| it.mode).min(),
        defaults: file.defaults,
        account: None,
        secret_namespaces: file.secret_namespaces,
        stamp_defaults: file.stamp_defaults.unwrap_or(true),
        is_operator_namespace_given: file.operator_namespace.is_some(),
        operator_namespace: file
            .operator_namespace
            .or_else(|| controllers.iter().find_map(|name| account_namespace(name)).map(str::to_owned)),
        controllers,
        adoption_tolerance: tolerance(file.adoption_tolerance.as_deref().unwrap_or("10m"))?,
        has_default_tenants,
        has_configured_tenants: tenants.iter().any(|tenant| tenant.deployment.is_some()),
        tenants,
        tenant_index,
        deployments,
        kinds: kinds::merged(file.kinds.unwrap_or_default())?,
    })
}

/// The one document of a YAML text. An empty text is an empty map.
pub fn yaml_value(yaml: &str) -> Result<Value, String> {
    // Hundreds of tenant entries may well share one anchor, which the default budget takes for an attack.
    let options =
        serde_saphyr::options! { budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false } };
    let documents =
        serde_saphyr::from_str_multiple_with_options::<Value, Vec<_>>(yaml, options).map_err(|error| {
            let problem = match error.without_snippet() {
                serde_saphyr::Error::DuplicateMappingKey { .. } => {
                    "this key is a duplicate; keep one".to_owned()
                }
                other => format!("this is not valid YAML: {other}"),
            };
            let at = error.location().map(|at| format!("line {}, column {}: ", at.line(), at.column()));
            at.unwrap_or_default() + &problem
        })?;
    let mut documents = documents.into_iter().filter(|document| !document.is_null());
    match (documents.next(), documents.next()) {
        (only, None) => Ok(only.unwrap_or_else(|| Map::new().into())),
        _ => Err("it holds several YAML documents; keep one".into()),
    }
}

/// Deserializes `value`, naming the key of whatever is wrong. `prefix` is the key of `value` itself.
pub fn typed<T: DeserializeOwned>(prefix: &str, value: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().to_string();
        match format!("{prefix}.{path}").trim_matches('.') {
            "" => error.inner().to_string(),
            key => format!("{key}: {}", error.inner()),
        }
    })
}

fn tolerance(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(365 * 24 * 3600);
    humantime::parse_duration(text).ok().filter(|duration| allowed.contains(duration)).ok_or_else(|| {
        format!("adoptionTolerance: {text:?} is not a duration between 1s and 365d; write one like 10m")
    })
}

impl DeploymentEntry {
    fn check(self, name: &str) -> Result<Deployment, String> {
        if !is_dns_label(name) {
            return Err(": the name is not a DNS label; use up to 63 lower-case letters, digits and -".into());
        }
        let url = |key: &str, text: &String| base_url(text).map_err(|problem| format!(".{key}: {problem}"));
        Ok(Deployment {
            url: url("url", &self.url)?,
            aliases: self.aliases.iter().map(|it| url("aliases", it)).collect::<Result<_, _>>()?,
            token_file: self.token_file.unwrap_or_else(|| format!("{TOKEN_FOLDER}/{name}/token").into()),
            ca_file: self.ca_file,
        })
    }
}
