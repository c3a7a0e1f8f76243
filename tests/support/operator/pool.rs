//! The CoderWorkspacePool controller. It deletes its own members, and one refused delete stops it.

use serde_json::{Value, json};

use super::super::objects::Manifest;
use super::{Operator, dependent, is_controlled_by, is_terminating, new_credential};

impl Operator<'_> {
    pub(super) fn reconcile_pool(&mut self, pool: &Value) -> Option<()> {
        let mut members = self.environment.list("CoderWorkspacePoolMember", pool.text("metadata/namespace"));
        members.retain(|member| is_controlled_by(member, pool) && !is_terminating(member));
        let wanted = pool["spec"]["replicas"].as_u64().unwrap_or_default() as usize;
        for surplus in members.iter().skip(wanted) {
            self.environment.delete(surplus)?;
        }
        for _ in members.len()..wanted {
            let name = format!("{}-{:.6}", pool.text("metadata/name"), new_credential());
            let member = dependent(pool, "coder.com/v1alpha1", "CoderWorkspacePoolMember", &name);
            self.environment
                .create(&member.set("spec", json!({ "controlPlaneRef": pool["spec"]["controlPlaneRef"] })))?;
        }
        Some(())
    }
}
