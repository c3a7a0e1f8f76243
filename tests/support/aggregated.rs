//! A double of coder-k8s's aggregated API server, behind a real APIService. Like the real one, it shows a whole deployment
//! in each namespace that it serves, ignores `limit`, and carries out a dry run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::http::{Method, StatusCode, Uri};
use axum::{Json, Router};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::api::Api;
use super::eventually;
use super::https::Https;
use super::objects::Manifest;

const VERSION: &str = "aggregation.coder.com/v1alpha1";
const KINDS: [(&str, &str); 2] = [("codertemplates", "CoderTemplate"), ("coderworkspaces", "CoderWorkspace")];

#[derive(Clone, Copy, PartialEq)]
pub enum Outage {
    Down,
    Hanging,
    /// It passes on this status, which Coder or its ingress answers.
    Coder(u16),
}

#[derive(Default)]
pub struct State {
    /// Without one, it serves each namespace that has a ready control plane.
    pub pinned: Option<String>,
    pub outage: Option<Outage>,
    /// Today's server answers a list in a namespace that it does not serve with no items. February's refuses it.
    pub is_todays: bool,
    /// The names that Coder has, by the plural of their kind.
    pub names: BTreeMap<&'static str, BTreeSet<String>>,
    /// The method and the kind's plural of each call for objects.
    pub calls: Vec<(Method, String)>,
}

pub struct Aggregated {
    state: Arc<Mutex<State>>,
    admin: Api,
    server: Https,
}

pub fn manifest(kind: &str, name: &str) -> Value {
    json!({ "apiVersion": VERSION, "kind": kind, "metadata": { "name": name }, "spec": { "organization": "acme" } })
}

/// Registers whatever listens on this port of loopback as the aggregated API.
pub fn register(admin: &Api, port: u16) {
    let (admin, spec) =
        (admin.within("coder-system"), json!({ "type": "ExternalName", "externalName": "localhost" }));
    admin.create(&json!({ "kind": "Service", "metadata": { "name": "aggregated" }, "spec": spec })).ok();
    let spec = json!({
        "group": "aggregation.coder.com", "version": "v1alpha1", "groupPriorityMinimum": 1000, "versionPriority": 100,
        "service": { "namespace": "coder-system", "name": "aggregated", "port": port }, "insecureSkipTLSVerify": true,
    });
    let service = json!({ "metadata": { "name": "v1alpha1.aggregation.coder.com" }, "spec": spec });
    admin.call(Method::POST, "/apis/apiregistration.k8s.io/v1/apiservices", Some(&service)).ok();
    eventually("the aggregated API is discovered", || {
        admin.kubectl("api-resources").out.contains("codertemplates")
    });
}

impl Aggregated {
    pub fn start(admin: &Api, pinned: Option<&str>) -> Self {
        let names = [("codertemplates", "acme.docker"), ("coderworkspaces", "acme.alice.dev")];
        let names = names.map(|(plural, name)| (plural, [name.to_owned()].into())).into();
        let state = Arc::new(Mutex::new(State { pinned: pinned.map(Into::into), names, ..State::default() }));
        let (shared, api) = (Arc::clone(&state), admin.clone());
        let server = Https::start(Router::new().fallback(move |method: Method, uri: Uri| async move {
            let outage = shared.lock().outage;
            let (code, body) = match outage {
                Some(Outage::Hanging) => std::future::pending().await,
                Some(Outage::Down) => failure(503),
                _ => tokio::task::block_in_place(|| answer(&shared, &api, &method, uri.path())),
            };
            (StatusCode::from_u16(code).unwrap(), Json(body))
        }));
        register(admin, server.address.port());
        Self { state, admin: admin.clone(), server }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// How many templates and workspaces Coder has.
    pub fn total(&self) -> usize {
        self.state().names.values().map(BTreeSet::len).sum()
    }

    /// Waits until the API server passes calls on again.
    pub fn recover(&self) {
        self.state().outage = None;
        eventually("it is available", || {
            self.admin.call(Method::GET, &format!("/apis/{VERSION}"), None).is_ok()
        });
    }
}

fn failure(code: u16) -> (u16, Value) {
    let reason = StatusCode::from_u16(code).unwrap().canonical_reason().unwrap().replace(' ', "");
    (
        code,
        json!({ "apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": reason, "code": code }),
    )
}

fn answer(state: &Mutex<State>, admin: &Api, method: &Method, path: &str) -> (u16, Value) {
    let Some(rest) = path.strip_prefix(&format!("/apis/{VERSION}")) else { return failure(404) };
    let (namespace, plural, name) = match rest.split('/').skip(1).collect::<Vec<_>>()[..] {
        [] => {
            let verbs = ["create", "delete", "get", "list", "patch", "update"];
            let describe = |(name, kind)| json!({ "name": name, "singularName": "", "kind": kind, "namespaced": true, "verbs": verbs });
            let list = json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": VERSION });
            return (200, list.set("resources", Vec::from(KINDS.map(describe))));
        }
        [plural] => (None, plural, None),
        ["namespaces", namespace, plural] => (Some(namespace), plural, None),
        ["namespaces", namespace, plural, name] => (Some(namespace), plural, Some(name)),
        _ => return failure(404),
    };
    let Some((plural, kind)) = KINDS.into_iter().find(|it| it.0 == plural) else { return failure(404) };
    let pinned = state.lock().pinned.clone();
    let mut served = pinned.clone().map_or_else(|| with_ready_control_plane(admin), |it| vec![it]);
    served.retain(|it| namespace.is_none_or(|namespace| it == namespace));
    if served.is_empty() && !(name.is_none() && state.lock().is_todays) {
        let (code, status) = failure(if pinned.is_some() { 400 } else { 503 });
        let message =
            if pinned.is_some() { "the namespace is not served here" } else { "there is no control plane" };
        return (code, status.set("message", message));
    }
    let mut state = state.lock();
    if let Some(Outage::Coder(code)) = state.outage {
        return failure(code);
    }
    state.calls.push((method.clone(), plural.to_owned()));
    let (names, object) = (state.names.entry(plural).or_default(), |namespace: &str, name: &str| {
        manifest(kind, name).set("metadata/namespace", namespace)
    });
    match (method, name) {
        (&Method::GET, None) => {
            let items: Vec<Value> =
                served.iter().flat_map(|it| names.iter().map(|name| object(it, name))).collect();
            (
                200,
                json!({ "apiVersion": VERSION, "kind": format!("{kind}List"), "metadata": {}, "items": items }),
            )
        }
        (&Method::GET, Some(name)) if names.contains(name) => (200, object(&served[0], name)),
        (&Method::DELETE, Some(name)) if names.remove(name) => (200, object(&served[0], name)),
        (&Method::GET | &Method::DELETE, Some(_)) => failure(404),
        _ => failure(405),
    }
}

fn with_ready_control_plane(admin: &Api) -> Vec<String> {
    let list = admin.call(Method::GET, "/apis/coder.com/v1alpha1/codercontrolplanes", None).json();
    let ready = list["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| it["status"]["operatorAccessReady"] == true);
    ready.map(|it| it.text("metadata/namespace").to_owned()).collect()
}
