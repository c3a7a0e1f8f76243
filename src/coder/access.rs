//! Whether a token can see what the webhook has to see, and if not, whose mistake that is.

use serde::{Deserialize, Serialize};

use super::Session;
use super::endpoint::Call;
use crate::model::{Declared, Reference, TargetType, Unavailable};
use crate::policy::CoderFacts;

/// Why a token cannot be used. Each cause needs a different fix, and they are in the order in which to mend them: while
/// there is no token, for example, nothing can be said about its rights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    NoToken,
    Unreachable,
    Refused,
    Organization,
    Rights,
    /// Coder took the token, but was too slow, failed, or answered with too much.
    Answer,
}

impl Session<'_> {
    /// Fails unless Coder answers, and takes the token.
    pub async fn check_connection(&self, deployment: &str) -> Result<(), (Cause, Unavailable)> {
        let unreachable = |error| (Cause::Unreachable, error);
        let endpoint = self.endpoint(deployment).await.map_err(unreachable)?;
        let request =
            endpoint.request(Call::Get(&["organizations", "default"], None)).map_err(unreachable)?;
        let outcome = tokio::time::timeout_at(self.deadline, endpoint.send_once(&request)).await;
        outcome.map_err(|_| unreachable(endpoint.timed_out(&request)))?.map(drop).map_err(|fault| {
            let cause = match fault.outcome {
                "no-token" => Cause::NoToken,
                "unauthorized" => Cause::Refused,
                "forbidden" => Cause::Rights,
                _ => Cause::Unreachable,
            };
            (cause, endpoint.count(fault))
        })
    }

    /// Fails unless the token can see every target of a type in an organization.
    pub async fn check_token_access(
        &self,
        deployment: &str,
        target_type: TargetType,
        organization: Option<&Reference>,
    ) -> Result<(), (Cause, Unavailable)> {
        // A made-up name is looked up, because a real look-up also reveals a missing licence, a missing route or a 403.
        let declared = Declared {
            target_type,
            name: "coder-lifecycle-doctor".into(),
            organization: organization.cloned(),
            owner: None,
        };
        if let Some(organization) = organization {
            let missing = |rest: String| {
                (
                    Cause::Organization,
                    super::failed(deployment, format!("has no organization {organization}{rest}")),
                )
            };
            let scope = self
                .scope(deployment, &declared)
                .await
                .map_err(|cause| missing(format!(" that the token can see ({cause})")))?;
            scope.organization.ok_or_else(|| missing(String::new()))?;
        }
        self.target_by_name(deployment, &declared).await.map(drop).map_err(|error| match error {
            Unavailable::Misconfigured(_) => (Cause::Rights, error),
            _ => (Cause::Answer, error),
        })
    }
}
