//! A work queue on kube's scheduler, and the runner that works one off. A key that is queued twice is due once, at the
//! earlier of its times.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::pin::Pin;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::stream::{FuturesUnordered, StreamExt};
use kube::runtime::scheduler::{ScheduleRequest, Scheduler, scheduler};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::time::Instant;

use crate::model::ObjectKey;

const AT_ONCE: usize = 32;
const AT_ONCE_IN_A_NAMESPACE: usize = 8;

pub struct Queue<K>(UnboundedSender<ScheduleRequest<K>>);

/// The keys of a [`Queue`], as they fall due.
pub type Due<K> = Pin<Box<Scheduler<K, UnboundedReceiver<ScheduleRequest<K>>>>>;

/// Passes every change that is waiting to `each`. Returns whether the receiver lagged and so missed some changes.
pub fn drain<T: Clone>(changes: &mut Receiver<T>, mut each: impl FnMut(T)) -> bool {
    let mut missed = false;
    loop {
        match changes.try_recv() {
            Ok(change) => each(change),
            Err(TryRecvError::Lagged(_)) => missed = true,
            Err(_) => return missed,
        }
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> Queue<K> {
    pub fn new() -> (Self, Due<K>) {
        let (sender, requests) = unbounded();
        (Self(sender), Box::pin(scheduler(requests)))
    }

    pub fn add_after(&self, key: K, delay: Duration) {
        let _ = self.0.unbounded_send(ScheduleRequest { message: key, run_at: Instant::now() + delay });
    }
}

impl Queue<ObjectKey> {
    /// Works on several objects at once, but never twice at once on the same one, and never on so many of one namespace that
    /// it delays another. `work` returns how soon its object is due again, if it is.
    pub async fn run<F: Future<Output = Option<Duration>>>(
        &self,
        mut due: Due<ObjectKey>,
        work: impl Fn(ObjectKey) -> F,
    ) {
        let (mut busy, mut running) = (BTreeSet::new(), FuturesUnordered::new());
        loop {
            let has_room = |key: &ObjectKey| {
                busy.range(ObjectKey::range_of(&key.namespace)).count() < AT_ONCE_IN_A_NAMESPACE
            };
            let full =
                Vec::from_iter(busy.iter().filter(|key| !has_room(key)).map(|key| key.namespace.clone()));
            let mut idle =
                due.as_mut().hold_unless(|key| !full.contains(&key.namespace) && !busy.contains(key));
            tokio::select! {
                Some(key) = idle.next(), if running.len() < AT_ONCE => {
                    busy.insert(key.clone());
                    let work = work(key.clone());
                    running.push(async move { (key, work.await) });
                }
                Some((key, again)) = running.next() => {
                    busy.remove(&key);
                    again.into_iter().for_each(|delay| self.add_after(key.clone(), delay));
                }
            }
            // Many objects need no I/O, and admission requests share this thread.
            tokio::task::coop::consume_budget().await;
        }
    }
}
