//! A work queue on kube's scheduler. A key that is queued twice is due once, at the earlier of its times.

use std::hash::Hash;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream::{BoxStream, StreamExt};
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::time::Instant;

pub struct Queue<K>(UnboundedSender<ScheduleRequest<K>>);

/// The keys of a [`Queue`], as they fall due.
pub type Due<K> = BoxStream<'static, K>;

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
        (Self(sender), scheduler(requests).boxed())
    }

    pub fn add(&self, key: K) {
        self.add_after(key, Duration::ZERO);
    }

    pub fn add_after(&self, key: K, delay: Duration) {
        let _ = self.0.unbounded_send(ScheduleRequest { message: key, run_at: Instant::now() + delay });
    }
}
