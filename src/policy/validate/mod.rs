//! Which checks run for which request. The checks themselves are in the folder for their subject.
//!
//! ```text
//! CREATE, UPDATE   writes    classify ─▶ the checks of any write ─▶ the checks of its class ─▶ warnings
//! DELETE           deletes   the checks of a delete, which `containers` repeats for each object in a Namespace or a CRD
//! ```
//!
//! Each line of those lists also gives the check's [`Firmness`](warn_mode::Firmness), which says what warn mode does with its findings.
//! A Secret and a control plane have one guard each, in [`keeping`](super::keeping), and warn mode never softens those.

mod checklist;
mod class;
mod containers;
mod deletes;
mod versions;
mod warn_mode;
mod writes;

pub use class::effect_of;
pub use containers::{crd_delete, guard_served_namespace, namespace_delete};
pub use deletes::{predict_delete, predict_unreviewed_delete};
pub use versions::{check_scope, delete_in, is_converted, write_in};
pub use writes::{namespace_write, predict_write, ungoverned};
