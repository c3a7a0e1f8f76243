//! The configuration file, parsed and checked once at start-up.

mod excerpt;
mod file;
mod kinds;
mod tenant_index;
mod tenants;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
pub use tenants::{Tenant, is_principal};
use url::Url;

use crate::model::{Deletion, Finding, Kind, Object, ObjectKey, Policy, Reconcile, base_url};
use crate::text::Text;

/// Where the chart mounts each deployment's token, as `<deployment>/token`.
pub const TOKEN_FOLDER: &str = "/var/run/secrets/coder";

/// The stricter one is the lesser.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Warn,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Warn => "warn",
        }
    }

    /// Whether the finding refuses the request. Otherwise it becomes a warning.
    pub fn denies(self, finding: &Finding) -> bool {
        self == Self::Enforce || !finding.is_soft
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Defaults {
    pub deletion_policy: Deletion,
    pub reconcile_policy: Reconcile,
}

impl Defaults {
    pub fn of<P: Policy>(self) -> P {
        // The two policies have no value in common.
        P::parse(self.deletion_policy.as_str()).or(P::parse(self.reconcile_policy.as_str())).unwrap_or(P::LAX)
    }
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub url: Url,
    pub aliases: Vec<Url>,
    pub token_file: PathBuf,
    pub ca_file: Option<PathBuf>,
}

impl Deployment {
    /// Whether `url` is this deployment's own URL or one of its aliases.
    pub fn is_at(&self, url: &str) -> bool {
        base_url(url).is_ok_and(|url| self.url == url || self.aliases.contains(&url))
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    /// The Helm release, whose name starts those of the roles that messages mention. It is not in the file.
    pub release: String,
    /// The webhook's own username, which is not in the file either. Only `serve` knows it.
    pub account: Option<String>,
    /// The top-level mode. [`Self::mode_in`] gives the one that is in force in a namespace.
    pub mode: Mode,
    /// The strictest mode that a tenant entry sets, if any sets one.
    pub tenant_mode: Option<Mode>,
    pub defaults: Defaults,
    pub controllers: Vec<String>,
    /// Whether `delete` and `manage` are written onto an object that gets them only from `defaults`.
    pub stamp_defaults: bool,
    /// The only namespaces in which the webhook may read Secrets. `None` means all.
    pub secret_namespaces: Option<Vec<String>>,
    /// Where the operator keeps its cleanup records. It is `None` only if no controller is a ServiceAccount.
    pub operator_namespace: Option<String>,
    /// If this is false, `operator_namespace` is only taken from `controllers`.
    pub is_operator_namespace_given: bool,
    pub adoption_tolerance: Duration,
    pub deployments: BTreeMap<String, Deployment>,
    pub tenants: Vec<Tenant>,
    /// Whether `tenants` is not set, so that it has the one default entry.
    pub has_default_tenants: bool,
    /// Whether any tenant entry has a `deployment`.
    has_configured_tenants: bool,
    tenant_index: tenant_index::TenantIndex,
    pub kinds: Vec<Arc<Kind>>,
    /// The keys of the file that say nothing about any tenant, as they were written.
    public_settings: serde_json::Value,
}

#[derive(Debug, thiserror::Error)]
#[error("{file}: {problem}")]
pub struct ConfigError {
    file: String,
    problem: String,
}

impl Config {
    /// Reads `path`, or gives the built-in configuration without one.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        let Some(path) = path else { return Self::parse("the built-in configuration", "") };
        let file = path.display().to_string();
        match Text::read(path) {
            // A command that has failed to write the file leaves it so, and the built-in configuration has other tenants.
            Ok(text)
                if text
                    .content
                    .split(['\n', '\r'])
                    .map(str::trim)
                    .all(|line| ["", "---", "null"].contains(&line) || line.starts_with('#')) =>
            {
                Err(ConfigError {
                    file,
                    problem: "it is empty; for the built-in configuration, write {} in it".into(),
                })
            }
            Ok(text) => Self::parse(&file, &text.content),
            Err(problem) => Err(ConfigError { file, problem: problem.to_string() }),
        }
    }

    /// `file` is what errors call the text.
    pub fn parse(file: &str, yaml: &str) -> Result<Self, ConfigError> {
        file::parse(yaml).map_err(|problem| ConfigError { file: file.to_owned(), problem })
    }

    pub fn may_read_secrets_in(&self, namespace: &str) -> bool {
        self.secret_namespaces.as_ref().is_none_or(|names| names.iter().any(|name| name == namespace))
    }

    pub fn is_controller(&self, username: &str) -> bool {
        self.controllers.iter().any(|name| name == username)
    }

    pub fn is_webhook(&self, username: &str) -> bool {
        self.account.as_deref() == Some(username)
    }

    pub fn kind_by_resource(&self, group: &str, plural: &str) -> Option<&Arc<Kind>> {
        self.kinds.iter().find(|kind| kind.plural == plural && kind.group == group)
    }

    /// Where the object's governed owners would be stored.
    pub fn owner_keys(&self, object: &Object) -> impl Iterator<Item = ObjectKey> {
        object.owners.iter().filter_map(|owner| {
            let kind = self.kind_by_name(owner.group(), &owner.kind)?;
            Some(ObjectKey::new(kind, &object.namespace, &owner.name))
        })
    }

    pub fn kind_by_name(&self, group: &str, name: &str) -> Option<&Arc<Kind>> {
        self.kinds.iter().find(|kind| kind.name == name && kind.group == group)
    }
}
