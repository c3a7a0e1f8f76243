//! Whether the controllers and the Coder tokens have the rights that they need.

use super::{CheckResult, Doctor, Failure};
use crate::admission::Diagnosis;
use crate::policy::has_controller;
use futures::TryStreamExt;

impl Doctor {
    pub async fn controllers(&self) -> CheckResult {
        let fix = "list each controller's exact username, such as system:serviceaccount:NAMESPACE:NAME, in config.controllers";
        if self.config.controllers.is_empty() {
            return Err(Failure::new(
                "it is empty, so whoever may write status can aim a controller at any Coder object",
                fix,
            ));
        }
        let mut unguarded = Vec::new();
        for kind in self.config.kinds.iter().filter(|kind| kind.has_status_fields()) {
            let live = self.cluster.with_default_timeout();
            // Where the kind is in use, since a controller's rights may be bound in its namespaces only.
            let first_page = self.cluster.object_pages(std::slice::from_ref(kind), None).try_next().await?;
            let objects = first_page.unwrap_or_default();
            let namespace = objects.first().map_or("", |object| &object.namespace);
            if live.is_installed(kind).await? && !has_controller(&self.config, &live, kind, namespace).await?
            {
                unguarded.push(kind.resource.as_str());
            }
        }
        if unguarded.is_empty() {
            return Ok("somebody in the list may write the status of each installed kind".into());
        }
        Err(Failure::new(
            format!("nobody in it may write the status of {}, so that is unguarded", unguarded.join(", ")),
            fix,
        ))
    }
}

pub fn token(deployment: &str, diagnosis: &Result<Diagnosis, String>) -> CheckResult {
    let diagnosis = diagnosis
        .as_ref()
        .map_err(|_| Failure::new("no replica could be asked", "mend the checks above first"))?;
    let (mut seen, mut problems) = (Vec::new(), std::collections::BTreeMap::<_, Vec<_>>::new());
    for token_access in diagnosis.tokens.iter().filter(|token_access| token_access.deployment == deployment) {
        match &token_access.problem {
            Some(problem) => problems.entry(problem).or_default().push(token_access.target_type.as_str()),
            None => seen.push(token_access.target_type.as_str()),
        }
    }
    if problems.is_empty() {
        return Ok(if seen.is_empty() {
            "no installed kind needs it".into()
        } else {
            format!("it sees every {}", seen.join(", "))
        });
    }
    let problems: Vec<String> =
        problems.iter().map(|(problem, types)| format!("{}: {problem}", types.join(", "))).collect();
    Err(Failure::new(
        problems.join("; "),
        "put a live token of a user who can read these types into the token's Secret",
    ))
}
