//! Whether the guards on Secrets and control planes are registered, and each retained object has its Secret kept.

use std::collections::HashSet;

use futures::TryStreamExt;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};

use super::serving::{UPGRADE, fails_closed_for};
use super::{CheckResult, Doctor, Failure};
use crate::cli::output::label;
use crate::cluster::{DEFAULT_NAME, InMemoryCluster};
use crate::model::{Answer, ControlPlane, count, first_few};
use crate::policy::audit::stuck_namespace;
use crate::policy::{Facts, keeping};
use crate::tls::registrations::both;

impl Doctor {
    pub async fn retain_guards(&self) -> CheckResult {
        let (cluster, release) = (&self.cluster, &self.installation.name);
        let [_, validating] = both(cluster, release).await?;
        for (group, plural) in [("", "secrets"), (ControlPlane::GROUP, ControlPlane::PLURAL)] {
            if !validating.webhooks.iter().any(|hook| fails_closed_for(hook, group, plural)) {
                return Err(Failure::new(
                    format!("no validating webhook fails closed for {plural}"),
                    UPGRADE,
                ));
            }
        }
        let apis = [
            cluster.api_of::<ValidatingAdmissionPolicy>(None),
            cluster.api_of::<ValidatingAdmissionPolicyBinding>(None),
        ];
        for name in [format!("{release}-auto-detach"), format!("{DEFAULT_NAME}-retained")] {
            for api in &apis {
                if cluster.live().get("read an admission policy", api, &name).await?.is_none() {
                    return Err(Failure::new(
                        format!("the admission policy {name} or its binding is missing"),
                        UPGRADE,
                    ));
                }
            }
        }
        Ok("Secrets and control planes are guarded, and both admission policies are in place".into())
    }

    pub async fn terminating_namespaces(&self) -> CheckResult {
        for (name, namespace) in self.cluster.namespaces(None).await? {
            if let Some(finding) = stuck_namespace(&name, &namespace)
                && self.has_credential_in(&name).await?
            {
                return Err(Failure::new(format!("Namespace {name} is stuck"), finding.text));
            }
        }
        Ok("none is being deleted with a retained credential in it".into())
    }

    async fn has_credential_in(&self, namespace: &str) -> Answer<bool> {
        let objects = self.cluster.object_pages(&self.config.kinds, Some(namespace)).try_concat().await?;
        let ownerships = self.cluster.ownership_pages().try_concat().await?;
        let mut kept = ownerships.iter().filter_map(|stored| stored.as_ownership().ok()?.status.kept_secret);
        Ok(objects.iter().any(|object| object.retains_credential())
            || kept.any(|secret| secret.namespace == namespace))
    }

    pub async fn kept_secrets(&self) -> CheckResult {
        let (mut holders, mut pages) = (HashSet::new(), self.cluster.ownership_pages());
        while let Some(page) = pages.try_next().await? {
            let keepers = page
                .iter()
                .filter_map(|stored| stored.as_ownership().ok())
                .filter(|ownership| ownership.status.kept_secret.is_some());
            holders.extend(keepers.map(|ownership| ownership.spec.holder.uid));
        }
        let memory =
            InMemoryCluster { namespaces: self.cluster.namespaces(None).await?, ..Default::default() };
        let (facts, mut problems) = (Facts::without_coder(&self.config, &memory), Vec::new());
        let mut pages = self.cluster.object_pages(&self.config.kinds, None);
        while let Some(page) = pages.try_next().await? {
            for object in page.iter().filter(|object| !object.terminating) {
                if object.is_held_by_webhook() {
                    problems.push(format!("{} is held", label(object)));
                } else if object.manages() && object.retains_credential() && !holders.contains(&object.uid) {
                    let obstacle = keeping::obstacle_to_keeping(facts, object).await.unwrap_or_default();
                    let why = obstacle.map(|obstacle| format!(", because {obstacle}")).unwrap_or_default();
                    problems.push(format!("{} has no kept Secret{why}", label(object)));
                }
            }
        }
        match problems.is_empty() {
            true => Ok(format!("{} kept, and no object is held", count(holders.len(), "Secret"))),
            false => Err(Failure::new(
                format!("{}: {}", count(problems.len(), "object"), first_few(&problems)),
                "read each object's Events with `kubectl describe`, and see that `tenants` and `secretNamespaces` cover it",
            )),
        }
    }
}
