//! Every test of the built program, in one binary so that they can share a control plane.

#[path = "../support/mod.rs"]
mod support;

mod adopt_command;
mod adoption;
mod aggregated_api;
mod alerts;
mod argo_cd;
mod bursts;
mod certificates;
mod chart;
mod check_command;
mod cluster;
mod coder_client;
mod coder_outage;
mod connecting;
mod crds;
mod defaults;
mod deletions;
mod detaching;
mod doctor;
mod example_controller;
mod faults;
mod gate;
mod guides;
mod honoring;
mod inspection;
mod installing;
mod keeping;
mod layers;
mod leaks;
mod losses;
mod modes;
mod moves;
mod needless_refusals;
mod no_values;
mod odd_files;
mod outage;
mod ownership;
mod plan;
mod provisioner;
mod records;
mod recovery;
mod refusals;
mod restore;
mod rollout;
mod serving;
mod shared;
mod stalled_log;
mod takeovers;
mod tenant_labels;
mod tools;
mod traffic;
mod trail;
mod truthful;
mod twins;
mod upgrade;
mod upkeep;
mod waits;
mod watches;
mod ways_out;

mod prelude {
    pub use serde_json::{Value, json};

    pub use crate::shared::*;
    pub use crate::support::api::Api;
    pub use crate::support::objects::*;
    pub use crate::support::operator::{Generation, OPERATOR_NAMESPACE, cleanup_record_name};
    pub use crate::support::run::Run;
    pub use crate::support::world::{NAME, World, condition};
    pub use crate::support::{at_once, eventually, project, unique, within};
}
