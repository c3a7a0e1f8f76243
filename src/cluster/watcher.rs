//! One watch, and whether it can be trusted. kube's watcher lists, watches and resumes, but it cannot tell a quiet
//! resource from a connection that has gone silent, and it does not say when it has resumed. So each watch request is
//! short, and the answers to those requests are the watch's pulse.

use std::io;
use std::pin::pin;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures::stream::{self, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use hyper::{Request, Response};
use kube::Client;
use kube::api::{ApiResource, Resource};
use kube::runtime::watcher::{self, Error, Event, watcher};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::BoxError;

use super::index::{Index, Listed};
use super::pages::PAGE_SIZE;
use super::{Cluster, Stored, has_status};
use crate::model::describe;

/// The API server ends each watch request after this many seconds, and the next one resumes where it ended.
const WATCH_SECONDS: u32 = 10;
/// The same for a watch on one name, or on metadata. Those change rarely, or no review waits for them.
const QUIET_WATCH_SECONDS: u32 = 60;
/// A watch counts as silent once the end of its request is this late.
const OVERDUE: Duration = Duration::from_secs(10);
pub const SILENT_AFTER: Duration = Duration::from_secs(WATCH_SECONDS as u64 + OVERDUE.as_secs());
const WATCH_START_TIMEOUT: Duration = Duration::from_secs(4);
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// A resumed watch gets this long to deliver what it missed, or to report that it is too late for that.
const CATCH_UP: Duration = Duration::from_millis(500);
/// Writes wait for a broken watch, so it does not back off for as long as a controller's would.
const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Synced,
    /// It is listing, or it broke and has not caught up yet.
    Behind,
    /// Its requests get neither an answer nor an error.
    Silent,
}

/// What to watch.
pub struct Scope<'a> {
    pub resource: ApiResource,
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
    pub is_metadata_only: bool,
}

impl<'a> Scope<'a> {
    pub fn of(resource: ApiResource) -> Self {
        Self { resource, namespace: None, name: None, is_metadata_only: false }
    }

    pub fn all<K: Resource<DynamicType = ()>>() -> Self {
        Self::of(ApiResource::erase::<K>(&()))
    }

    pub fn named<K: Resource<DynamicType = ()>>(name: &'a str) -> Self {
        Self { name: Some(name), ..Self::all::<K>() }
    }
}

/// A sign of life from one of a watch's requests.
enum Pulse {
    /// The head of a successful reply to a watch. A proxy may send that and then stall, so it proves little.
    Accepted,
    /// A piece of that reply's body, or its end.
    Streamed,
    /// A page of a list, or a failure other than a timeout.
    Other,
}

impl Cluster {
    pub async fn watch_forever(&self, scope: Scope<'_>, mut index: impl Index) {
        let (pulse, mut pulses) = unbounded_channel();
        let (client, Scope { resource, namespace, name, is_metadata_only }) =
            (self.watch_client.clone(), scope);
        let service =
            tower::service_fn(move |request| send(client.clone(), request, is_metadata_only, pulse.clone()));
        let client = Client::new(service, "");
        let seconds = if name.is_some() || is_metadata_only { QUIET_WATCH_SECONDS } else { WATCH_SECONDS };
        let silent_after = Duration::from_secs(seconds.into()) + OVERDUE;
        let api = Stored::api(client, &resource, namespace);
        let mut config = watcher::Config::default().page_size(PAGE_SIZE).timeout(seconds);
        config.field_selector = name.map(|name| format!("metadata.name={name}"));

        let (mut events, mut listed) = (pin!(watcher(api.clone(), config.clone())), Listed::default());
        let (mut health, mut last_pulse, mut caught_up, mut last_error) =
            (Health::Behind, Instant::now(), None, None);
        loop {
            let mut next = health;
            let mut error = None;
            tokio::select! {
                // A request's pulse comes before its events, and a timer counts only when nothing is waiting.
                biased;
                Some(pulse) = pulses.recv() => {
                    if !matches!(pulse, Pulse::Accepted) {
                        last_pulse = Instant::now();
                        next = if health == Health::Silent { Health::Behind } else { health };
                    }
                    caught_up = match (pulse, health) {
                        (Pulse::Accepted, Health::Behind) | (Pulse::Streamed, Health::Silent) => Some(Instant::now() + CATCH_UP),
                        (Pulse::Streamed, _) => caught_up,
                        _ => None,
                    };
                }
                Some(event) = events.next() => match event {
                    Ok(event) => {
                        listed.feed(&mut index, &event);
                        if matches!(event, Event::InitDone) {
                            next = Health::Synced;
                        }
                    }
                    Err(cause) => error = Some(cause),
                },
                () = sleep_until(caught_up.unwrap_or(last_pulse)), if caught_up.is_some() => (next, caught_up) = (Health::Synced, None),
                () = sleep_until(last_pulse + silent_after), if health != Health::Silent => {
                    tracing::warn!(watch = api.resource_url(), name, "a watch has gone silent");
                    (next, caught_up) = (Health::Silent, None);
                }
            }
            if error.is_some() && health == Health::Synced {
                next = Health::Behind;
            }
            if std::mem::replace(&mut health, next) != next {
                index.set_health(health);
                last_error.take_if(|_| health == Health::Synced);
            }
            if let Some(error) = error {
                let text = describe(&error);
                if last_error.replace(text.clone()).is_none_or(|last| last != text) {
                    tracing::warn!(watch = api.resource_url(), name, error = text, "a watch broke");
                }
                if cannot_resume(&error) {
                    events.set(watcher(api.clone(), config.clone()));
                }
                // Any pulse that is still queued belongs to the request that has just failed.
                while pulses.try_recv().is_ok() {
                    last_pulse = Instant::now();
                }
                caught_up = None;
                sleep(RETRY).await;
            }
        }
    }
}

/// Whether the API server has refused to go on from where the watch was, or has been down. After a restart it would refuse
/// too, and after a restore of etcd it would accept a position from the future, and send nothing.
fn cannot_resume(error: &Error) -> bool {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    matches!(error, Error::WatchError(_))
        || matches!(error, Error::WatchStartFailed(cause) if has_status(cause, &[410]))
        || causes.any(|it| {
            it.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
        })
}

/// Sends one of a watch's requests. kube's client would wait for ever on a silent connection.
async fn send(
    client: Client,
    mut request: Request<kube::client::Body>,
    is_metadata_only: bool,
    pulses: UnboundedSender<Pulse>,
) -> Result<Response<Body>, BoxError> {
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    if is_metadata_only {
        let list = if is_watch { "" } else { "List" };
        let form = format!("application/json;as=PartialObjectMetadata{list};g=meta.k8s.io;v=v1");
        request.headers_mut().insert(hyper::header::ACCEPT, form.try_into()?);
    }
    let page = async |request| {
        let (head, body) = client.send(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect_bytes().await?.into()))
    };
    let response = match is_watch {
        true => timeout(WATCH_START_TIMEOUT, client.send(request)).await?,
        false => timeout(PAGE_TIMEOUT, page(request)).await?,
    };
    if !is_watch || !response.as_ref().is_ok_and(|it| it.status().is_success()) {
        let _ = pulses.send(Pulse::Other);
        return Ok(response?.map(Body::new));
    }
    let _ = pulses.send(Pulse::Accepted);
    Ok(response?.map(|body| {
        // The empty piece stands for the end.
        let pieces = body.into_data_stream().chain(stream::iter([Ok(Bytes::new())]));
        Body::from_stream(pieces.inspect_ok(move |_| _ = pulses.send(Pulse::Streamed)))
    }))
}
