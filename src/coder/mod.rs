//! A read-only client for Coder's REST API. Its one POST, `/authcheck`, only asks what the token may see.

mod access;
mod control_planes;
mod endpoint;
#[cfg(any(test, fuzzing))]
pub mod fake;
mod lookup;
mod pacing;
mod recent;
mod reply;
mod slots;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

pub use access::Cause;
use anyhow::Context;
use bytes::Bytes;
use control_planes::ControlPlanes;
pub use endpoint::http_client;
use endpoint::{Call, Client, Endpoint, Request, Token};
use parking_lot::Mutex;
use reply::Body;
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use url::Url;

use crate::config::Config;
use crate::model::{Answer, ControlPlane, Unavailable};
use crate::policy::ControlPlaneFacts;

/// How many look-ups may wait on Coder at once, divided among the deployments. It is half of the server's limit on
/// requests in flight, so that a slow Coder cannot crowd out the requests that do not need it.
const MAX_WAITING: usize = 256;

/// Whose share of Coder's rate limit a look-up uses: a tenant entry's, by its position, or else the webhook's own.
pub type TenantId = Option<usize>;

pub struct Coder {
    endpoints: BTreeMap<String, Arc<Endpoint>>,
    /// It is absent where there is no cluster.
    control_planes: Option<ControlPlanes>,
}

/// The look-ups of one admission request or one batch of checks. They share a deadline, and their answers are cached
/// for the length of the session.
pub struct Session<'a> {
    coder: &'a Coder,
    tenant: TenantId,
    arrived: Instant,
    deadline: Instant,
    answers: Mutex<HashMap<String, Answer<Body>>>,
    /// The control planes that it has read. The lock is held during a read, so that checks side by side make only one.
    own_endpoints: tokio::sync::Mutex<HashMap<String, Answer<Arc<Endpoint>>>>,
}

impl Coder {
    /// Builds a client for every configured deployment. It does not read a token or call Coder yet.
    pub fn new(config: &Config, cluster: Option<Arc<dyn ControlPlaneFacts>>) -> anyhow::Result<Self> {
        let has_control_planes = config.tenants.iter().any(|tenant| tenant.deployment.is_none());
        let share =
            (MAX_WAITING / (config.deployments.len() + usize::from(has_control_planes)).max(1)).max(1);
        let endpoints = config.deployments.iter().map(|(name, it)| {
            let client = Client::new(Some(&it.url), it.ca_file.as_deref(), share)
                .with_context(|| format!("deployments.{name}"))?;
            let endpoint = Endpoint::new(
                name,
                it.url.clone(),
                Token::File(it.token_file.clone()),
                client,
                Arc::default(),
            );
            Ok((name.clone(), Arc::new(endpoint)))
        });
        Ok(Self {
            endpoints: endpoints.collect::<anyhow::Result<_>>()?,
            control_planes: cluster.map(|cluster| ControlPlanes::new(cluster, share)).transpose()?,
        })
    }

    /// Builds a client for one deployment, for use on the command line. When Coder rate-limits a call, it passes the
    /// delay to `on_rate_limit`, waits and retries.
    pub fn interactive(
        name: &str,
        url: &Url,
        token: SecretString,
        on_rate_limit: fn(Duration),
    ) -> anyhow::Result<Self> {
        let client = Client::new(Some(url), None, MAX_WAITING)?;
        let mut endpoint = Endpoint::new(name, url.clone(), Token::Given(token), client, Arc::default());
        endpoint.on_rate_limit = Some(on_rate_limit);
        Ok(Self { endpoints: BTreeMap::from([(name.to_owned(), Arc::new(endpoint))]), control_planes: None })
    }

    /// Opens a session in which every answer is fresh.
    pub fn session(&self, timeout: Duration) -> Session<'_> {
        let now = Instant::now();
        self.session_for(None, now, now + timeout)
    }

    /// Opens a session for a tenant's write, which may use recent answers about organizations and the token's rights.
    pub fn session_for(&self, tenant: TenantId, arrived: Instant, deadline: Instant) -> Session<'_> {
        Session {
            coder: self,
            tenant,
            arrived,
            deadline,
            answers: Mutex::default(),
            own_endpoints: Default::default(),
        }
    }
}

