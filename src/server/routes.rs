//! `POST /mutate` and `POST /validate`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::body::{self, Reader};
use super::rejection::Rejection;
use crate::admission::Admission;
use crate::review::{Hook, Review};

const MAX_IN_FLIGHT: usize = 512;
/// Kubernetes's default timeout for a webhook call. `MAX_TIMEOUT` is the longest one that it allows.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(30);

struct Webhook {
    admission: Admission,
    bodies: Reader,
    in_flight: Semaphore,
}

pub fn router(admission: Admission) -> Router {
    let webhook = Webhook { admission, bodies: Reader::default(), in_flight: Semaphore::new(MAX_IN_FLIGHT) };
    Router::new()
        .route("/mutate", post(|State(webhook), request| handle(webhook, Hook::Mutate, request)))
        .route("/validate", post(|State(webhook), request| handle(webhook, Hook::Validate, request)))
        .route("/validate/fallback", post(|State(webhook), request| handle(webhook, Hook::Validate, request)))
        .fallback(async || (StatusCode::NOT_FOUND, "POST an AdmissionReview to /mutate or /validate\n"))
        .with_state(Arc::new(webhook))
}

async fn handle(webhook: Arc<Webhook>, hook: Hook, request: Request) -> Response {
    let timeout = requested_timeout(request.uri().query());
    let is_fallback = request.uri().path().ends_with("/fallback");
    let mut body = request.into_body();
    match webhook.answer(hook, is_fallback, &mut body, timeout).await {
        Ok(json) => {
            let mut response = Response::new(Body::from(json));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            response
        }
        Err(Rejection { status, reason, text }) => {
            super::count_rejection(reason);
            // `text` is not logged, because for a malformed review it can quote the request body.
            tracing::warn!(hook = hook.as_str(), status = status.as_u16(), reason, "refused a call");
            if status != StatusCode::REQUEST_TIMEOUT {
                body::discard(body).await;
            }
            (status, [(CONNECTION, "close")], text + "\n").into_response()
        }
    }
}

impl Webhook {
    async fn answer(
        &self,
        hook: Hook,
        is_fallback: bool,
        body: &mut Body,
        timeout: Duration,
    ) -> Result<Vec<u8>, Rejection> {
        let arrived = Instant::now();
        let _permit = self.in_flight.try_acquire().map_err(|_| {
            let text = format!("{MAX_IN_FLIGHT} requests are in flight already; try again");
            Rejection::new(StatusCode::SERVICE_UNAVAILABLE, "too-many-requests", text)
        })?;
        // The body is freed here, so a request that waits on Coder holds only what was parsed from it.
        let review = Review::parse(&self.admission.config, hook, &self.bodies.read(body).await?.bytes)
            .map_err(|error| Rejection::new(StatusCode::BAD_REQUEST, "malformed", error.to_string()))?;
        let review = Review { is_fallback, ..review };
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
