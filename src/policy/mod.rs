//! The rules. They do no I/O of their own: a rule asks [`ClusterFacts`] or [`CoderFacts`] at the moment that it
//! needs an answer, so the server, the offline check and the audit all reach the same verdicts.
//!
//! Start at [`validate`], which lists the checks for each sort of request. The mutator is [`precedence::mutate`], and [`steps`]
//! has the writes that the webhook makes itself. A check is a free function in the folder for its subject. Other modules reach a folder
//! only through what its `mod.rs` exports.
//!
//! | Module | Subject |
//! |---|---|
//! | [`annotations`] | Whether the annotations are valid, and make sense for the object |
//! | [`precedence`] | Which policies an object inherits, and a Namespace's locks |
//! | [`tenancy`] | Which Coder an object's target is in, and whether its namespace may have it |
//! | [`adoption`] | Taking a name or a target that may be somebody else's |
//! | [`deletion`] | The guards against destroying a target that is meant to stay |
//! | [`keeping`] | Keeping a credential, and resuming a target |
//! | [`consent`] | The two rules by which a user accepts a loss |
//! | [`plain_names`] | Which names a target may have |

pub mod adoption;
mod advice;
pub mod annotations;
pub mod audit;
pub mod consent;
pub mod deletion;
mod effect;
mod facts;
pub mod keeping;
pub mod name_claims;
mod plain_names;
pub mod precedence;
pub mod steps;
pub mod tenancy;
mod twins;
pub mod validate;
mod verdict;
mod write;

pub use advice::{Advice, free_ownership};
pub use effect::{Effect, Replacement};
pub use facts::{
    Access, ClusterFacts, CoderFacts, ControlPlaneFacts, Freshness, NoCoder, OperatorAccess, OwnershipFilter,
    WHICH_CONTROL_PLANE,
};
use jiff::Timestamp;
pub use verdict::Verdict;
use verdict::{Checked, Failure};
pub use write::{Delete, Write};

use crate::config::{Config, Mode};

/// Everything that a rule may consult.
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
}
