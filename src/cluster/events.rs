//! Writes Kubernetes Events. A request only notes one in memory. Repeats are folded into it there, and one task writes
//! what is new at a fixed rate, so that no flood of denials can slow a review or the API server.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultKeyedRateLimiter, Quota};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::{Event, EventSeries};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, ObjectMeta, Patch, PatchParams, PostParams};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Cluster, Installation, WriteOutcome, has_status};
use crate::metrics::METRICS;
use crate::model::{Answer, GROUP, Holder, Kind};

const WRITES_PER_SECOND: usize = 3;
/// An Event's count is brought up to date this often at most.
const FOLD_INTERVAL: Duration = Duration::from_secs(10);
/// A repeat within this time is folded into the earlier Event.
const MEMORY: Duration = Duration::from_secs(6 * 60);
/// How many Events may be held. Denials get half, so that they never crowd out a change in Coder.
const CAPACITY: usize = 4000;
const DENIAL_BURST: NonZeroU32 = NonZeroU32::new(25).unwrap();
const DENIALS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(6).unwrap();
const MAX_NOTE_BYTES: usize = 1024;

/// Something that happened to an object. Equal ones are folded.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Occurrence {
    pub api_version: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
    pub action: &'static str,
    pub reason: &'static str,
    pub is_warning: bool,
    pub note: String,
}

impl Occurrence {
    /// A warning about an object that no request is behind.
    pub fn warning(kind: &Kind, holder: Holder, reason: &'static str, note: String) -> Self {
        let api_version = format!("{}/{}", kind.group, kind.version.as_deref().unwrap_or("v1"));
        let Holder { kind, namespace, name, uid, .. } = holder;
        Self {
            api_version,
            kind,
            namespace,
            name,
            uid: Some(uid),
            action: "CHECK",
            reason,
            is_warning: true,
            note,
        }
    }
}

#[derive(Clone)]
struct Series {
    count: i32,
    first: Timestamp,
    last: Timestamp,
    /// The count that was last written, and when.
    written: Option<(i32, Instant)>,
    /// The namespace and name of its Event.
    stored_as: Option<(String, String)>,
}

pub struct Events {
    series: Mutex<HashMap<Occurrence, Series>>,
    /// Limits the distinct denials of each namespace, so that one namespace cannot hide another's.
    denials: DefaultKeyedRateLimiter<String>,
}

impl Default for Events {
    fn default() -> Self {
        let quota = Quota::per_minute(DENIALS_PER_MINUTE).allow_burst(DENIAL_BURST);
        Self { series: Mutex::default(), denials: DefaultKeyedRateLimiter::keyed(quota) }
    }
}

impl Events {
    pub const DENIED: &str = "Denied";

    /// Never waits. What is over the limits is dropped and counted.
    pub fn record(&self, mut occurrence: Occurrence) {
        occurrence.note.truncate(occurrence.note.floor_char_boundary(MAX_NOTE_BYTES));
        let (mut all, now) = (self.series.lock(), Timestamp::now());
        if let Some(series) = all.get_mut(&occurrence) {
            (series.count, series.last) = (series.count.saturating_add(1), now);
            return count("folded");
        }
        let has_room = match occurrence.reason {
            Self::DENIED => all.len() < CAPACITY / 2 && self.denials.check_key(&occurrence.namespace).is_ok(),
            _ => all.len() < CAPACITY,
        };
        if has_room {
            all.insert(
                occurrence,
                Series { count: 1, first: now, last: now, written: None, stored_as: None },
            );
        } else {
            count("dropped");
        }
    }

    /// The next second's writes: new Events before counts, changes in Coder before denials, and the oldest first.
    fn due(&self) -> Vec<(Occurrence, Series)> {
        self.denials.retain_recent();
        let mut all = self.series.lock();
        let memory = if all.len() > CAPACITY / 4 { Duration::ZERO } else { MEMORY };
        all.retain(|_, it| it.written.is_none_or(|(count, at)| count < it.count || at.elapsed() < memory));
        let is_due = |it: &Series| {
            it.written.is_none_or(|(count, at)| count < it.count && at.elapsed() >= FOLD_INTERVAL)
        };
        let mut due: Vec<_> = all.iter().filter(|(_, series)| is_due(series)).collect();
        due.sort_by_key(|(it, series)| {
            (series.written.map(|(_, at)| at), it.reason == Self::DENIED, series.first)
        });
        due.into_iter().take(WRITES_PER_SECOND).map(|(it, series)| (it.clone(), series.clone())).collect()
    }

