//! The two listeners: HTTPS for reviews, and plain HTTP for health and metrics.

mod admin;
mod body;
mod connection;
mod listener;
mod rejection;
mod routes;

use std::sync::atomic::{AtomicBool, Ordering};

pub use admin::serve_admin;
pub use connection::serve_reviews;
pub use listener::{Address, bind};
pub use routes::router;
use tokio_util::sync::CancellationToken;

use crate::metrics::METRICS;

/// The steps of a shutdown that drops no call.
#[derive(Default)]
pub struct Shutdown {
    draining: AtomicBool,
    closed: CancellationToken,
}

impl Shutdown {
    /// Turns unready and asks callers to reconnect, but serves on: the API server's pooled connections outlive
    /// the endpoint, and it keeps dialling this replica until it hears of the change.
    pub fn begin(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    /// Stops accepting. Requests under way are finished.
    pub fn close(&self) {
        self.closed.cancel();
    }

    fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }
}

fn count_rejection(reason: &'static str) {
    METRICS.refusals.get_or_create(&[("reason", reason)]).inc();
}
