//! Runs the operator double against a real API server and the Coder double's HTTP port.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::Value;

use super::api::Api;
use super::coder::OPERATOR_TOKEN;
use super::lookout::Lookout;
use super::objects::{CONTROLLER, DELETION, Manifest};
use super::operator::{Environment, Generation, OPERATOR_NAMESPACE, Operator, is_terminating};
use super::run::Run;

/// How far the double's reads may lag behind the API server, as those from an informer's cache do.
const MAX_LAG: Duration = Duration::from_millis(250);

/// An operator that watches some namespaces. It acts only when it is told to, so until then it is a stopped one.
pub struct Manager {
    generation: Generation,
    link: Link,
    namespaces: Vec<String>,
    /// By namespace and kind. Only a running operator has them.
    lookouts: HashMap<(String, &'static str), Lookout>,
    reconciles: Arc<AtomicUsize>,
    /// The webhook leaves a retained object to a controller that honours `retain`, so that part of it always runs.
    _finalizing: Option<Running>,
}

/// The operator's way to the API server and to Coder.
struct Link {
    api: Api,
    before_coder_call: Box<dyn FnMut(&str) -> bool + Send>,
    /// A write to a Secret has met a conflict. That changes nothing on the object, but a controller tries again at once.
    has_met_conflict: bool,
}

/// A [`Manager`] that runs by itself until this is dropped.
pub struct Running {
    pub reconciles: Arc<AtomicUsize>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Manager {
    pub fn new(generation: Generation, namespaces: &[&Api]) -> Self {
        let api = namespaces[0].by(CONTROLLER);
        let link = Link { api, before_coder_call: Box::new(|_| true), has_met_conflict: false };
        let namespaces = Vec::from_iter(namespaces.iter().map(|team| team.namespace.clone()));
        let (mut api, watched) = (link.api.clone(), namespaces.clone());
        let finalize = move || {
            let objects =
                Vec::from_iter(watched.iter().flat_map(|namespace| api.list("CoderProvisioner", namespace)));
            for object in objects
                .into_iter()
                .filter(|object| is_terminating(object) && object.annotation(DELETION) == "retain")
            {
                Operator { generation, environment: &mut api }.reconcile(object);
            }
            false
        };
        let _finalizing =
            generation.honors().contains(&"retain").then(|| Running::start(Arc::default(), finalize));
        Self {
            generation,
            link,
            namespaces,
            lookouts: HashMap::new(),
            reconciles: Arc::default(),
            _finalizing,
        }
    }

    /// Runs `hook` inside a reconcile, before each call to Coder and with that call's method. It can make the controller lag
    /// there, and if it returns `false` the call fails.
    pub fn before_coder_call(&mut self, hook: impl FnMut(&str) -> bool + Send + 'static) {
        self.link.before_coder_call = Box::new(hook);
    }

    /// Reconciles and sweeps until nothing is left to do but retries.
    pub fn settle(&mut self) {
        let (mut seen, mut conflicts) = (HashMap::new(), 0);
        while self.pass(&mut seen, Duration::MAX) {
            if std::mem::take(&mut self.link.has_met_conflict) {
                conflicts += 1;
                assert!(conflicts < 20, "a Secret keeps changing under the controller");
                seen.clear();
            }
        }
    }

    /// Each object is reconciled when it changes, and again after `resync`.
    pub fn start(mut self, resync: Duration) -> Running {
        for namespace in &self.namespaces {
            for kind in self.generation.kinds() {
                self.lookouts
                    .insert((namespace.clone(), kind), Lookout::post(&self.link.api.within(namespace), kind));
            }
        }
        let mut seen = HashMap::new();
        Running::start(Arc::clone(&self.reconciles), move || self.pass(&mut seen, resync))
    }

    /// Returns whether anything was reconciled.
    fn pass(&mut self, seen: &mut HashMap<String, (String, Instant)>, resync: Duration) -> bool {
        let mut operator = Operator { generation: self.generation, environment: &mut self.link };
        let mut has_worked = false;
        for (namespace, kind) in
            self.namespaces.iter().flat_map(|it| self.generation.kinds().iter().map(move |kind| (it, kind)))
        {
            if self.lookouts.get(&(namespace.clone(), *kind)).is_some_and(Lookout::has_seen_nothing) {
                continue;
            }
            let listed = Instant::now();
            for object in operator.environment.list(kind, namespace) {
                let (uid, version) = (object.text("metadata/uid"), object.text("metadata/resourceVersion"));
                if seen.get(uid).is_none_or(|(known, at)| known != version || at.elapsed() >= resync) {
                    seen.insert(uid.to_owned(), (version.to_owned(), Instant::now()));
                    self.reconciles.fetch_add(1, SeqCst);
                    // A failed create attempt is a change too, and must not keep a stalled object busy for ever.
                    let name = object.text("metadata/name").to_owned();
                    if lagging(&mut operator, object, listed).and_then(|it| operator.reconcile(it)).is_none()
                        && let Some(now) = operator
                            .environment
                            .get(kind, namespace, &name)
                            .filter(|it| it["status"].to_string().contains("createAttemptTime"))
                    {
                        seen.insert(
                            now.text("metadata/uid").to_owned(),
                            (now.text("metadata/resourceVersion").to_owned(), Instant::now()),
                        );
                    }
                    has_worked = true;
                }
            }
        }
        if self.generation != Generation::February {
            let listed = Instant::now();
            let records = operator.environment.list("ConfigMap", OPERATOR_NAMESPACE);
            for record in records
                .iter()
                .filter(|it| self.namespaces.iter().any(|name| name == it.text("data/namespace")))
            {
                lagging(&mut operator, record.clone(), listed).and_then(|it| operator.sweep(&it));
            }
        }
        has_worked
    }
}

/// The listed copy of an object, or the current one if the list has grown too old.
fn lagging(operator: &mut Operator<'_>, object: Value, listed: Instant) -> Option<Value> {
    if listed.elapsed() < MAX_LAG {
        return Some(object);
    }
    operator.environment.get(
        object.text("kind"),
        object.text("metadata/namespace"),
        object.text("metadata/name"),
    )
}

impl Running {
    /// Repeats `pass`, with a pause whenever it says that there was nothing to do.
    fn start(reconciles: Arc<AtomicUsize>, mut pass: impl FnMut() -> bool + Send + 'static) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let stopped = Arc::clone(&stop);
        let thread = std::thread::spawn(move || {
            while !stopped.load(SeqCst) {
                if !pass() {
                    std::thread::sleep(Duration::from_millis(150));
                }
            }
        });
        Self { reconciles, stop, thread: Some(thread) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        let outcome = self.thread.take().map(JoinHandle::join);
        assert!(std::thread::panicking() || matches!(outcome, Some(Ok(()))), "the operator double panicked");
    }
}

fn body(run: Run) -> Option<Value> {
    run.is_ok().then(|| run.json())
}

impl Api {
    fn send(&self, method: Method, object: &Value, suffix: &str) -> Run {
        let collection = self.within(object.text("metadata/namespace")).path(object.text("kind"));
        let path = format!("{collection}/{}{suffix}", object.text("metadata/name"));
        self.call(method.clone(), &path, (method == Method::PUT).then_some(object))
    }
}

impl Environment for Api {
    fn list(&mut self, kind: &str, namespace: &str) -> Vec<Value> {
        let list = body(self.call(Method::GET, &self.within(namespace).path(kind), None)).unwrap_or_default();
        list["items"].as_array().into_iter().flatten().map(|it| it.clone().set("kind", kind)).collect()
    }

