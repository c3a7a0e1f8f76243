//! The rules. They do no I/O of their own: a rule asks [`ClusterFacts`] or [`CoderFacts`] at the moment that it
//! needs an answer, so the server, the offline check and the audit all reach the same verdicts.
//!
//! ```text
//! mutate    precedence ─▶ stamps                         never denies
//! validate  annotations, honors, status, precedence      every finding, in one message
//!           then attempts ─▶ adoption | names            look-ups, in order; the first failure ends them
//! delete    deletion
//! ```

mod adoption;
mod attempts;
pub mod audit;
mod deletion;
mod exclusive;
mod facts;
#[cfg(any(test, fuzzing))]
pub mod fake_coder;
mod honors;
mod in_memory;
mod inheritance;
mod names;
mod precedence;
mod rivals;
mod spelling;
mod status;
mod syntax;
mod tenancy;
mod tenant_check;
mod validate;

pub use adoption::check_identity;
pub use deletion::Fate;
pub use facts::{Access, ClusterFacts, CoderFacts, Freshness, NoCoder};
pub use honors::{replacement, replaces_on_adoption};
pub use in_memory::InMemoryCluster;
pub use inheritance::{NamespaceDefaults, Stamp};
use jiff::Timestamp;
pub use rivals::{deployment_of, is_rival};
pub use status::has_controller;
pub use syntax::validate_namespace;
pub use tenancy::{Tenancy, ownership_name};

use crate::config::{Config, Mode};
use crate::model::{Finding, Key, Object, Ownership, Requester, Unavailable};

/// Everything that a rule may consult.
#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    pub config: &'a Config,
    pub cluster: &'a dyn ClusterFacts,
    pub coder: &'a dyn CoderFacts,
    pub now: Timestamp,
}

/// A CREATE or an UPDATE of a governed object.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub old: Option<&'a Object>,
    pub new: &'a Object,
    pub requester: &'a Requester,
    pub dry_run: bool,
    /// It came through `/status`, so it cannot change annotations.
    pub status_only: bool,
}

impl Write<'_> {
    fn changes(&self, key: Key) -> bool {
        self.old.and_then(|old| old.annotations.get(key)) != self.new.annotations.get(key)
    }

    fn changes_identity(&self) -> bool {
        self.old.is_some_and(|old| old.identity != self.new.identity)
    }

    fn changes_id(&self) -> bool {
        self.old.and_then(|old| old.recorded_id.as_ref()) != self.new.recorded_id.as_ref()
    }

    fn records_id(&self) -> bool {
        self.changes_id() && self.new.recorded_id.is_some()
    }

    fn changes_attempt(&self) -> bool {
        self.old.and_then(|old| old.attempt.as_ref()) != self.new.attempt.as_ref()
    }

    fn starts_attempt(&self) -> bool {
        self.changes_attempt() && self.new.attempt.is_some()
    }

    /// From `observe`, or from being detached.
    fn starts_to_manage(&self) -> bool {
        self.new.manages() && self.old.is_some_and(|old| !old.manages())
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    /// The checks that the offline facts left out.
    pub not_run: Vec<&'static str>,
    /// `controllers` is set, but names nobody who may write this kind's status.
    pub unguarded_status: bool,
    /// The ownership to take, last of all, if the write is admitted.
    pub claim: Option<Claim>,
}

#[derive(Debug)]
pub struct Claim {
    pub ownership: Ownership,
    /// An adoption fails without its record. A controller's write of an ID never does.
    pub required: bool,
}

impl Verdict {
    pub fn denies(&self, mode: Mode) -> bool {
        self.findings.iter().any(|finding| mode.denies(finding.code))
    }

    fn add(&mut self, finding: Finding) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    /// Notes how an ordered check ended, and says whether nothing spoke against the write.
    fn note(&mut self, outcome: Checked) -> bool {
        match outcome {
            Ok(()) => return true,
            Err(Failure::Unknown(Unavailable::Offline(check))) => {
                self.not_run.push(check);
                return true;
            }
            Err(Failure::Unknown(cause)) => self.add(cause.into()),
            Err(Failure::Denied(finding)) => self.add(finding),
        }
        false
    }
}

/// Why a run of ordered checks ended early: the answer was no, or there was no answer.
#[derive(Clone, Debug)]
enum Failure {
    Denied(Finding),
    Unknown(Unavailable),
}

type Checked<T = ()> = Result<T, Failure>;

impl From<Finding> for Failure {
    fn from(finding: Finding) -> Self {
        Self::Denied(finding)
    }
}

impl From<Unavailable> for Failure {
    fn from(cause: Unavailable) -> Self {
        Self::Unknown(cause)
    }
}
