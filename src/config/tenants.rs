//! Tenants: which namespaces may hold which Coder objects.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::tenant_index::TenantIndex;
use super::{Config, Deployment, Mode};
use crate::model::{Kind, Labels, Namespace, Reference, is_dns_label, is_qualified_name};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TenantEntry {
    namespaces: Option<Vec<String>>,
    namespace_selector: Option<SelectorEntry>,
    deployment: Option<String>,
    control_plane: Option<String>,
    organizations: Option<Vec<String>>,
    owners: Option<Vec<String>>,
    #[serde(default)]
    deployment_wide: bool,
    mode: Option<Mode>,
}

/// A LabelSelector in which a misspelt key is an error, because ignoring it would select more namespaces.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SelectorEntry {
    match_labels: Option<Labels>,
    match_expressions: Option<Vec<LabelSelectorRequirement>>,
}

#[derive(Clone, Debug)]
pub struct Tenant {
    /// Absent means any name.
    namespaces: Option<Vec<WildMatch>>,
    selector: Option<Selector>,
    /// The keys of the labels that `selector` reads.
    label_keys: Vec<String>,
    /// Absent means the Coder of the control plane that each object names.
    pub deployment: Option<String>,
    pub control_plane: Option<String>,
    /// Absent means all, which only an entry without a deployment can have.
    pub organizations: Option<Vec<Reference>>,
    /// Absent means anybody's.
    pub owners: Option<Vec<Reference>>,
    pub deployment_wide: bool,
    pub mode: Option<Mode>,
}

impl TenantEntry {
    /// The entry that applies if the configuration has none: each control plane is its own deployment.
    pub fn for_every_namespace() -> Self {
        Self { namespaces: Some(vec!["*".into()]), deployment_wide: true, ..Self::default() }
    }

    pub fn add_to(&self, index: &mut TenantIndex, position: usize) {
        let required_label =
            self.namespace_selector.as_ref().and_then(|it| it.match_labels.as_ref()?.first_key_value());
        match (&self.namespaces, required_label) {
            (Some(patterns), _) => patterns.iter().for_each(|pattern| index.add_pattern(position, pattern)),
            (None, Some((key, value))) => index.add_label(position, key, value),
            (None, None) => index.add_pattern(position, "*"),
        }
    }

    pub fn check(self, deployments: &BTreeMap<String, Deployment>) -> Result<Tenant, String> {
        if let Some(unknown) = self.deployment.as_ref().filter(|name| !deployments.contains_key(*name)) {
            let known: Vec<_> = deployments.keys().collect();
            return Err(format!(".deployment: {unknown:?} is not under deployments; use one of {known:?}"));
        }
        if self.namespaces.as_ref().map_or(self.namespace_selector.is_none(), Vec::is_empty) {
            return Err(".namespaces: name a namespace or a pattern such as team-a-*, or write only a namespaceSelector".into());
        }
        if let Some(bad) =
            self.namespaces.iter().flatten().find(|pattern| !is_dns_label(&pattern.replace('*', "x")))
        {
            return Err(format!(
                ".namespaces: {bad:?} matches no namespace; use lower case, digits, - and *"
            ));
        }
        let organizations = self.organizations.or(self.deployment.as_ref().map(|_| Vec::new()));
        if organizations.as_ref().is_some_and(Vec::is_empty) && !self.deployment_wide {
            return Err(
                ".organizations: the entry covers nothing; list one, or set deploymentWide: true".into()
            );
        }
        let owners = self.owners.as_deref().unwrap_or_default();
        for (key, names) in
            [("organizations", organizations.as_deref().unwrap_or_default()), ("owners", owners)]
        {
            if let Some(bad) =
                names.iter().find(|name| !is_principal(name) || (key == "owners" && *name == "me"))
            {
                return Err(format!(
                    ".{key}: {bad:?} names nothing definite; write a name or a hyphenated UUID"
                ));
            }
        }
        Ok(Tenant {
            namespaces: self
                .namespaces
                .map(|all| all.iter().map(|pattern| WildMatch::new(pattern)).collect()),
            label_keys: self.namespace_selector.iter().flat_map(SelectorEntry::keys).cloned().collect(),
            selector: self.namespace_selector.map(SelectorEntry::check).transpose()?,
            deployment: self.deployment,
            control_plane: self.control_plane,
            organizations: organizations
                .map(|names| names.iter().map(|name| Reference::organization(name)).collect()),
            owners: self.owners.map(|owners| owners.iter().map(|name| Reference::user(name)).collect()),
            deployment_wide: self.deployment_wide,
            mode: self.mode,
        })
    }
}

