//! The HTTP client for one Coder deployment. It sends the token to that deployment's URL and nowhere else.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use prometheus_client::metrics::counter::Counter;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use reqwest::{Certificate, redirect};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;
use url::Url;

use super::pacing::{Allowance, Pacer};
use super::recent::{Question, RecentAnswers};
use super::reply::{self, Body, Fault};
use super::slots::Slots;
use super::{TenantId, failed, misconfigured, unaskable};
use crate::metrics::METRICS;
use crate::model::{Answer, ControlPlane, Quoted, Unavailable, describe, fingerprint};
use crate::shared_reads::SharedReads;

/// The timeout of one HTTP call. Admission deadlines are always shorter, so it matters only on the command line.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Token {
    /// The file is read for each call, so that a renewed token is used at once.
    File(PathBuf),
    Given(SecretString),
}

pub struct Endpoint {
    name: String,
    base: Url,
    token: Token,
    client: Arc<Client>,
    pub traffic: Arc<Traffic>,
    /// If this is set, a rate-limited call waits for as long as Coder asks, and the function is told how long that is.
    pub on_rate_limit: Option<fn(Duration)>,
}

/// Connections, and the room to wait for them. Each configured deployment has its own, and all control planes share one.
pub struct Client {
    http: reqwest::Client,
    waiting: Slots,
}

/// What is remembered of the calls to one deployment. It holds no token.
#[derive(Default)]
pub struct Traffic {
    shared_reads: SharedReads<Answer<Body>>,
    pacer: Pacer,
    pub recent: RecentAnswers,
}

/// A call to Coder's API. Its path is given as the segments that follow `/api/v2`.
pub enum Call<'a> {
    /// The path, and the query if there is one.
    Get(&'a [&'a str], Option<&'static str>),
    Post(&'a [&'a str], String),
}

pub struct Request {
    /// Identifies the request. Requests with the same key can share an answer.
    pub key: String,
    url: Url,
    body: Option<String>,
}

/// Calls to an `http` URL and to a control plane's Service, which has no `base`, never go through a proxy.
pub fn http_client(base: Option<&Url>, ca_file: Option<&Path>) -> anyhow::Result<reqwest::Client> {
    let mut http = reqwest::Client::builder()
        // Following a redirect would send the token to wherever it points.
        .redirect(redirect::Policy::none())
        .timeout(CALL_TIMEOUT)
        .user_agent(concat!("coder-lifecycle/", env!("CARGO_PKG_VERSION")));
    match base.map(Url::scheme) {
        None => http = http.no_proxy(),
        // A proxy would see the token in clear text.
        Some("http") => http = http.no_proxy().tls_certs_only([]),
        Some(_) => {}
    }
    if let Some(path) = ca_file {
        let fix = || format!("caFile: {} holds no certificate; point it at a PEM file", path.display());
        let certificates =
            Certificate::from_pem_bundle(&std::fs::read(path).with_context(fix)?).with_context(fix)?;
        anyhow::ensure!(!certificates.is_empty(), fix());
        http = http.tls_certs_only(certificates);
    }
    http.build().context("cannot set up TLS; install CA certificates or set caFile")
}

impl Client {
    pub fn new(base: Option<&Url>, ca_file: Option<&Path>, max_waiting: usize) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self { http: http_client(base, ca_file)?, waiting: Slots::new(max_waiting) }))
    }
}

impl Endpoint {
    pub fn new(name: &str, base: Url, token: Token, client: Arc<Client>, traffic: Arc<Traffic>) -> Self {
        // Prometheus's `rate` misses the first increase of a counter that did not exist before it.
        let _ = ["unauthorized", "no-token"].map(|outcome| counter(name, outcome));
        Self { name: name.to_owned(), base, token, client, traffic, on_rate_limit: None }
    }

    /// The namespace of the control plane that this deployment is, if it is one.
    fn namespace(&self) -> Option<&str> {
        ControlPlane::of_deployment(&self.name).map(|(namespace, _)| namespace)
    }

