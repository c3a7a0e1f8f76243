//! What happens to a call before and after its route: tokens, the rate limit, and injected faults.

use std::future::pending;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::State as Shared;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use futures::stream;
use parking_lot::Mutex;
use serde_json::Value;

use super::api::routes::{NO_SUCH_USER, Reply, error, route};
use super::{Call, Fault, Mishap, OPERATOR_TOKEN, State};

pub async fn handle(
    Shared(state): Shared<Arc<Mutex<State>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let token =
        headers.get("Coder-Session-Token").and_then(|it| it.to_str().ok()).unwrap_or_default().to_owned();
    let (path, is_operator) = (uri.path().to_owned(), token == OPERATOR_TOKEN);
    let (fault, mishap, is_known, version, limit) = {
        let mut state = state.lock();
        let limit = state.rate_limit.map(|limit| state.counters.count(&token, &path, limit));
        let is_limited = limit.as_ref().is_some_and(|it| it.is_refused);
        let fault = state.fault.clone().filter(|_| !is_operator).or(is_limited.then_some(Fault::RateLimit));
        let mishap = state.mishap.take_if(|_| is_operator && method == Method::POST);
        let is_known = is_operator || token == state.webhook_token;
        state.calls.push(Call { token, method: method.to_string(), path: path.clone(), at: Instant::now() });
        (fault, mishap, is_known, state.version, limit)
    };
    let answer = || {
        route(
            &mut state.lock(),
            is_operator,
            method.as_str(),
            &path,
            &serde_json::from_slice(&body).unwrap_or(Value::Null),
        )
    };
    let json = [("Content-Type", "application/json")];
    let mut response = match (fault, mishap) {
        _ if !is_known => reply(error(
            401,
            "You are signed out or your session has expired. Please sign in again to continue.",
        )),
        (Some(Fault::Hang), _) | (_, Some(Mishap::HangBefore)) => pending().await,
        (_, Some(Mishap::LoseRequest)) => StatusCode::BAD_GATEWAY.into_response(),
        (_, Some(Mishap::HangAfter)) => {
            answer();
            pending().await
        }
        (_, Some(Mishap::LoseReply)) => {
            answer();
            StatusCode::BAD_GATEWAY.into_response()
        }
        (Some(Fault::Slow(delay)), _) => {
            tokio::time::sleep(delay).await;
            reply(answer())
        }
        (Some(Fault::RateLimit), _) => {
            let text = "You've been rate limited for sending more than 512 requests in 1m0s.";
            ([("Retry-After", "60")], reply(error(429, text))).into_response()
        }
        (Some(Fault::ServerError), _) => reply(error(500, "Internal error.")),
        (Some(Fault::Html), _) => Html("<!doctype html><title>Coder</title>").into_response(),
        (Some(Fault::ProxyNotFound), _) => (StatusCode::NOT_FOUND, Html("<h1>404</h1>")).into_response(),
        (Some(Fault::RouteNotFound), _) => reply(error(404, "Route not found.")),
        (Some(Fault::Redirect(to)), _) => {
            (StatusCode::TEMPORARY_REDIRECT, [("Location", to)]).into_response()
        }
        (Some(Fault::Endless), _) => {
            (json, Body::from_stream(stream::repeat_with(|| std::io::Result::Ok(vec![b' '; 1 << 16]))))
                .into_response()
        }
        (Some(Fault::BrokenOff), _) => {
            (json, Body::from_stream(stream::iter([Ok("{"), Err(std::io::Error::other("gone"))])))
                .into_response()
        }
        (Some(Fault::Unlicensed), _) if path.contains("/groups/") => {
            reply(error(403, "Template RBAC is a Premium feature. Contact sales!"))
        }
        (Some(Fault::UserLookup), _) if path.contains("/users/") => reply(error(400, NO_SUCH_USER)),
        _ => reply(answer()),
    };
    response.headers_mut().insert("X-Coder-Build-Version", HeaderValue::from_static(version));
    (limit.map(|it| it.headers), response).into_response()
}

fn reply((status, body): Reply) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}
