//! An admission webhook that keeps Kubernetes controllers from losing or taking over Coder objects by accident.
//!
//! The product is the `coder-lifecycle` program. This library is its body, and exports only [`run`].
//!
//! ```text
//! AdmissionReview ─▶ server ─▶ review ─▶ admission ─┐
//! manifests ───────▶ manifest ─▶ cli ───────────────┼─▶ policy ─▶ verdict
//! stored objects ──▶ background, cli ───────────────┘     │ asks
//!                                                       facts ◀─ cluster and coder, or memory
//! ```

mod admission;
mod background;
mod cli;
mod cluster;
mod coder;
mod config;
#[cfg(fuzzing)]
pub mod fuzzing;
mod logging;
mod manifest;
mod metrics;
mod model;
mod policy;
mod reader;
mod review;
mod server;
mod shared_reads;
mod text;
mod tls;

pub use cli::run;
