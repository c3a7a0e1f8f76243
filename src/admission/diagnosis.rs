//! Checks what `doctor` cannot see from outside: whether a replica's Coder tokens work from the replica's own network.
//! The replica returns the result in the message with which it denies a dry run, so `doctor` never needs a token.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use crate::cluster::Live;
use crate::coder::{Cause, Session};
use crate::config::Config;
use crate::metrics::METRICS;
use crate::model::{Code, Finding, Reference, TargetType};
use crate::review::Reply;

const MARKER: &str = "diagnosis: ";

#[derive(Serialize, Deserialize)]
pub struct Diagnosis {
    /// When the serving certificate expires, in Unix seconds.
    pub certificate_expiry: i64,
    pub tokens: Vec<TokenAccess>,
}

/// Whether one deployment's token can see every target of one type that its tenants may hold.
#[derive(Serialize, Deserialize)]
pub struct TokenAccess {
    pub deployment: String,
    pub target_type: TargetType,
    pub problem: Option<String>,
    pub cause: Cause,
}

impl Diagnosis {
    pub fn from_finding(finding: &Finding) -> Option<Self> {
        serde_json::from_str(finding.text.strip_prefix(MARKER)?).ok()
    }
}

/// Checks every deployment's token, and returns a denial whose message holds the [`Diagnosis`] as JSON.
pub async fn reply(config: &Config, cluster: Option<&Live<'_>>, coder: &Session<'_>) -> Reply {
    let mut types = BTreeSet::new();
    for kind in &config.kinds {
        if let (Some(target_type), Some(cluster)) = (kind.target_type, cluster)
            && cluster.is_installed(kind).await != Ok(false)
        {
            types.insert(target_type);
        }
    }
    let pairs = config
        .deployments
        .keys()
        .flat_map(|deployment| types.iter().map(move |target_type| (deployment, *target_type)));
    let checks: Vec<_> =
        pairs.map(|(deployment, target_type)| token_access(config, coder, deployment, target_type)).collect();
    let diagnosis = Diagnosis {
        certificate_expiry: METRICS.certificate_expiry_timestamp_seconds.get(),
        tokens: join_all(checks).await.into_iter().flatten().collect(),
    };
    let report = serde_json::to_string(&diagnosis).unwrap_or_default();
    Reply { denials: vec![Code::Unsupported.because(format!("{MARKER}{report}"))], ..Reply::default() }
}

/// Checks that a deployment's token can see targets of one type wherever a tenant may hold them. Returns `None` if no
/// tenant may hold that type in that deployment.
async fn token_access(
    config: &Config,
    coder: &Session<'_>,
    deployment: &str,
    target_type: TargetType,
) -> Option<TokenAccess> {
    let mut places: Vec<Option<&Reference>> = Vec::new();
    for tenant in config.tenants.iter().filter(|tenant| tenant.deployment == deployment) {
        if target_type.has_organization() {
            places.extend(tenant.organizations.iter().map(Some));
        } else if tenant.deployment_wide {
            places.push(None);
        }
    }
    let mut seen = BTreeSet::new();
    places.retain(|place| seen.insert(place.map(Reference::text)));
    places.first()?;
    let checks: Vec<_> = places
        .iter()
        .map(|organization| coder.check_token_access(deployment, target_type, *organization))
        .collect();
    let failure = match coder.check_connection(deployment).await {
        Ok(()) => join_all(checks).await.into_iter().find_map(Result::err),
        Err(failure) => Some(failure),
    };
    let (cause, problem) = failure.map(|(cause, problem)| (cause, problem.to_string())).unzip();
    Some(TokenAccess {
        deployment: deployment.to_owned(),
        target_type,
        problem,
        cause: cause.unwrap_or_default(),
    })
}
