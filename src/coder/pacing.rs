//! Keeps calls under Coder's rate limit, which counts each user's calls to each path within a minute.
//!
//! Every reply says how many calls are left, whichever replica made the others. While more than half are left, calls do
//! not wait. After that a replica spreads what is left over a whole minute, so it slows down as the others speed up, and
//! the limit is never reached. Tenants that wait for one path take turns.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::TenantId;

const WINDOW: Duration = Duration::from_secs(60);
/// The rate limiter hands out time in cells, and the fewer calls are left, the more cells one costs.
const CELLS_PER_SECOND: NonZeroU32 = NonZeroU32::new(100).unwrap();
/// Three seconds, so that a wait fits into a review's deadline.
const MAX_COST: NonZeroU32 = NonZeroU32::new(300).unwrap();

/// What a reply says of its path's rate limit.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub limit: u32,
    pub remaining: u32,
}

impl Allowance {
    /// For the operator's token, whose user needs the other half of the limit for the operator's own calls.
    pub fn leaving_half(self) -> Self {
        let limit = self.limit / 2;
        Self { limit, remaining: self.remaining.saturating_sub(self.limit - limit) }
    }
}

/// The paths that are running out of calls, each with when Coder last said so.
#[derive(Default)]
pub struct Pacer(Mutex<HashMap<String, (Arc<Budget>, Instant)>>);

type Line = Arc<tokio::sync::Mutex<()>>;

struct Budget {
    remaining: AtomicU32,
    /// The lock makes callers wait in the order in which they came.
    limiter: tokio::sync::Mutex<
        RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<std::time::Instant>>,
    >,
    /// Only the first caller in each tenant's line may wait for the limiter.
    lines: Mutex<HashMap<TenantId, Line>>,
}

/// The clock that `sleep` uses.
struct TokioClock;

impl Clock for TokioClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        Instant::now().into_std()
    }
}

impl Pacer {
    pub fn is_pacing(&self, path: &str) -> bool {
        self.0.lock().get(path).is_some_and(|(_, reported)| reported.elapsed() < WINDOW)
    }

    pub async fn wait_for_turn(&self, path: &str, tenant: TenantId) {
        let Some(budget) = self.0.lock().get(path).map(|(budget, _)| Arc::clone(budget)) else { return };
        let line = Arc::clone(budget.lines.lock().entry(tenant).or_default());
        let _first_in_line = line.lock().await;
        let limiter = budget.limiter.lock().await;
        let cells = WINDOW.as_secs() as u32 * CELLS_PER_SECOND.get() / budget.remaining.load(Relaxed).max(1);
        let cost = NonZeroU32::new(cells).unwrap_or(NonZeroU32::MIN).min(MAX_COST);
        while let Ok(Err(not_until)) = limiter.check_n(cost) {
            sleep(not_until.wait_time_from(TokioClock.now())).await;
        }
    }

    /// `allowance` is `None` if Coder has no rate limit.
    pub fn observe(&self, path: &str, allowance: Option<Allowance>) {
        let mut paths = self.0.lock();
        let Some(Allowance { remaining, .. }) = allowance.filter(|it| it.remaining <= it.limit / 2) else {
            return drop(paths.remove(path));
        };
        if !paths.contains_key(path) {
            paths.retain(|_, (_, reported)| reported.elapsed() < WINDOW);
        }
        let (budget, reported) = paths.entry(path.to_owned()).or_insert_with(|| {
            let quota = Quota::per_second(CELLS_PER_SECOND).allow_burst(MAX_COST);
            let limiter = RateLimiter::direct_with_clock(quota, TokioClock).into();
            (
                Arc::new(Budget { remaining: remaining.into(), limiter, lines: Mutex::default() }),
                Instant::now(),
            )
        });
        budget.remaining.store(remaining, Relaxed);
        *reported = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use futures::future::{join, join_all};

    use super::*;

    /// Two replicas call for five minutes, and must never have made more than `most` calls within one.
    async fn saturate(share: fn(Allowance) -> Allowance, most: u32) -> usize {
        let (calls, began) = (Mutex::new(Vec::<Instant>::new()), Instant::now());
        let replica = async || {
            let pacer = Pacer::default();
            while began.elapsed() < WINDOW * 5 {
                let arrived = Instant::now();
                pacer.wait_for_turn("/keys", None).await;
                assert!(arrived.elapsed() <= Duration::from_secs(3));
                calls.lock().push(Instant::now());
                let used = calls.lock().iter().filter(|at| at.elapsed() < WINDOW).count() as u32;
                assert!(used <= most, "the limit was passed after {:?}", began.elapsed());
                pacer.observe("/keys", Some(share(Allowance { limit: 512, remaining: 512 - used })));
                sleep(Duration::from_millis(5)).await;
            }
        };
        join(replica(), replica()).await;
        calls.lock().len()
    }

    #[tokio::test(start_paused = true)]
    async fn two_saturated_replicas_stay_under_one_limit_and_never_wait_long() {
        assert!(saturate(|whole| whole, 512).await > 5 * 300);
    }

    #[tokio::test(start_paused = true)]
    async fn with_the_operators_token_they_use_at_most_half_of_it() {
        assert!(saturate(Allowance::leaving_half, 256).await > 5 * 150);
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_waits_behind_one_of_another_tenants_calls_and_not_behind_all() {
        let pacer = Pacer::default();
        pacer.observe("/authcheck", Some(Allowance { limit: 512, remaining: 60 }));
        let flood = join_all((0..100).map(|_| pacer.wait_for_turn("/authcheck", Some(0))));
        let other = async {
            sleep(Duration::from_millis(100)).await;
            let arrived = Instant::now();
            pacer.wait_for_turn("/another-path", Some(1)).await;
            assert_eq!(arrived.elapsed(), Duration::ZERO);
            pacer.wait_for_turn("/authcheck", Some(1)).await;
            arrived.elapsed()
        };
        let waited = join(flood, other).await.1;
        assert!((Duration::from_secs(1)..=Duration::from_secs(2)).contains(&waited), "{waited:?}");
    }
}
