//! Consent that cannot be stale, and the ways out that lose nothing. Each refusal's advice is followed to a working credential.

mod auditing;
mod consent;
mod messages;
pub mod ownerships;
mod ports;
mod purging;
mod storing;

use crate::keeping::{Kept, await_event, locked_site};
use crate::no_values::{site_with_own_coder, under_each_generation};
use crate::prelude::*;
use crate::support::coder::Coder;
use crate::support::service::Service;

const CONTROL_PLANE: &str = "CoderControlPlane";
const OWNERSHIP: &str = "CoderOwnership";

/// Deletes the object, and returns the name of the ownership that it leaves.
fn prune(kept: &Kept<'_>) -> String {
    kept.admin.delete(&kept.kind, &kept.name).ok();
    kept.await_gone();
    kept.ownership().text("metadata/name").to_owned()
}

/// Another port at which the same Coder answers.
pub struct Port(Service);

impl Port {
    pub fn to(coder: &Coder) -> Self {
        let service = Service::start();
        service.add(coder.url.trim_start_matches("http://").parse().unwrap());
        Self(service)
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.0.port)
    }

    /// The edit of a control plane that moves it here.
    fn edit(&self) -> Value {
        json!({}).set("spec/service/port", self.0.port)
    }

    /// What the control plane's controller does after that edit.
    pub fn publish(&self, team: &Api) -> Run {
        team.by(CONTROLLER).set_status(CONTROL_PLANE, "coder", json!({ "url": self.url() }))
    }
}

/// The denial is short enough to read, after the name of its object.
#[track_caller]
fn assert_short(run: &Run) {
    let denial = run.err.split_once("denied the request: ").unwrap().1;
    let text = denial.split_once("\": ").unwrap().1.trim();
    assert!(text.len() <= 330, "{} characters: {text}", text.len());
}