impl Session<'_> {
    async fn endpoint(&self, deployment: &str) -> Answer<Arc<Endpoint>> {
        let Some((namespace, name)) = ControlPlane::of_deployment(deployment) else {
            let configured = self.coder.endpoints.get(deployment).cloned();
            return configured.ok_or_else(|| misconfigured(deployment, "is not configured"));
        };
        let control_planes =
            self.coder.control_planes.as_ref().ok_or(Unavailable::Offline("a control plane's Coder"))?;
        let mut known = self.own_endpoints.lock().await;
        if let Some(answer) = known.get(deployment) {
            return answer.clone();
        }
        let late = |_| {
            Unavailable::Failed(
                "could not read the control plane: the API server did not answer in time".into(),
            )
        };
        let answer =
            timeout_at(self.deadline, control_planes.endpoint(namespace, name)).await.map_err(late).flatten();
        known.entry(deployment.to_owned()).or_insert(answer.map(Arc::new)).clone()
    }

    /// Makes a call and decodes its JSON. `None` means "missing or not permitted", which Coder does not tell apart.
    async fn ask<T: DeserializeOwned>(&self, deployment: &str, call: Call<'_>) -> Answer<Option<T>> {
        let endpoint = &self.endpoint(deployment).await?;
        decode(deployment, self.body(endpoint, &endpoint.request(call)?).await?.as_ref())
    }

    /// Like [`Self::ask`], but a recent answer will do. Only one that `is_positive` accepts is kept, so that a new
    /// organization or a new role counts at once.
    async fn ask_or_recall<T: DeserializeOwned>(
        &self,
        deployment: &str,
        call: Call<'_>,
        is_positive: impl Fn(&T) -> bool,
    ) -> Answer<Option<T>> {
        let endpoint = &self.endpoint(deployment).await?;
        let request = endpoint.request(call)?;
        let question = endpoint.question(&request).await.filter(|_| self.tenant.is_some());
        if let Some(recent) = question.as_ref().and_then(|it| endpoint.traffic.recent.get(it)) {
            return decode(deployment, Some(&recent));
        }
        let body = self.body(endpoint, &request).await?;
        let answer = decode(deployment, body.as_ref())?;
        if let Some((question, body)) =
            question.zip(body).filter(|_| answer.as_ref().is_some_and(is_positive))
        {
            endpoint.traffic.recent.insert(question, body, self.arrived);
        }
        Ok(answer)
    }

    async fn body(&self, endpoint: &Endpoint, request: &Request) -> Answer<Body> {
        if let Some(known) = self.answers.lock().get(&request.key) {
            return known.clone();
        }
        let answer = timeout_at(self.deadline, endpoint.send(request, self.tenant, self.arrived)).await;
        let answer = answer.unwrap_or_else(|_| Err(endpoint.timed_out(request)));
        self.answers.lock().insert(request.key.clone(), answer.clone());
        answer
    }
}

fn decode<T: DeserializeOwned>(deployment: &str, body: Option<&Bytes>) -> Answer<Option<T>> {
    let decoded = body.map(|body| serde_json::from_slice(body)).transpose();
    decoded.map_err(|_| failed(deployment, "answered with JSON of an unexpected shape"))
}

fn failed(deployment: &str, what: impl std::fmt::Display) -> Unavailable {
    Unavailable::Failed(format!("Coder ({deployment}) {what}"))
}

fn misconfigured(deployment: &str, what: impl std::fmt::Display) -> Unavailable {
    Unavailable::Misconfigured(failed(deployment, what).to_string())
}

fn unaskable(deployment: &str, what: impl std::fmt::Display) -> Unavailable {
    Unavailable::Unaskable(failed(deployment, what).to_string())
}