    pub fn request(&self, call: Call<'_>) -> Answer<Request> {
        let (segments, query, body) = match call {
            Call::Get(segments, query) => (segments, query, None),
            Call::Post(segments, body) => (segments, None, Some(body)),
        };
        // Reject segments that are too long, or that URL normalization or Coder would drop or collapse, because the
        // call could then reach a different route.
        let changes_route =
            |it: &str| matches!(it, "" | "." | "..") || it.len() > 255 || it.contains(char::is_control);
        if let Some(bad) = segments.iter().find(|segment| changes_route(segment)) {
            return Err(unaskable(
                &self.name,
                format_args!("cannot be asked about the name {}", Quoted(bad)),
            ));
        }
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["api", "v2"]).extend(segments);
        }
        url.set_query(query);
        Ok(Request { key: format!("{} {url} {}", self.name, body.as_deref().unwrap_or_default()), url, body })
    }

    /// Identifies a request among the recent answers.
    pub async fn question(&self, request: &Request) -> Option<Question> {
        Some((fingerprint(self.token().await.ok()?), request.key.clone()))
    }

    /// Waits for as long as the rate limit requires, so the caller has to set a deadline.
    pub async fn send(&self, request: &Request, tenant: TenantId, arrived: Instant) -> Answer<Body> {
        // One tenant entry can cover every namespace, and a control plane that hangs must not take the others' room.
        let occupant = self.namespace().map_or(tenant, |namespace| Some(fingerprint(namespace) as usize));
        let Some(_slot) = self.client.waiting.take(occupant) else {
            return Err(self.count(Fault::new("overloaded", "has too many look-ups waiting on it")));
        };
        // All POSTs have one path. Sharing one would make a tenant wait for another tenant's place in the line.
        let key = if request.body.is_some() { &format!("{tenant:?} {}", request.key) } else { &request.key };
        let turn = self.traffic.pacer.wait_for_turn(request.url.path(), tenant);
        self.traffic
            .shared_reads
            .share_after(key, arrived, turn, self.send_with_retries(request, tenant))
            .await
    }

    async fn send_with_retries(&self, request: &Request, tenant: TenantId) -> Answer<Body> {
        let mut outcome = self.send_once(request).await;
        for _ in 0..3 {
            match (outcome.as_ref().err().and_then(|fault| fault.retry_after), self.on_rate_limit) {
                (None, _) => break,
                // Coder always asks for a minute, but its limit frees up gradually, and refused calls do not count.
                (Some(_), None) => self.traffic.pacer.wait_for_turn(request.url.path(), tenant).await,
                (Some(wait), Some(announce)) => {
                    announce(wait);
                    tokio::time::sleep(wait).await;
                }
            }
            outcome = self.send_once(request).await;
        }
        let body = outcome.map_err(|fault| self.count(fault))?;
        counter(&self.name, if body.is_some() { "found" } else { "absent" }).inc();
        Ok(body)
    }

    pub async fn send_once(&self, request: &Request) -> Result<Body, Fault> {
        let call = match &request.body {
            Some(body) => self
                .client
                .http
                .post(request.url.clone())
                .header(CONTENT_TYPE, "application/json")
                .body(body.clone()),
            None => self.client.http.get(request.url.clone()),
        };
        let call = call.header(ACCEPT, "application/json").header("Coder-Session-Token", self.token().await?);
        let unreachable =
            |error| Fault::new("unreachable", format!("cannot be reached: {}", describe(&error)));
        let response = call.send().await.map_err(|error| unreachable(error.without_url()))?;
        let allowance = reply::allowance(&response);
        let allowance =
            if self.namespace().is_some() { allowance.map(Allowance::leaving_half) } else { allowance };
        self.traffic.pacer.observe(request.url.path(), allowance);
        reply::read(response).await
    }

    async fn token(&self) -> Result<HeaderValue, Fault> {
        let no_token =
            |why: &str| Fault::lasting("no-token", format!("cannot be asked, because the token {why}"));
        let token: SecretString = match &self.token {
            Token::Given(token) => token.clone(),
            Token::File(path) => match tokio::fs::read_to_string(path).await {
                Ok(text) => text.into(),
                Err(error) => return Err(no_token(&format!("file is unreadable: {}", error.kind()))),
            },
        };
        let text = token.expose_secret().trim_start_matches('\u{feff}').trim();
        let header = HeaderValue::from_str(text).ok().filter(|header| !header.is_empty());
        let mut header = header.ok_or_else(|| no_token("is empty or not one line"))?;
        header.set_sensitive(true);
        Ok(header)
    }

    pub fn timed_out(&self, request: &Request) -> Unavailable {
        self.count(match self.traffic.pacer.is_pacing(request.url.path()) {
            true => Fault::rate_limited(),
            false => Fault::new("timeout", "did not answer in time"),
        })
    }

    pub fn count(&self, fault: Fault) -> Unavailable {
        counter(&self.name, fault.outcome).inc();
        let text = match (fault.outcome, self.namespace()) {
            ("unreachable" | "timeout" | "bad-reply", Some(_)) => format!(
                "{} (if that lasts, let the webhook's pods reach {}, or write another URL for it under `deployments` and \
                 `tenants`)",
                fault.text, self.base
            ),
            ("unreachable", None) => {
                format!("{} (if that lasts, check deployments.{}.url)", fault.text, self.name)
            }
            _ => fault.text,
        };
        match (fault.outcome, fault.is_lasting) {
            ("too-large", _) => Unavailable::TooLarge(failed(&self.name, text).to_string()),
            (_, true) => misconfigured(&self.name, text),
            (_, false) => failed(&self.name, text),
        }
    }
}

fn counter(deployment: &str, outcome: &str) -> Counter {
    METRICS
        .coder_requests
        .get_or_create_owned(&[("deployment", deployment.into()), ("outcome", outcome.into())])
}
