//! A plan, and its row for one object.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;

use crate::cli::output::label;
use crate::config::Mode;
use crate::model::{Finding, Object};
use crate::policy::{Effect, Replacement, Verdict};

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// Sentences on what the plan could not take into account.
    pub notes: BTreeSet<String>,
    /// Something that the plan could not read may delete or replace a target.
    pub has_blind_spot: bool,
    /// The rows of the keys that an admitted change to a control plane replaces.
    replaced_keys: Vec<Change>,
}

impl Plan {
    /// Adds the row of a control plane, if there is anything to say. If its change is admitted, the effect is on its `keys`.
    pub fn add_control_plane(&mut self, mut change: Change, keys: &[Arc<Object>]) {
        if !change.refused && !keys.is_empty() {
            let (effect, warning) = (
                Effect::Replace(Replacement::ControlPlane),
                format!("{} gets another URL or UID", change.object),
            );
            self.replaced_keys.extend(
                keys.iter().map(|key| Change::new(&effect, None, key).with_warnings([warning.clone()])),
            );
            change.effect = Effect::None.as_str();
        }
        self.changes.extend(change.has_messages().then_some(change));
    }

    /// Gives each of those keys the effect `replace`, whatever else happens to it, unless it is deleted anyway.
    pub fn mark_replaced_keys(&mut self) {
        let mut keys: HashMap<_, _> =
            self.replaced_keys.drain(..).map(|key| (key.object.clone(), key)).collect();
        for change in &mut self.changes {
            if let Some(key) =
                keys.remove(&change.object).filter(|_| change.effect != Effect::Delete.as_str())
            {
                change.effect = key.effect;
                change.warnings.extend(key.warnings);
            }
        }
        self.changes.extend(keys.into_values());
    }

    pub fn not_checked(&mut self, check: &str) {
        self.notes.insert(format!("Not checked, because it needs a cluster or Coder: {check}."));
    }

    /// Notes a blind spot. `what` is a sentence without its full stop.
    pub fn cannot_see(&mut self, what: &str) {
        self.has_blind_spot = true;
        self.notes.insert(format!("Blind spot: {what}."));
    }
}

#[derive(Default, Serialize)]
pub struct Change {
    pub object: String,
    /// What the write does if it is admitted.
    pub effect: &'static str,
    pub target: Option<String>,
    pub refused: bool,
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
}

impl Change {
    /// For a write that has no target.
    pub fn named(object: String) -> Self {
        Self { object, effect: Effect::None.as_str(), ..Self::default() }
    }

    pub fn new(effect: &Effect, old: Option<&Object>, new: &Object) -> Self {
        let subject = effect.subject(old, new);
        Self {
            effect: effect.as_str(),
            target: subject.has_target().then(|| subject.describe_target()),
            ..Self::named(label(new))
        }
    }

    pub fn with_verdict(mut self, verdict: Verdict, mode: Mode) -> Self {
        self.refused |= verdict.denies(mode);
        self.findings.extend(verdict.findings);
        self.warnings.extend(verdict.warnings);
        self
    }

    pub fn with_effect(self, effect: &Effect) -> Self {
        Self { effect: effect.as_str(), ..self }
    }

    pub fn with_warnings(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings);
        self
    }

    pub fn refused_for(self, findings: Vec<Finding>) -> Self {
        Self { refused: true, findings, ..self }
    }

    /// Whether there is anything to say beside its effect.
    pub fn has_messages(&self) -> bool {
        !self.findings.is_empty() || !self.warnings.is_empty()
    }
}