impl SelectorEntry {
    fn keys(&self) -> impl Iterator<Item = &String> {
        let expressions = self.match_expressions.iter().flatten().map(|it| &it.key);
        self.match_labels.iter().flat_map(Labels::keys).chain(expressions)
    }

    fn check(self) -> Result<Selector, String> {
        if let Some(bad) = self.keys().find(|key| !is_qualified_name(key)) {
            return Err(format!(
                ".namespaceSelector: {bad:?} is not a label's key; write one like example.com/team"
            ));
        }
        let Self { match_labels, match_expressions } = self;
        let selector = Selector::try_from(LabelSelector { match_labels, match_expressions })
            .map_err(|error| format!(".namespaceSelector.matchExpressions: {error}"))?;
        // Such a selector would hand the tenant to whoever creates a plain Namespace.
        if selector.matches(&Labels::new()) {
            return Err(
                ".namespaceSelector: it selects a Namespace without labels; require one under matchLabels"
                    .into(),
            );
        }
        Ok(selector)
    }
}

/// Whether the text names one definite organization or user.
pub fn is_principal(text: &str) -> bool {
    match Reference::user(text) {
        Reference::Name(name) => {
            is_dns_label(&name.to_ascii_lowercase()) && uuid::Uuid::try_parse(&name).is_err()
        }
        _ => true,
    }
}

impl Tenant {
    fn takes_name(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|patterns| patterns.iter().any(|it| it.matches(namespace)))
    }

    fn selects(&self, namespace: &str, labels: &Labels) -> bool {
        self.takes_name(namespace) && self.selector.as_ref().is_none_or(|it| it.matches(labels))
    }
}

impl Config {
    /// The positions in `tenants` of the entries that select a namespace.
    pub fn tenant_positions(&self, namespace: &str, labels: &Labels) -> Vec<usize> {
        let mut positions = self.tenant_index.candidates(namespace, labels);
        positions.retain(|position| self.tenants[*position].selects(namespace, labels));
        positions
    }

    pub fn tenants_of<'a>(&'a self, namespace: &str, labels: &Labels) -> impl Iterator<Item = &'a Tenant> {
        self.tenant_positions(namespace, labels).into_iter().map(|position| &self.tenants[position])
    }

    /// Whether a kind's names are checked against tenants. One that names neither a control plane nor a URL can only be
    /// placed in a configured deployment, so while no entry has one, nothing is known of its Coder.
    pub fn checks_names_of(&self, kind: &Kind) -> bool {
        kind.control_plane.is_some() || kind.url.is_some() || self.has_configured_tenants
    }

    /// The mode that is in force in a namespace. Where that depends on labels which are unknown, it is the strictest.
    pub fn mode_in(&self, namespace: &str, labels: Option<&Labels>) -> Mode {
        if self.tenant_mode.is_none() || namespace.is_empty() {
            return self.mode;
        }
        if labels.is_none() && self.reads_labels_of(namespace) {
            return self.strictest_mode();
        }
        let none = Labels::new();
        self.tenants_of(namespace, labels.unwrap_or(&none))
            .map(|it| it.mode.unwrap_or(self.mode))
            .min()
            .unwrap_or(self.mode)
    }

    /// A write that changes a Namespace's tenant is held to the stricter of the two modes.
    pub fn mode_of_namespace_write(&self, name: &str, old: Option<&Namespace>, new: &Namespace) -> Mode {
        let of = |namespace: &Namespace| self.mode_in(name, Some(&namespace.labels));
        of(new).min(of(old.unwrap_or(new)))
    }

    /// The mode for a write that can reach every namespace.
    pub fn strictest_mode(&self) -> Mode {
        self.tenant_mode.map_or(self.mode, |it| it.min(self.mode))
    }

    /// Whether this namespace's tenants depend on its labels.
    pub fn reads_labels_of(&self, namespace: &str) -> bool {
        let mut named = self
            .tenant_index
            .candidates(namespace, &Labels::new())
            .into_iter()
            .map(|position| &self.tenants[position]);
        self.tenant_index.has_labels()
            || named.any(|tenant| tenant.selector.is_some() && tenant.takes_name(namespace))
    }

    /// Whether other entries select the namespace once its labels have changed.
    pub fn changes_tenants(&self, namespace: &str, old: &Labels, new: &Labels) -> bool {
        self.tenant_positions(namespace, old) != self.tenant_positions(namespace, new)
    }

    /// Those of a Namespace's labels that any selector reads.
    pub fn tenant_labels(&self, labels: &Labels) -> Labels {
        let keys = self.tenants.iter().flat_map(|tenant| &tenant.label_keys);
        keys.filter_map(|key| Some((key.clone(), labels.get(key)?.clone()))).collect()
    }
}
