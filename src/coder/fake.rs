//! A Coder held in memory, for the tests of the rules and for the fuzz target.
#![cfg_attr(fuzzing, allow(dead_code))]

use async_trait::async_trait;

use crate::model::{
    Answer, BuildInfo, Declared, Principal, Reference, Scope, Target, TargetId, TargetType, Unavailable,
};
use crate::policy::{CoderFacts, Freshness};

pub const ACME_ID: &str = "00000000-0000-0000-0000-0000000000a1";

#[derive(Default)]
pub struct FakeCoder {
    pub targets: Vec<(TargetType, Target)>,
    pub is_down: bool,
    made: u128,
}

/// Organizations are `coder`, the default, `acme` and `globex`. Users are `alice` and `bob`.
fn named(reference: Option<&Reference>) -> Option<Principal> {
    let all = (0xa0..).zip(["coder", "acme", "globex", "alice", "bob"]);
    let mut all = all.map(|(id, name)| Principal {
        id: TargetId(uuid::Uuid::from_u128(id)),
        name: name.into(),
        is_default: name == "coder",
    });
    all.find(|principal| reference.is_some_and(|reference| reference.names(principal)))
}

impl FakeCoder {
    /// A workspace belongs to `alice`.
    pub fn add(&mut self, target_type: TargetType, name: &str, organization: &str) -> String {
        self.made += 1;
        let id = TargetId(uuid::Uuid::from_u128(0xabcd_0000 + self.made));
        let organization =
            named(target_type.has_organization().then(|| Reference::organization(organization)).as_ref());
        let scope = Scope {
            organization,
            owner: named(target_type.has_owner().then(|| Reference::user("alice")).as_ref()),
        };
        self.targets
            .push((target_type, Target { id, name: name.into(), scope, system: None, deleting: false }));
        id.to_string()
    }

    pub fn template(&mut self, name: &str) -> String {
        self.add(TargetType::Template, name, "acme")
    }

    pub fn target(&mut self, id: &str) -> &mut Target {
        self.targets.iter_mut().map(|(_, target)| target).find(|target| target.id.to_string() == id).unwrap()
    }

    fn answer<T>(&self, answer: T) -> Answer<T> {
        if self.is_down { Err(Unavailable::Failed("Coder is down".into())) } else { Ok(answer) }
    }

    fn find(&self, target_type: TargetType, is_it: impl Fn(&Target) -> bool) -> Answer<Option<Target>> {
        self.answer(
            self.targets
                .iter()
                .find(|(its, target)| *its == target_type && is_it(target))
                .map(|(_, target)| target.clone()),
        )
    }
}

#[async_trait]
impl CoderFacts for FakeCoder {
    async fn scope(&self, _: &str, declared: &Declared) -> Answer<Scope> {
        self.answer(Scope {
            organization: named(declared.organization.as_ref()),
            owner: named(declared.owner.as_ref()),
        })
    }

    async fn target_by_name(&self, deployment: &str, declared: &Declared) -> Answer<Option<Target>> {
        let (target_type, scope) = (declared.target_type, self.scope(deployment, declared).await?);
        let is_there = |other: &Scope| {
            if target_type.has_owner() {
                other.owner == scope.owner
            } else {
                other.organization == scope.organization
            }
        };
        self.find(target_type, |target| {
            is_there(&target.scope)
                && target_type.unique_name(&target.name) == target_type.unique_name(&declared.name)
        })
    }

    async fn target_by_id(
        &self,
        _: &str,
        target_type: TargetType,
        id: TargetId,
        _: &[Reference],
    ) -> Answer<Option<Target>> {
        self.find(target_type, |target| target.id == id)
    }

    async fn build_info(&self, _: &str, _: Freshness) -> Answer<BuildInfo> {
        let deployment_id = TargetId(uuid::Uuid::from_u128(0xdb00));
        self.answer(BuildInfo { deployment_id, access_url: "https://coder.example.com".into() })
    }
}
