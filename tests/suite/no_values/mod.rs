//! The chart with no values, in which each control plane is its own deployment. Each test ends by looking at Coder.

mod commands;
mod first_sync;
mod isolation;
mod outage;
mod promise;
mod raising;
mod records;
mod warn_mode;

use crate::keeping::{Kept, await_event, locked_site};
use crate::prelude::*;
use crate::support::coder::Coder;
use crate::support::manager::Manager;

const CONTROL_PLANE: &str = "CoderControlPlane";
pub const HELD: &str = "lifecycle.coder.com/held";

pub fn under_each_generation(test: impl Fn(&'static World, Generation) + Sync) {
    under_generations(&PLAIN_WORLD, test);
}

/// A locked namespace whose control plane is yet to be created.
fn bare_site(world: &World, generation: Generation) -> Site {
    let team = world.namespace("team", LOCKED).by(EDITOR);
    Site { operator: Manager::new(generation, &[&team]), team }
}

/// A locked namespace whose control plane runs a Coder of its own.
pub fn site_with_own_coder(world: &World, generation: Generation) -> (Site, Coder) {
    let coder = Coder::start();
    (Site::at(world.namespace("team", LOCKED), &coder, generation), coder)
}
