//! Whether the webhook's ServiceAccount has the rights that the chart grants it.

use serde::Deserialize;

use super::{CheckResult, Doctor, Failure};
use crate::model::{Kind, Requester};
use crate::policy::{Access, ClusterFacts};

const PERMISSIONS: &str = include_str!("../../../charts/coder-lifecycle/permissions.yaml");

/// One rule of [`PERMISSIONS`], whose first lines describe the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    scope: RuleScope,
    when: Option<Feature>,
    #[serde(default)]
    for_each_kind: bool,
    group: String,
    resources: Vec<String>,
    #[serde(default)]
    name: String,
    verbs: Vec<String>,
}

#[derive(Deserialize)]
enum RuleScope {
    Cluster,
    Namespace,
    Operator,
    Secrets,
}

#[derive(Deserialize)]
enum Feature {
    #[serde(rename = "selfManagedCA")]
    SelfManagedCa,
}

impl Doctor {
    pub async fn rbac(&self) -> CheckResult {
        let account =
            format!("system:serviceaccount:{}:{}", self.installation.namespace, self.installation.name);
        let mut missing = Vec::new();
        for rule in serde_saphyr::from_str::<Vec<Rule>>(PERMISSIONS)? {
            let namespaces = self.namespaces_of(&rule);
            let kinds: Vec<Option<&Kind>> = match rule.for_each_kind {
                true => self.config.kinds.iter().map(|kind| Some(&**kind)).collect(),
                false => vec![None],
            };
            for (kind, namespace) in
                kinds.into_iter().flat_map(|kind| namespaces.iter().map(move |it| (kind, *it)))
            {
                let (group, name) = (&self.fill_in(&rule.group, kind), &self.fill_in(&rule.name, kind));
                for resource in &rule.resources {
                    let resource = &self.fill_in(resource, kind);
                    for verb in &rule.verbs {
                        let (main, subresource) = resource.split_once('/').unzip();
                        let access = Access {
                            verb,
                            group,
                            resource: main.unwrap_or(resource),
                            subresource,
                            namespace,
                            name,
                        };
                        if !self.cluster.live().allows(&Requester::named(&account), access).await? {
                            missing.push(format!("{verb} {resource} {name}").trim_end().to_owned());
                        }
                    }
                }
            }
        }
        if missing.is_empty() {
            return Ok(format!("{account} has what it needs"));
        }
        Err(Failure::new(
            format!("{account} may not {}", missing.join(", ")),
            "run `helm upgrade` to restore the chart's roles",
        ))
    }

    /// Where a rule is checked. An empty name stands for the whole cluster.
    fn namespaces_of(&self, rule: &Rule) -> Vec<&str> {
        let mut arguments =
            self.pod.iter().flat_map(|pod| &pod.containers).flat_map(|it| it.args.iter().flatten());
        let manages_its_ca = self.pod.is_some() && !arguments.any(|it| it.starts_with("--tls-cert"));
        match (&rule.when, &rule.scope) {
            (Some(Feature::SelfManagedCa), _) if !manages_its_ca => Vec::new(),
            (_, RuleScope::Cluster) => vec![""],
            (_, RuleScope::Secrets) => match &self.config.secret_namespaces {
                Some(names) => names.iter().map(String::as_str).collect(),
                None => vec![""],
            },
            (_, RuleScope::Namespace) => vec![&self.installation.namespace],
            (_, RuleScope::Operator) => Vec::from_iter(self.config.operator_namespace.as_deref()),
        }
    }

    fn fill_in(&self, text: &str, kind: Option<&Kind>) -> String {
        let text = text.replace("{release}", &self.installation.name);
        let Some(Kind { group, plural, resource, .. }) = kind else { return text };
        text.replace("{group}", group).replace("{plural}", plural).replace("{resource}", resource)
    }
}
