//! Whether the guards on Secrets and control planes are registered, and each retained object's Secret is guarded.

use std::sync::Arc;

use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};

use super::serving::{UPGRADE, fails_closed_for};
use super::{CheckResult, Doctor, Failure};
use crate::cli::audit::secrets::{self, Found};
use crate::cli::output::label;
use crate::cluster::DEFAULT_NAME;
use crate::model::{Answer, Code, ControlPlane, GROUP, first_few};
use crate::policy::audit::{stuck, stuck_namespace};

use crate::tls::registrations::both;

impl Doctor {
    pub async fn retain_guards(&self) -> CheckResult {
        let (cluster, release) = (&self.cluster, &self.installation.name);
        let [_, validating] = both(cluster, release).await?;
        for (group, plural) in
            [("", "secrets"), (GROUP, "coderownerships"), (ControlPlane::GROUP, ControlPlane::PLURAL)]
        {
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
        // With no kinds, the webhook takes no steps and the chart leaves the first policy out.
        let for_steps = (!self.config.kinds.is_empty()).then(|| format!("{release}-auto-detach"));
        for name in for_steps.into_iter().chain([format!("{DEFAULT_NAME}-retained")]) {
            for api in &apis {
                if cluster.live().get("read an admission policy", api, &name).await?.is_none() {
                    return Err(Failure::new(
                        format!("the admission policy {name} or its binding is missing"),
                        UPGRADE,
                    ));
                }
            }
        }
        Ok("Secrets and control planes are guarded, and the admission policies are in place".into())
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

    /// Fails if an object is stuck, or if the Secret of a retained one is not guarded.
    pub async fn guarded_secrets(&self) -> CheckResult {
        let (config, now) = (&self.config, Timestamp::now());
        let objects = self.cluster.object_pages(&config.kinds, None).try_concat().await?;
        let found = secrets::findings(&self.cluster, config, None, objects.iter().map(Arc::as_ref)).await?;
        let unguarded = found.into_iter().filter(|found| found.finding.code == Code::Stuck);
        let mut problems = Vec::from_iter(unguarded.map(|Found { namespace, kind, name, finding }| {
            format!("{namespace}/{kind}/{name}: {}", finding.text)
        }));
        for object in &objects {
            problems.extend(stuck(object, now).map(|finding| format!("{}: {}", label(object), finding.text)));
            if object.manages()
                && object.retains_credential()
                && !config.may_read_secrets_in(&object.namespace)
            {
                problems.push(format!(
                    "{}: it is retained, but `secretNamespaces` leaves its namespace out",
                    label(object)
                ));
            }
        }
        match problems.is_empty() {
            true => Ok("every retained object's Secret is guarded, and no object is stuck".into()),
            false => Err(Failure::new(
                first_few(&problems),
                "run `coder-lifecycle audit`, which gives the step for each",
            )),
        }
    }
}
