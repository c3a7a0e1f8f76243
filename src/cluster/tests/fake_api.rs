//! An API server in memory, for tests on a paused clock. It stores, lists and watches any object, and runs no admission.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, Response};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;
use crate::config::Config;

#[derive(Default)]
pub struct State {
    /// By plural and name. Namespaces are ignored.
    objects: BTreeMap<(String, String), Value>,
    /// Every change, with the plural that it belongs to. Its position is its `resourceVersion`.
    log: Vec<(String, Value)>,
    /// A watch cannot start before this `resourceVersion`.
    compacted: usize,
    /// The verb and the plural of each request.
    calls: Vec<(String, String)>,
    /// Requests for these plurals get no answer, and their open watches never speak again.
    pub silent: Vec<&'static str>,
    /// A patch of an object whose name starts with one of these gets no answer, as if its review waited for Coder.
    pub hanging: Vec<&'static str>,
    /// Watches of these plurals are accepted, and then never speak.
    pub stalling: Vec<&'static str>,
    /// Requests for these plurals fail, and their open watches end.
    pub failing: Vec<&'static str>,
}

impl State {
    pub fn get(&self, plural: &str, name: &str) -> Value {
        self.objects.get(&(plural.into(), name.into())).cloned().unwrap_or_default()
    }

    pub fn put(&mut self, plural: &str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = (self.log.len() + 1).to_string().into();
        self.objects
            .insert((plural.into(), object["metadata"]["name"].as_str().unwrap().into()), object.clone());
        self.log.push((plural.into(), json!({ "type": "MODIFIED", "object": object })));
        object
    }

    pub fn remove(&mut self, plural: &str, name: &str) -> Value {
        let object = self.put(plural, self.get(plural, name));
        self.log.last_mut().unwrap().1["type"] = "DELETED".into();
        self.objects.remove(&(plural.into(), name.into()));
        object
    }

    pub fn compact(&mut self) {
        self.compacted = self.log.len();
    }

    pub fn calls(&self, verb: &str, plural: &str) -> usize {
        self.calls.iter().filter(|it| it.0 == verb && it.1 == plural).count()
    }
}

pub type FakeApi = Arc<Mutex<State>>;

/// The examples' configuration with a merge patch of `changes`, and a synced cluster with the Template kind and two namespaces.
pub async fn start(changes: Value) -> (FakeApi, Arc<Config>, Arc<Cluster>) {
    let mut config: Value = serde_saphyr::from_str(include_str!("../../../examples/config.yaml")).unwrap();
    json_patch::merge(&mut config, &changes);
    let (api, config) = (FakeApi::default(), Arc::new(Config::parse("test", &config.to_string()).unwrap()));
    let mut crd: Value =
        serde_saphyr::from_str(include_str!("../../../examples/crds/template.yaml")).unwrap();
    crd["status"] = json!({ "conditions": [{ "type": "Established", "status": "True" }] });
    api.lock().put("customresourcedefinitions", crd);
    for name in ["team-a", "team-b"] {
        api.lock().put("namespaces", json!({ "metadata": { "name": name } }));
    }
    let served = Arc::clone(&api);
    let service = tower::service_fn(move |request| serve(Arc::clone(&served), request));
    let cluster = Arc::new(Cluster::new(kube::Client::new(service, "")));
    let (watched, kinds) = (Arc::clone(&cluster), config.kinds.clone());
    tokio::spawn(async move { watched.watch(&kinds).await });
    cluster.cache.wait_until_synced(None).await;
    (api, config, cluster)
}

pub fn template(namespace: &str, name: &str) -> Value {
    json!({ "metadata": { "namespace": namespace, "name": name, "uid": name }, "spec": { "organization": "acme" } })
}

/// The API server's time. It follows the paused clock, and is years ahead of this machine's.
pub fn now() -> Timestamp {
    thread_local!(static START: Instant = Instant::now());
    Timestamp::constant(4_000_000_000, 0) + START.with(Instant::elapsed)
}

pub async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

fn failure(code: u16, reason: &str, message: &str) -> Value {
    json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message })
}

