//! Lets concurrent requests share one read of the same key. A request only gets the answer of a read that began after
//! it arrived, so the answer is as fresh as if it had made the read itself.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The last answer for a key, and when its read began. The lock is held while a read is under way.
type LastRead<V> = Arc<tokio::sync::Mutex<Option<(Instant, V)>>>;

/// The reads in progress, by key. A key is kept only while a caller is using it, so the map cannot grow without bound.
pub struct SharedReads<V>(Mutex<HashMap<String, LastRead<V>>>);

impl<V> Default for SharedReads<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V: Clone> SharedReads<V> {
    /// Returns the answer of another caller's read if that read began after `arrived`. Otherwise it runs `read`.
    pub async fn share(&self, key: &str, arrived: Instant, read: impl Future<Output = V>) -> V {
        self.share_after(key, arrived, async {}, read).await
    }

    /// Like [`Self::share`], but a read begins only once `turn` has ended, so all who arrive until then can share it.
    pub async fn share_after(
        &self,
        key: &str,
        arrived: Instant,
        turn: impl Future<Output = ()>,
        read: impl Future<Output = V>,
    ) -> V {
        let _cleanup = Cleanup { shared_reads: self, key };
        let read_of_key = Arc::clone(self.0.lock().entry(key.to_owned()).or_default());
        let mut last = read_of_key.lock().await;
        match &*last {
            Some((began, answer)) if *began > arrived => answer.clone(),
            _ => {
                turn.await;
                let began = Instant::now();
                last.insert((began, read.await)).1.clone()
            }
        }
    }
}

/// Forgets the key when its last reader finishes or is cancelled.
struct Cleanup<'a, V> {
    shared_reads: &'a SharedReads<V>,
    key: &'a str,
}

impl<V> Drop for Cleanup<'_, V> {
    fn drop(&mut self) {
        let mut reads = self.shared_reads.0.lock();
        if reads.get(self.key).is_some_and(|read_of_key| Arc::strong_count(read_of_key) == 1) {
            reads.remove(self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use futures::FutureExt;
    use futures::future::{join, join_all, pending};

    use super::*;

    async fn read(reads: &AtomicUsize) -> usize {
        let number = reads.fetch_add(1, Ordering::SeqCst);
        tokio::time::sleep(Duration::from_millis(20)).await;
        number
    }

    #[tokio::test]
    async fn those_who_arrive_during_a_read_share_the_next_one() {
        let (shared_reads, reads) = (SharedReads::default(), AtomicUsize::new(0));
        let late = async {
            let arrived = Instant::now();
            join_all((0..10).map(|_| shared_reads.share("key", arrived, read(&reads)))).await
        };
        let (first, late) = join(shared_reads.share("key", Instant::now(), read(&reads)), late).await;
        assert_eq!((first, late), (0, vec![1; 10]));
    }

    #[tokio::test]
    async fn endless_distinct_keys_leave_nothing_behind_even_when_cancelled() {
        let shared_reads = SharedReads::default();
        for n in 0..1000 {
            assert_eq!(shared_reads.share(&format!("done-{n}"), Instant::now(), async { n }).await, n);
            assert_eq!(
                shared_reads.share(&format!("hung-{n}"), Instant::now(), pending()).now_or_never(),
                None
            );
        }
        assert!(shared_reads.0.lock().is_empty());
    }
}
