//! Runs checks in order, and adds up their verdicts.

use super::warn_mode::{self, Firmness};
use crate::policy::{Facts, Verdict};

pub struct Checklist<'a> {
    pub facts: Facts<'a>,
    pub verdict: Verdict,
}

impl<'a> Checklist<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        Self { facts, verdict: Verdict::default() }
    }

    pub fn is_refused(&self) -> bool {
        self.verdict.denies(self.facts.mode)
    }

    /// Adds what a check has found, so that one denial can name several faults.
    pub async fn add(&mut self, firmness: Firmness<'_>, outcome: impl Into<Verdict>) {
        let verdict = warn_mode::soften(self.facts, firmness, outcome.into()).await;
        self.verdict = std::mem::take(&mut self.verdict).and(verdict);
    }

    /// Runs a check unless the request is refused already. That spares Coder a call, and tells nobody about a target
    /// that they may not have.
    pub async fn then<T: Into<Verdict>>(&mut self, firmness: Firmness<'_>, check: impl Future<Output = T>) {
        if !self.is_refused() {
            self.add(firmness, check.await).await;
        }
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        self.verdict.warnings.extend(warnings);
    }
}