    /// Writes the Events for ever. One that cannot be written is not tried again, since the log has its content.
    pub async fn write(&self, cluster: &Cluster, installation: &Installation) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            for (occurrence, series) in self.due() {
                let outcome = store(cluster, installation, &occurrence, &series).await;
                let outcome = outcome.inspect_err(|cause| tracing::warn!(%cause, "an Event is lost"));
                count(if outcome.is_ok() { "written" } else { "failed" });
                if let Some(now) = self.series.lock().get_mut(&occurrence) {
                    (now.written, now.stored_as) = (Some((series.count, Instant::now())), outcome.ok());
                }
            }
        }
    }
}

fn count(outcome: &'static str) {
    METRICS.events.get_or_create(&[("outcome", outcome)]).inc();
}

/// Returns the namespace and name of the Event.
async fn store(
    cluster: &Cluster,
    installation: &Installation,
    it: &Occurrence,
    series: &Series,
) -> Answer<(String, String)> {
    let (live, api) =
        (cluster.live(), |namespace: &str| Api::<Event>::namespaced(cluster.client.clone(), namespace));
    let repeats = (series.count > 1)
        .then_some(EventSeries { count: series.count, last_observed_time: MicroTime(series.last) });
    if let Some((namespace, name)) = &series.stored_as {
        let patch = Patch::Merge(serde_json::json!({ "series": repeats }));
        if live.write("update an Event", api(namespace).patch(name, &PatchParams::default(), &patch)).await?
            == WriteOutcome::Written
        {
            return Ok((namespace.clone(), name.clone()));
        }
    }
    // Kubernetes would put a cluster-scoped object's Event into `default`, where any tenant might read it.
    let namespace = if super::is_name(&it.namespace) { &it.namespace } else { &installation.namespace };
    let name = format!("{}.{}", it.kind.to_lowercase(), uuid::Uuid::new_v4().simple());
    let event = Event {
        metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
        regarding: Some(ObjectReference {
            api_version: Some(it.api_version.clone()),
            kind: Some(it.kind.clone()),
            namespace: Some(namespace.clone()),
            name: Some(it.name.clone()),
            uid: it.uid.clone(),
            ..ObjectReference::default()
        }),
        action: Some(it.action.to_owned()),
        reason: Some(it.reason.to_owned()),
        type_: Some(if it.is_warning { "Warning" } else { "Normal" }.to_owned()),
        note: Some(it.note.clone()),
        event_time: Some(MicroTime(series.first)),
        series: repeats,
        reporting_controller: Some(format!("{GROUP}/webhook")),
        reporting_instance: Some(installation.name.clone()),
        ..Event::default()
    };
    let create = async |namespace: &str| {
        api(namespace).create(&PostParams::default(), &event).await.map(|_| namespace.to_owned())
    };
    let created = async {
        match create(namespace).await {
            // A Namespace that is being deleted takes no Events, and its deletion is what people ask about afterwards.
            Err(error) if has_status(&error, &[403, 404]) => create(&installation.namespace).await,
            outcome => outcome,
        }
    };
    Ok((live.call("create an Event", created).await?, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn occurrence(reason: &'static str, namespace: &str, n: usize) -> Occurrence {
        Occurrence {
            api_version: "v1".into(),
            kind: "Thing".into(),
            namespace: namespace.into(),
            name: n.to_string(),
            uid: None,
            action: "CREATE",
            reason,
            is_warning: true,
            note: "é".repeat(n % 2000),
        }
    }

    #[test]
    fn a_flood_of_denials_crowds_out_neither_another_namespace_nor_a_deletion() {
        let events = Events::default();
        (0..10_000).for_each(|n| events.record(occurrence(Events::DENIED, "noisy", n)));
        events.record(occurrence(Events::DENIED, "quiet", 0));
        assert_eq!(events.series.lock().len(), 26);
        (0..10_000).for_each(|n| events.record(occurrence(Events::DENIED, &format!("one-of-many-{n}"), n)));
        (0..2).for_each(|_| events.record(occurrence("Delete", "noisy", 1999)));
        let due = events.due();
        assert_eq!((events.series.lock().len(), due.len()), (CAPACITY / 2 + 1, WRITES_PER_SECOND));
        assert_eq!((due[0].0.reason, due[0].1.count, due[0].0.note.len()), ("Delete", 2, MAX_NOTE_BYTES));
    }
}
