//! The AdmissionReview wire format. Parsing borrows from the body and builds nothing that no rule reads.

mod lazy;
mod nesting;
mod object;
mod reply;
mod request;

pub use object::RawObject;
pub use reply::{Reply, patch};
pub use request::{Hook, Review, Subject};
