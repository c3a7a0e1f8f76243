//! What `doctor` cannot see from outside: whether a replica's tokens work, over its own network. The replica
//! reports it in the refusal of a dry run, so no token ever leaves its pod.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use crate::cluster::Live;
use crate::coder::Session;
use crate::config::Config;
use crate::metrics::METRICS;
use crate::model::{Code, Reference, TargetType};
use crate::review::Reply;

const MARKER: &str = "diagnosis: ";

#[derive(Serialize, Deserialize)]
pub struct Diagnosis {
    /// Unix seconds.
    pub certificate_expiry: i64,
    pub tokens: Vec<Sight>,
}

/// Whether one deployment's token can see every target of one type that its tenants may hold.
#[derive(Serialize, Deserialize)]
pub struct Sight {
    pub deployment: String,
    pub target_type: TargetType,
    pub problem: Option<String>,
}

impl Diagnosis {
    pub fn from_denial(message: &str) -> Option<Self> {
        serde_json::Deserializer::from_str(message.split_once(MARKER)?.1).into_iter().next()?.ok()
    }
}

pub async fn reply(config: &Config, cluster: Option<&Live<'_>>, coder: &Session<'_>) -> Reply {
    let mut types = BTreeSet::new();
    for kind in &config.kinds {
        if let (Some(of), Some(cluster)) = (kind.target_type, cluster)
            && cluster.is_installed(kind).await != Ok(false)
        {
            types.insert(of);
        }
    }
    let pairs =
        config.deployments.keys().flat_map(|deployment| types.iter().map(move |of| (deployment, *of)));
    let sights: Vec<_> = pairs.map(|(deployment, of)| sight(config, coder, deployment, of)).collect();
    let diagnosis = Diagnosis {
        certificate_expiry: METRICS.certificate_expiry.get(),
        tokens: join_all(sights).await.into_iter().flatten().collect(),
    };
    let report = serde_json::to_string(&diagnosis).unwrap_or_default();
    Reply { denials: vec![Code::Unsupported.because(format!("{MARKER}{report}"))], ..Reply::default() }
}

/// `None` if no tenant may hold the type there.
async fn sight(config: &Config, coder: &Session<'_>, deployment: &str, of: TargetType) -> Option<Sight> {
    let mut places: Vec<Option<&Reference>> = Vec::new();
    for tenant in config.tenants.iter().filter(|tenant| tenant.deployment == deployment) {
        if of.has_organization() {
            places.extend(tenant.organizations.iter().map(Some));
        } else if tenant.deployment_wide {
            places.push(None);
        }
    }
    let checks: Vec<_> =
        places.iter().map(|organization| coder.check_sight(deployment, of, *organization)).collect();
    let problem = join_all(checks).await.into_iter().find_map(Result::err).map(|cause| cause.to_string());
    (!places.is_empty()).then(|| Sight { deployment: deployment.to_owned(), target_type: of, problem })
}
