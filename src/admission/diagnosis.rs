//! Checks what `doctor` cannot see from outside: whether a replica's Coder tokens work from the replica's own network.
//! The replica returns the result in the message with which it denies a dry run, so `doctor` never needs a token.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{join, join_all};
use serde::{Deserialize, Serialize};

use crate::cluster::Live;
use crate::coder::{Cause, Session};
use crate::config::Config;
use crate::metrics::METRICS;
use crate::model::{Code, ControlPlane, Finding, Object, Reference, TargetType};
use crate::policy::tenancy::{self, Tenancy};
use crate::policy::{Facts, Freshness};
use crate::review::Reply;

const MARKER: &str = "diagnosis: ";
/// So many can be asked within one review, and fit into its message.
const MAX_CONTROL_PLANES: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Diagnosis {
    /// When the serving certificate expires, in Unix seconds.
    pub certificate_expiry: i64,
    pub tokens: Vec<TokenAccess>,
    pub control_planes: Vec<ControlPlaneAccess>,
}

/// Whether one deployment's token can see every target of one type that its tenants may hold.
#[derive(Serialize, Deserialize)]
pub struct TokenAccess {
    pub deployment: String,
    pub target_type: TargetType,
    pub problem: Option<(Cause, String)>,
}

/// Whether the webhook can ask the Coder of a control plane that is its own deployment.
#[derive(Serialize, Deserialize)]
pub struct ControlPlaneAccess {
    pub deployment: String,
    pub problem: Option<String>,
    /// It is ready and governed objects use it, so a problem will not pass by itself and refuses writes.
    pub is_in_use: bool,
}

impl Diagnosis {
    pub fn from_finding(finding: &Finding) -> Option<Self> {
        serde_json::from_str(finding.text.strip_prefix(MARKER)?).ok()
    }
}

/// Checks every deployment's token, and returns a denial whose message holds the [`Diagnosis`] as JSON.
pub async fn reply(facts: Facts<'_>, cluster: Option<&Live<'_>>, coder: &Session<'_>) -> Reply {
    let config = facts.config;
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
    let (tokens, control_planes) = join(join_all(checks), control_plane_access(facts, cluster, coder)).await;
    let diagnosis = Diagnosis {
        certificate_expiry: METRICS.certificate_expiry_timestamp_seconds.get(),
        tokens: tokens.into_iter().flatten().collect(),
        control_planes,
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
    for tenant in config.tenants.iter().filter(|tenant| tenant.deployment.as_deref() == Some(deployment)) {
        if target_type.has_organization() {
            places.extend(tenant.organizations.iter().flatten().map(Some));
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
    let problem = failure.map(|(cause, problem)| (cause, problem.to_string()));
    Some(TokenAccess { deployment: deployment.to_owned(), target_type, problem })
}

async fn control_plane_access(
    facts: Facts<'_>,
    cluster: Option<&Live<'_>>,
    coder: &Session<'_>,
) -> Vec<ControlPlaneAccess> {
    let Some(cluster) = cluster else { return Vec::new() };
    let all = cluster.control_planes(None).await.unwrap_or_default();
    let checks = all
        .iter()
        .take(MAX_CONTROL_PLANES)
        .map(|((namespace, name), plane)| check_control_plane(facts, coder, (namespace, name), plane));
    join_all(Vec::from_iter(checks)).await.into_iter().flatten().collect()
}

/// Returns `None` for a control plane that the tenant entries do not make a deployment of its own.
async fn check_control_plane(
    facts: Facts<'_>,
    coder: &Session<'_>,
    (namespace, name): (&str, &str),
    plane: &ControlPlane,
) -> Option<ControlPlaneAccess> {
    let (deployment, labels) = (
        ControlPlane::deployment(namespace, name),
        tenancy::labels(facts, namespace, Freshness::Cached).await.ok()?,
    );
    let any_object = Object::blank(Arc::default(), namespace);
    Tenancy::under(facts.config, &any_object, &labels, name)
        .filter(|tenancy| tenancy.deployment == deployment)?;
    let mut objects = facts.cluster.cached_objects(namespace);
    objects.retain(|object| {
        object.declared().is_some() && (&*object.identity.control_plane == name || object.kind.url.is_some())
    });
    let (problem, is_lasting) = match tenancy::why_no_token(facts, namespace, plane) {
        Some(why) => (Some(why.to_owned()), true),
        None => (
            coder.check_connection(&deployment).await.err().map(|(_, cause)| cause.to_string()),
            plane.is_up(),
        ),
    };
    Some(ControlPlaneAccess { deployment, problem, is_in_use: is_lasting && !objects.is_empty() })
}
