//! The rules. They do no I/O of their own: a rule asks [`ClusterFacts`] or [`CoderFacts`] at the moment that it
//! needs an answer, so the server, the offline check and the audit all reach the same verdicts.
//!
//! ```text
//! mutate    precedence                                    stamps policies, and never denies
//! validate  annotations, precedence, status guard         reports every finding in one message
//!             ─▶ effect ─▶ deletion::guards               refuses an effect that loses a target
//!             ─▶ adoption                                 asks RBAC and Coder, and ends at the first failure
//! delete    effect ─▶ deletion::guards or deletion::steps `containers` repeats this for a Namespace or a CRD
//! retain    keeping                                       keeps Secrets, resumes targets, and asks for consent to a loss
//! ```

pub mod adoption;
mod advice;
pub mod annotations;
pub mod audit;
pub mod deletion;
mod effect;
mod facts;
#[cfg(any(test, fuzzing))]
pub mod fake_coder;
mod in_memory;
pub mod keeping;
mod plain_names;
pub mod precedence;
pub mod steps;
pub mod tenancy;
mod twins;
pub mod validate;
mod verdict;
pub mod versions;
mod write;

pub use advice::Advice;
pub use effect::{Effect, Replacement};
pub use facts::{
    Access, ClusterFacts, CoderFacts, ControlPlaneFacts, Freshness, NoCoder, OperatorAccess, OwnershipFilter,
};
pub use in_memory::InMemoryCluster;
use jiff::Timestamp;
pub use verdict::Verdict;
use verdict::{Checked, Failure};
pub use write::Write;

use crate::config::{Config, Mode};

/// Runs the rules. It holds everything that they may consult.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub config: &'a Config,
    pub cluster: &'a dyn ClusterFacts,
    pub coder: &'a dyn CoderFacts,
    pub now: Timestamp,
    /// The mode that is in force for the request.
    pub mode: Mode,
}

impl<'a> Facts<'a> {
    /// For callers that have no token. The checks that need Coder are reported as not run.
    pub fn without_coder(config: &'a Config, cluster: &'a dyn ClusterFacts) -> Self {
        Self { config, cluster, coder: &NoCoder, now: Timestamp::now(), mode: config.mode }
    }

    /// The same facts under the mode that is in force in a namespace.
    pub async fn in_mode_of(self, namespace: &str) -> Self {
        let reads_labels = self.config.tenant_mode.is_some() && self.config.reads_labels_of(namespace);
        let labels =
            if reads_labels { self.cluster.labels(namespace, Freshness::Fresh).await.ok() } else { None };
        Self { mode: self.config.mode_in(namespace, labels.as_deref()), ..self }
    }

    /// Whether the request is refused already, so that the stages which would ask Coder or announce an effect are skipped.
    fn refuses(self, verdict: &Verdict) -> bool {
        verdict.denies(self.mode)
    }
}
