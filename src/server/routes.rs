//! `POST /mutate` and `POST /validate`, and `POST /validate/fallback` for a version other than a kind's configured one.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::body::{self, Reader};
use super::rejection::Rejection;
use crate::admission::Admission;
use crate::review::{Hook, Review};

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
const MAX_IN_FLIGHT: usize = 512;
/// Kubernetes's default timeout for a webhook call. `MAX_TIMEOUT` is the longest one that it allows.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Webhook {
    admission: Admission,
    bodies: Reader,
    in_flight: Semaphore,
}

fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

impl Webhook {
    pub fn new(admission: Admission) -> Self {
        Self { admission, bodies: Reader::default(), in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }

    pub(super) async fn handle(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let usage =
            |status| response(status, PLAIN_TEXT, "POST an AdmissionReview to /mutate or /validate\n");
        let (hook, is_fallback) = match request.uri().path() {
            "/mutate" => (Hook::Mutate, false),
            "/validate" => (Hook::Validate, false),
            "/validate/fallback" => (Hook::Validate, true),
            _ => return usage(StatusCode::NOT_FOUND),
        };
        if request.method() != Method::POST {
            let mut response = usage(StatusCode::METHOD_NOT_ALLOWED);
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            return response;
        }
        let timeout = requested_timeout(request.uri().query());
        let mut body = request.into_body();
        match self.answer(hook, is_fallback, &mut body, timeout).await {
            Ok(json) => response(StatusCode::OK, "application/json", json),
            Err(Rejection { status, reason, text }) => {
                super::count_rejection(reason);
                // `text` is not logged, because for a malformed review it can quote the request body.
                tracing::warn!(hook = hook.as_str(), status = status.as_u16(), reason, "refused a call");
                if status != StatusCode::REQUEST_TIMEOUT {
                    body::discard(body).await;
                }
                let mut response = response(status, PLAIN_TEXT, text + "\n");
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                response
            }
        }
    }

    async fn answer(
        &self,
        hook: Hook,
        is_fallback: bool,
        body: &mut Incoming,
        timeout: Duration,
    ) -> Result<Vec<u8>, Rejection> {
        let arrived = Instant::now();
        let _permit = self.in_flight.try_acquire().map_err(|_| {
            let text = format!("{MAX_IN_FLIGHT} requests are in flight already; try again");
            Rejection::new(StatusCode::SERVICE_UNAVAILABLE, "too-many-requests", text)
        })?;
        // The body is freed here, so a request that waits on Coder holds only what was parsed from it.
        let mut review = Review::parse(&self.admission.config, hook, &self.bodies.read(body).await?.bytes)
            .map_err(|error| Rejection::new(StatusCode::BAD_REQUEST, "malformed", error.to_string()))?;
        review.is_fallback = is_fallback;
        let reply = self.admission.answer(&review, arrived, timeout).await;
        reply
            .encode(&review.uid)
            .map_err(|error| Rejection::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error.to_string()))
    }
}

/// Reads how long the API server will wait from the query parameter that it sends, such as `timeout=10s`.
fn requested_timeout(query: Option<&str>) -> Duration {
    let text = query.and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("timeout=")));
    let seconds = text.and_then(|text| text.strip_suffix('s')?.parse().ok());
    seconds.map_or(DEFAULT_TIMEOUT, |seconds: u64| Duration::from_secs(seconds.max(1)).min(MAX_TIMEOUT))
}
