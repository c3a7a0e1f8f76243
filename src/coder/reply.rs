//! Interprets Coder's HTTP replies. An object counts as missing only if the reply has one of Coder's own "not found"
//! messages, so that a 404 from a proxy or an unknown route is treated as an error.

use std::time::Duration;

use bytes::Bytes;
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::pacing::Allowance;
use crate::model::{Quoted, describe};

/// Coder lists an organization's keys in one reply, and this is enough for about 100,000.
const MAX_BODY_BYTES: usize = 32 << 20;
/// Only two replies of more than this are read at a time, which bounds the memory that they take.
const LARGE_BODY_BYTES: usize = 4 << 20;
static LARGE_BODIES: Semaphore = Semaphore::const_new(2);
const NOT_FOUND: &str = "Resource not found or you do not have access to this resource";
const NO_SUCH_USER: &str = "\"user\" must be an existing uuid or username.";

/// The JSON of a reply, or `None` if the object is missing or the token may not see it.
pub type Body = Option<Bytes>;

/// A failed call to Coder.
pub struct Fault {
    /// The `outcome` label of the metric that counts requests to Coder.
    pub outcome: &'static str,
    pub text: String,
    pub retry_after: Option<Duration>,
    /// Whether it lasts until somebody changes the token or the configuration.
    pub is_lasting: bool,
}

impl Fault {
    pub fn rate_limited() -> Self {
        Self::new("rate-limited", "is rate-limiting look-ups")
    }

    pub fn new(outcome: &'static str, text: impl Into<String>) -> Self {
        Self { outcome, text: text.into(), retry_after: None, is_lasting: false }
    }

    pub fn lasting(outcome: &'static str, text: impl Into<String>) -> Self {
        Self { is_lasting: true, ..Self::new(outcome, text) }
    }
}

#[derive(Default, Deserialize)]
struct ErrorBody {
    message: String,
}

/// What the reply says of the rate limit. A refusal without Coder's headers, as from a proxy, says that nothing is left.
pub fn allowance(response: &Response) -> Option<Allowance> {
    let number = |name: &str| response.headers().get(name)?.to_str().ok()?.parse().ok();
    match response.status().as_u16() {
        429 => Some(Allowance { limit: 0, remaining: 0 }),
        _ => Some(Allowance {
            limit: number("X-RateLimit-Limit")?,
            remaining: number("X-RateLimit-Remaining")?,
        }),
    }
}

pub async fn read(mut response: Response) -> Result<Body, Fault> {
    let status = response.status().as_u16();
    let header =
        |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_json = header(CONTENT_TYPE.as_str()).starts_with("application/json");
    let retry_after = Duration::from_secs(header(RETRY_AFTER.as_str()).parse().unwrap_or(60).clamp(1, 60));
    let missing_users_are_400 = is_before_2_31(header("X-Coder-Build-Version"));

    let (mut body, mut permit) = (Vec::new(), None);
    let broken = |error: reqwest::Error| {
        Fault::new("unreachable", format!("broke off: {}", describe(&error.without_url())))
    };
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(Fault::new(
                "too-large",
                format!("answered with more than {} MiB", MAX_BODY_BYTES >> 20),
            ));
        }
        if body.len() > LARGE_BODY_BYTES && permit.is_none() {
            permit = Some(LARGE_BODIES.acquire().await);
        }
        body.extend_from_slice(&chunk);
    }
    if status == 200 && is_json {
        return Ok(Some(body.into()));
    }
    let ErrorBody { message } = serde_json::from_slice(&body).unwrap_or_default();
    Err(match status {
        404 if message == NOT_FOUND => return Ok(None),
        410 if message.starts_with("Workspace ") && message.contains("was deleted") => return Ok(None),
        // From 2.31 on, Coder gives this 400 for a failed look-up, so it does not prove that the user is missing.
        400 if message == NO_SUCH_USER && missing_users_are_400 => return Ok(None),
        300..400 => Fault::lasting(
            "bad-reply",
            "answered with a redirect, which is not followed: its url must be the access URL",
        ),
        401 => Fault::lasting("unauthorized", "refused the token, which may have expired"),
        403 => Fault::lasting("forbidden", format!("forbids the look-up: {}", Quoted(&message))),
        429 => Fault { retry_after: Some(retry_after), ..Fault::rate_limited() },
        _ if !is_json => {
            Fault::new("bad-reply", format!("answered HTTP {status} with something other than JSON"))
        }
        _ => Fault::new("error", format!("answered HTTP {status}: {}", Quoted(&message))),
    })
}

fn is_before_2_31(version: &str) -> bool {
    let mut numbers = version.trim_start_matches('v').split('.').map(str::parse::<u32>);
    matches!((numbers.next(), numbers.next()), (Some(Ok(2)), Some(Ok(minor))) if minor < 31)
}
