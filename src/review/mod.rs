//! The AdmissionReview wire format. Parsing borrows from the body and builds nothing that no rule reads.

mod nesting;
mod reply;
mod request;

pub use reply::{Reply, patch};
pub use request::{Hook, Review, Subject};
