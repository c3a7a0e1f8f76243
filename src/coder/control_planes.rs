//! The other way to find a Coder's address and token: a control plane says both, as it does for the operator. Each session
//! reads them afresh, so no token outlives the request or the round of checks that needed it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::endpoint::{Client, Endpoint, Token, Traffic};
use crate::model::{Answer, ControlPlane};
use crate::policy::{ControlPlaneFacts, OperatorAccess};

/// Longer than the minute over which Coder counts calls.
const FORGET_AFTER: Duration = Duration::from_secs(120);

pub struct ControlPlanes {
    pub cluster: Arc<dyn ControlPlaneFacts>,
    client: Arc<Client>,
    /// By deployment, with when it was last used.
    traffic: Mutex<HashMap<String, (Arc<Traffic>, Instant)>>,
}

impl ControlPlanes {
    pub fn new(cluster: Arc<dyn ControlPlaneFacts>, max_waiting: usize) -> anyhow::Result<Self> {
        Ok(Self { cluster, client: Client::new(None, None, max_waiting)?, traffic: Mutex::default() })
    }

    pub async fn endpoint(&self, namespace: &str, name: &str) -> Answer<Endpoint> {
        let OperatorAccess { url, token } = self.cluster.operator_access(namespace, name).await?;
        let (deployment, mut all) = (ControlPlane::deployment(namespace, name), self.traffic.lock());
        if !all.contains_key(&deployment) {
            all.retain(|_, (_, used)| used.elapsed() < FORGET_AFTER);
        }
        let (traffic, used) =
            all.entry(deployment.clone()).or_insert_with(|| (Arc::default(), Instant::now()));
        *used = Instant::now();
        Ok(Endpoint::new(
            &deployment,
            url,
            Token::Given(token),
            Arc::clone(&self.client),
            Arc::clone(traffic),
        ))
    }
}
