//! What the rules conclude about a request. Each check returns a verdict of its own, and the verdicts are added up.

use super::Effect;
use super::name_claims::WantedName;
use crate::config::Mode;
use crate::model::{Code, Finding, Ownership, Unavailable};

#[derive(Debug, Default)]
pub struct Verdict {
    /// What the request does to the target if it is admitted. Only a governed object's request has one.
    pub effect: Option<Effect>,
    /// The reasons to refuse it. `mode` decides which of them do.
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    /// The checks that were left out because there was no cluster or no Coder to ask.
    pub not_run: Vec<&'static str>,
    /// `controllers` is set, but names nobody who may write this kind's status.
    pub unguarded_status: bool,
    /// The DELETE may be admitted only after the webhook has taken the steps that keep the target.
    pub needs_steps: bool,
    /// The reason that `allow-loss` gives for a loss which would otherwise be refused.
    pub consent: Option<String>,
    /// The ownership to store before the write is admitted.
    pub ownership: Option<WantedOwnership>,
    /// The claims on names to store before it is admitted.
    pub names: Vec<WantedName>,
}

#[derive(Debug)]
pub struct WantedOwnership {
    pub ownership: Ownership,
    /// Whether the write is refused if the ownership cannot be stored. That is so for an adoption, but never for a
    /// controller that records an ID.
    pub is_required: bool,
}

impl Verdict {
    pub fn warning(warnings: impl IntoIterator<Item = String>) -> Self {
        Self { warnings: Vec::from_iter(warnings), ..Self::default() }
    }

    /// Admits the write only once the ownership is stored.
    pub fn storing(ownership: Ownership) -> Self {
        Self { ownership: Some(WantedOwnership { ownership, is_required: true }), ..Self::default() }
    }

    /// The same verdict, but the write is admitted even if its ownership cannot be stored.
    pub fn with_optional_ownership(mut self) -> Self {
        self.ownership.iter_mut().for_each(|wanted| wanted.is_required = false);
        self
    }

    pub fn denies(&self, mode: Mode) -> bool {
        self.findings.iter().any(|finding| mode.denies(finding))
    }

    pub fn has(&self, code: Code) -> bool {
        self.findings.iter().any(|finding| finding.code == code)
    }

    /// Adds up findings and warnings. If both have an effect, a consent or an ownership, that of `other` wins.
    pub fn and(mut self, other: impl Into<Self>) -> Self {
        let other = other.into();
        for finding in other.findings {
            match self
                .findings
                .iter_mut()
                .find(|known| (known.code, &known.text) == (finding.code, &finding.text))
            {
                Some(same) => same.is_soft &= finding.is_soft,
                None => self.findings.push(finding),
            }
        }
        self.warnings.extend(other.warnings);
        self.not_run.extend(other.not_run);
        self.names.extend(other.names);
        Self {
            effect: other.effect.or(self.effect),
            unguarded_status: self.unguarded_status || other.unguarded_status,
            needs_steps: self.needs_steps || other.needs_steps,
            consent: other.consent.or(self.consent),
            ownership: other.ownership.or(self.ownership),
            ..self
        }
    }
}

impl FromIterator<Finding> for Verdict {
    fn from_iter<I: IntoIterator<Item = Finding>>(findings: I) -> Self {
        findings.into_iter().fold(Self::default(), Self::and)
    }
}

impl From<()> for Verdict {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<Finding> for Verdict {
    fn from(finding: Finding) -> Self {
        Self { findings: vec![finding], ..Self::default() }
    }
}

impl From<Option<Finding>> for Verdict {
    fn from(finding: Option<Finding>) -> Self {
        finding.into_iter().collect()
    }
}

impl From<Effect> for Verdict {
    fn from(effect: Effect) -> Self {
        Self { effect: Some(effect), ..Self::default() }
    }
}

impl<T: Into<Verdict>, E: Into<Failure>> From<Result<T, E>> for Verdict {
    fn from(outcome: Result<T, E>) -> Self {
        match outcome.map_err(Into::into) {
            Ok(passed) => passed.into(),
            Err(Failure::Unknown(Unavailable::Offline(check))) => {
                Self { not_run: vec![check], ..Self::default() }
            }
            Err(Failure::Unknown(cause)) => Finding::from(cause).into(),
            Err(Failure::Denied(finding)) => finding.into(),
        }
    }
}

/// Why a check did not pass: either the answer was no, or there was no answer.
#[derive(Clone, Debug)]
pub enum Failure {
    Denied(Finding),
    Unknown(Unavailable),
}

pub type Checked<T = ()> = Result<T, Failure>;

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
