//! Whether the controllers, the tenant entries and the Coder tokens reach what they are meant to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use futures::TryStreamExt;
use serde_json::Value;

use super::{CheckResult, Doctor, Failure};
use crate::admission::Diagnosis;
use crate::cli::controllers;
use crate::coder::Cause;
use crate::config::TOKEN_FOLDER;
use crate::model::{Answer, Object, count, first_few};
use crate::policy::adoption::has_controller;
use crate::policy::{Facts, deletion};

impl Doctor {
    pub async fn controllers(&self) -> CheckResult {
        let (mut unguarded, mut elsewhere) = (Vec::new(), Vec::new());
        for kind in &self.config.kinds {
            let live = self.cluster.live();
            if !kind.has_status_fields() || !live.is_installed(kind).await? {
                continue;
            }
            // Where the kind is in use, since a controller's rights may be bound in its namespaces only.
            let first_page = self.cluster.object_pages(std::slice::from_ref(kind), None).try_next().await?;
            let objects = first_page.unwrap_or_default();
            let sample = Object::blank(kind.clone(), objects.first().map_or("", |object| &object.namespace));
            if !has_controller(Facts::without_coder(&self.config, &live), kind, &sample.namespace).await? {
                unguarded.push(kind.resource.as_str());
            } else if kind.cleanup_record.is_some()
                && !deletion::knows_operator_namespace(Facts::without_coder(&self.config, &live), &sample)
                    .await?
            {
                elsewhere.push(kind.resource.as_str());
            }
        }
        if !unguarded.is_empty() {
            let problem = format!(
                "nobody in it may write the status of {}, so that is unguarded",
                unguarded.join(", ")
            );
            return Err(Failure::new(problem, self.controllers_to_set().await?));
        }
        if !elsewhere.is_empty() {
            return Err(Failure::new(
                format!(
                    "it does not show where the controller of {} keeps its cleanup records",
                    elsewhere.join(", ")
                ),
                "set config.operatorNamespace to the namespace in which coder-k8s runs",
            ));
        }
        Ok("somebody in the list may write the status of each installed kind".into())
    }

    async fn controllers_to_set(&self) -> Answer<String> {
        let found = controllers::find(&self.cluster, &self.config).await?;
        if found.is_empty() {
            return Ok(
                "install coder-k8s, or list your controller's exact username in config.controllers".into()
            );
        }
        Ok(format!(
            "set config.controllers: {}, which may write it, but leave out any that is no Coder controller",
            Value::from_iter(found)
        ))
    }

    pub async fn tenants(&self) -> CheckResult {
        let namespaces = self.cluster.namespaces(None).await?;
        let used: BTreeSet<_> =
            namespaces.iter().flat_map(|(name, it)| self.config.tenant_positions(name, &it.labels)).collect();
        let unused = (0..self.config.tenants.len()).filter(|position| !used.contains(position));
        match unused.map(|position| format!("tenants[{position}]")).collect::<Vec<_>>() {
            unused if unused.is_empty() => Ok("no entry is unused".into()),
            unused => Err(Failure::new(
                format!("no namespace matches {}", first_few(&unused)),
                "correct `namespaces` or `namespaceSelector` there, unless the namespace is still to come",
            )),
        }
    }

    pub fn token(&self, deployment: &str, diagnosis: &Result<Diagnosis, String>) -> CheckResult {
        let diagnosis = diagnosis
            .as_ref()
            .map_err(|_| Failure::new("no replica could be asked", "mend the checks above first"))?;
        let (mut seen, mut problems) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for access in diagnosis.tokens.iter().filter(|it| it.deployment == deployment) {
            match &access.problem {
                Some((cause, problem)) => {
                    problems.entry((*cause, problem)).or_default().push(access.target_type.as_str())
                }
                None => seen.push(access.target_type.as_str()),
            }
        }
        let Some((cause, _)) = problems.keys().next() else {
            return Ok(if seen.is_empty() {
                "no installed kind needs it".into()
            } else {
                format!("it sees every {}", seen.join(", "))
            });
        };
        let describe = |((cause, problem), types): (&(Cause, &String), &Vec<&str>)| match cause {
            Cause::Rights | Cause::Answer => format!("{}: {problem}", types.join(", ")),
            _ => (*problem).clone(),
        };
        Err(Failure::new(
            problems.iter().map(describe).collect::<Vec<_>>().join("; "),
            self.token_fix(deployment, *cause),
        ))
    }

    /// A control plane that is still starting, or that no object uses, only gets advice. The flag says that it has passed.
    pub fn control_planes(&self, diagnosis: &Diagnosis) -> (CheckResult, bool) {
        let all = &diagnosis.control_planes;
        let problems: Vec<String> = all
            .iter()
            .filter_map(|it| Some(format!("{}: {}", it.deployment, it.problem.as_ref()?)))
            .collect();
        if problems.is_empty() {
            return (
                Ok(format!("the operator's token works for {}", count(all.len(), "control plane"))),
                true,
            );
        }
        let fix = "mend that, or make its Coder a configured deployment under config.deployments and config.tenants";
        (
            Err(Failure::new(first_few(&problems), fix)),
            !all.iter().any(|it| it.is_in_use && it.problem.is_some()),
        )
    }

    fn token_fix(&self, deployment: &str, cause: Cause) -> String {
        match cause {
            Cause::NoToken => self.how_to_mount(deployment),
            Cause::Refused => "put a live token into the token's Secret".into(),
            Cause::Unreachable => {
                format!("check deployments.{deployment}.url, its caFile, and that the pods can reach it")
            }
            Cause::Organization => "correct that name under `organizations` in the tenant entries".into(),
            Cause::Answer => {
                "look at that Coder's health and at how many of these it has, since it took the token".into()
            }
            Cause::Rights => "put a token of a user who can read these types into the token's Secret".into(),
        }
    }

    fn how_to_mount(&self, deployment: &str) -> String {
        let (path, namespace) = (format!("{deployment}/token"), &self.installation.namespace);
        let volumes = self.pod.iter().flat_map(|pod| pod.volumes.iter().flatten());
        let mut secrets = volumes
            .filter_map(|it| it.projected.as_ref()?.sources.as_ref())
            .flatten()
            .filter_map(|it| it.secret.as_ref());
        let mounted = secrets
            .find_map(|it| Some((&it.name, &it.items.as_ref()?.iter().find(|item| item.path == path)?.key)));
        let is_read = self
            .config
            .deployments
            .get(deployment)
            .is_some_and(|it| it.token_file == Path::new(TOKEN_FOLDER).join(&path));
        match mounted {
            None => format!(
                "no token is mounted for it; set tokens.{deployment}.secretName in the chart's values"
            ),
            Some(_) if !is_read => format!(
                "remove deployments.{deployment}.tokenFile, which is not where the chart mounts the token"
            ),
            Some((secret, key)) => format!(
                "put the token into the Secret {namespace}/{secret} under the key {key:?}, and allow a minute for it to reach the pods"
            ),
        }
    }
}
