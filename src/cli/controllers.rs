//! Finds the controllers by what RBAC lets them do.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};

use crate::cluster::{Cluster, Grant};
use crate::config::Config;
use crate::model::{Answer, GROUP, account_namespace};

/// The username of each ServiceAccount that may write a governed kind's status by a rule that names the
/// kind's group. A deployer's wildcard must not count, so one that covers the whole group does only if no rule is exact.
pub async fn find(cluster: &Cluster, config: &Config) -> Answer<BTreeSet<String>> {
    let (mut exact, mut broad) = (BTreeSet::new(), BTreeSet::new());
    for Grant { namespace, rules, subjects } in cluster.grants().await? {
        // The webhook may write status too, to resume a target. Only its own role lets it write ownerships by name.
        if rules.iter().any(|rule| may_write(rule, GROUP, "coderownerships")) {
            continue;
        }
        let grants = |resource: fn(&str) -> String| {
            rules.iter().any(|rule| {
                config.kinds.iter().any(|kind| may_write(rule, &kind.group, &resource(&kind.plural)))
            })
        };
        let accounts = subjects.iter().filter_map(|it| service_account(it, namespace.as_deref()));
        if grants(|plural| format!("{plural}/status")) {
            exact.extend(accounts);
        } else if grants(|_| "*".into()) {
            broad.extend(accounts);
        }
    }
    Ok(if exact.is_empty() { broad } else { exact })
}

fn may_write(rule: &PolicyRule, group: &str, resource: &str) -> bool {
    rule.api_groups.iter().flatten().any(|it| it == group)
        && rule.resources.iter().flatten().any(|it| it == resource)
        && rule.verbs.iter().any(|it| matches!(it.as_str(), "update" | "patch" | "*"))
}

fn service_account(subject: &Subject, binding_namespace: Option<&str>) -> Option<String> {
    match subject.kind.as_str() {
        "ServiceAccount" => {
            let namespace = subject.namespace.as_deref().or(binding_namespace)?;
            Some(format!("system:serviceaccount:{namespace}:{}", subject.name))
        }
        _ => account_namespace(&subject.name).map(|_| subject.name.clone()),
    }
}