    fn get(&mut self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        Some(Api::get(&self.within(namespace), kind, name)).filter(|it| it["kind"] == kind)
    }

    fn ownerships(&mut self, uid: &str) -> Vec<Value> {
        let path =
            format!("{}?labelSelector=lifecycle.coder.com/holder-uid={uid}", self.path("CoderOwnership"));
        let list = body(self.call(Method::GET, &path, None)).unwrap_or_default();
        list["items"].as_array().cloned().unwrap_or_default()
    }

    fn create(&mut self, object: &Value) -> Option<Value> {
        body(Api::create(&self.within(object.text("metadata/namespace")), object))
    }

    fn update(&mut self, object: &Value) -> Option<Value> {
        body(self.send(Method::PUT, object, ""))
    }

    fn update_status(&mut self, object: &Value) -> Option<Value> {
        body(self.send(Method::PUT, object, "/status"))
    }

    fn delete(&mut self, object: &Value) -> Option<()> {
        body(self.send(Method::DELETE, object, "")).map(drop)
    }

    fn call_coder(&mut self, method: &str, url: &str, body: Value) -> Option<Value> {
        let request =
            self.http.request(method.parse().unwrap(), url).header("Coder-Session-Token", OPERATOR_TOKEN);
        request.json(&body).send().ok()?.error_for_status().ok()?.json().ok()
    }
}

impl Environment for Link {
    fn list(&mut self, kind: &str, namespace: &str) -> Vec<Value> {
        self.api.list(kind, namespace)
    }

    fn get(&mut self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        Environment::get(&mut self.api, kind, namespace, name)
    }

    fn ownerships(&mut self, uid: &str) -> Vec<Value> {
        self.api.ownerships(uid)
    }

    fn create(&mut self, object: &Value) -> Option<Value> {
        Environment::create(&mut self.api, object)
    }

    fn update(&mut self, object: &Value) -> Option<Value> {
        let run = self.api.send(Method::PUT, object, "");
        self.has_met_conflict |= run.status == 409 && object["kind"] == "Secret";
        body(run)
    }

    fn update_status(&mut self, object: &Value) -> Option<Value> {
        self.api.update_status(object)
    }

    fn delete(&mut self, object: &Value) -> Option<()> {
        Environment::delete(&mut self.api, object)
    }

    fn call_coder(&mut self, method: &str, url: &str, body: Value) -> Option<Value> {
        (self.before_coder_call)(method).then(|| self.api.call_coder(method, url, body))?
    }
}
