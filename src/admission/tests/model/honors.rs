//! Declaring what a controller honours takes no guard away. One history is played under two controllers, of which the
//! second honours more, until the first is refused a loss that the second is not.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;

use super::super::operator::{Environment, Generation};
use super::super::properties::seeded;
use super::super::*;
use super::histories::{self, History, Pace, Step};
use super::{CREATE_RETAINED, Model, scripted, sequences};

const HONORS: [&[&str]; 8] = [
    &[],
    &["retain"],
    &["observe"],
    &["adopt"],
    &["retain", "observe"],
    &["retain", "adopt"],
    &["observe", "adopt"],
    &["retain", "observe", "adopt"],
];

fn fewer_and_more() -> impl Strategy<Value = [Generation; 2]> {
    let pairs = HONORS.iter().flat_map(|fewer| HONORS.iter().map(move |more| [*fewer, *more]));
    let adds = |[fewer, more]: &[&[&str]; 2]| fewer != more && fewer.iter().all(|honor| more.contains(honor));
    select(Vec::from_iter(pairs.filter(adds))).prop_map(|pair| pair.map(Generation::Honoring))
}

impl Model<'_> {
    /// What users see of each object. Once this differs between two plays, their later requests cannot be compared.
    fn state(&self) -> Vec<String> {
        let show = |object: &Value| {
            let key = self.stage.coder.items.iter().position(|item| item.id == recorded_id(object));
            let policies = [DELETION, RECONCILE, DETACH, ALLOW_LOSS].map(|key| object.annotation(key));
            format!("{} {key:?} {policies:?}", object.text("metadata/name"))
        };
        self.stage.sim.stored.values().map(show).collect()
    }

    /// The IDs of the keys in Coder, and the values in Secrets.
    fn keys_and_values(&mut self) -> Vec<String> {
        self.stage.refresh();
        let secrets = self.stage.list("Secret", "");
        let values = secrets.iter().filter_map(|secret| secret["data"]["key"].as_str().map(str::to_owned));
        values.chain(self.stage.coder.live("provisioner-key").map(|key| key.id.clone())).collect()
    }
}

proptest! {
    #![proptest_config(seeded(sequences() / 6))]

    #[test]
    fn no_history_loses_a_target_because_its_controller_honours_more(
        generations in fewer_and_more(),
        steps in histories::steps(),
    ) {
        let histories: [History; 2] =
            generations.map(|generation| scripted("CoderProvisioner", generation, vec![("a", CREATE_RETAINED)]));
        let [mut fewer, mut more] = histories.each_ref().map(super::played);
        for step in steps {
            let (step, before) = (Step { is_lost: false, pace: Pace::Settles, ..step }, more.keys_and_values());
            let [is_refused, is_still_refused] = [&mut fewer, &mut more].map(|model| {
                model.stage.sim.refused_losses = 0;
                model.play(&step);
                model.stage.sim.refused_losses > 0
            });
            if is_refused && !is_still_refused {
                more.pass_time(30);
                more.settle();
                let after = more.keys_and_values();
                prop_assert!(before.iter().all(|kept| after.contains(kept)), "{step:?} lost a credential");
            }
            if is_refused != is_still_refused || fewer.state() != more.state() {
                break;
            }
        }
    }
}