async fn serve(api: FakeApi, request: Request<kube::client::Body>) -> std::io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body: Value = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
    let query: BTreeMap<String, String> =
        url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
    let segments: Vec<&str> =
        head.uri.path().split('/').skip_while(|it| !it.starts_with("v1")).skip(1).collect();
    let path = if segments.len() > 2 { &segments[2..] } else { &segments };
    let (plural, name) = (path[0], path.get(1).copied().or(body["metadata"]["name"].as_str()));
    let only = query.get("fieldSelector").and_then(|it| it.strip_prefix("metadata.name=")).map(str::to_owned);
    let verb = match head.method.as_str() {
        _ if query.contains_key("watch") => "WATCH",
        "GET" if name.is_none() => "LIST",
        method => method,
    };
    api.lock().calls.push((verb.into(), plural.into()));
    let hangs =
        verb == "PATCH" && api.lock().hanging.iter().any(|it| name.unwrap_or_default().starts_with(it));
    if hangs || api.lock().silent.contains(&plural) {
        return pending().await;
    }
    let (mut state, name) = (api.lock(), name.unwrap_or_default());
    let mut stored = state.get(plural, name);
    let answer = match verb {
        _ if state.failing.contains(&plural) => failure(500, "InternalError", "it is failing"),
        "WATCH" => return Ok(Response::new(watch(Arc::clone(&api), plural.into(), only, &query))),
        "LIST" => {
            let label = query.get("labelSelector").and_then(|selector| selector.split_once('='));
            let items = state.objects.iter().filter(|((its, name), object)| {
                its == plural
                    && only.as_ref().is_none_or(|only| only == name)
                    && label.is_none_or(|(key, value)| object["metadata"]["labels"][key] == value)
            });
            json!({ "metadata": { "resourceVersion": state.log.len().to_string() }, "items": items.map(|it| it.1).collect::<Vec<_>>() })
        }
        // The only dry run is the enforcement probe.
        _ if query.contains_key("dryRun") => json!({
            "kind": "Status", "status": "Failure", "code": 403,
            "details": { "group": "lifecycle.coder.com", "causes": [{ "reason": "conflict" }] },
        }),
        "POST" | "PUT" if body["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"] => {
            failure(409, "Conflict", "it has changed")
        }
        "POST" | "PUT" => state.put(plural, body.clone()),
        _ if stored.is_null() => failure(404, "NotFound", "it is not there"),
        "PATCH" => {
            json_patch::merge(&mut stored, &body);
            state.put(plural, stored)
        }
        "DELETE" => state.remove(plural, name),
        _ => stored,
    };
    let status = u16::try_from(answer["code"].as_u64().unwrap_or(200)).unwrap();
    let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&now()).unwrap();
    Ok(Response::builder().status(status).header("date", date).body(answer.to_string().into()).unwrap())
}

fn watch(api: FakeApi, plural: String, only: Option<String>, query: &BTreeMap<String, String>) -> Body {
    let ends = Instant::now() + Duration::from_secs(query["timeoutSeconds"].parse().unwrap());
    // The real API server sends the type first.
    let line = |event: &Value| format!("{{\"type\":{},\"object\":{}}}\n", event["type"], event["object"]);
    let next = move |seen: usize| {
        let (api, plural, only) = (Arc::clone(&api), plural.clone(), only.clone());
        async move {
            sleep(Duration::from_millis(200)).await;
            let is_silent = api.lock().silent.contains(&plural.as_str());
            if is_silent || api.lock().stalling.contains(&plural.as_str()) {
                return pending().await;
            }
            let state = api.lock();
            let is_wanted = |(its, event): &&(String, Value)| {
                *its == plural && only.as_ref().is_none_or(|it| event["object"]["metadata"]["name"] == **it)
            };
            let lines: String = match seen {
                _ if Instant::now() >= ends || state.failing.contains(&plural.as_str()) => return None,
                _ if seen < state.compacted => {
                    line(&json!({ "type": "ERROR", "object": failure(410, "Expired", "too old") }))
                }
                _ => state.log[seen..].iter().filter(is_wanted).map(|(_, event)| line(event)).collect(),
            };
            Some((std::io::Result::Ok(lines), state.log.len()))
        }
    };
    Body::from_stream(futures::stream::unfold(query["resourceVersion"].parse().unwrap(), next))
}
