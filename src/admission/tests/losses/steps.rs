//! The random histories of the model test.

use proptest::prelude::*;
use proptest::sample::select;

use super::super::operator::Generation;
use super::super::*;

/// The Kubernetes names. A history uses one kind for all of them, so that they get in each other's way.
pub const OBJECTS: [&str; 3] = ["a", "b", "c"];
const NAMES: [&str; 7] = ["a", "a", "a", "b", "other", "a#2", "../../acme/provisionerkeys/a"];
const KINDS: [&str; 15] = [
    "CoderProvisioner",
    "CoderProvisioner",
    "CoderProvisioner",
    "CoderProvisioner",
    "CoderProvisioner",
    "CoderProvisioner",
    "CoderWorkspaceProxy",
    "CoderWorkspaceProxy",
    "CoderAIProvider",
    "CoderMCPServer",
    "CoderAIGatewayKey",
    "CoderTemplateTest",
    "CoderWorkspacePool",
    "CoderWorkspacePoolMember",
    "CoderWorkspaceClaim",
];

#[derive(Clone, Debug)]
pub struct History {
    pub kind: &'static str,
    pub generation: Generation,
    pub mode: &'static str,
    pub allows_retain: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub object: &'static str,
    pub user: &'static str,
    pub action: Action,
    /// The operator then catches up. Otherwise it is stopped or behind.
    pub settles: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    Create {
        name: &'static str,
        policy: Option<&'static str>,
        adopts: bool,
    },
    /// Two creates of one name are reviewed before either is stored.
    CreateTwins {
        name: &'static str,
        policies: [&'static str; 2],
    },
    /// Several edits in one write.
    Edit(Vec<Edit>),
    /// Applies a dump of the object that says `delete`, and then applies it again.
    ApplyDumpTwice,
    Delete,
    /// Moves another object to this name.
    Move(Move),
    RemoveCleanupRecord,
    SetNamespace(&'static [(&'static str, &'static str)]),
    /// The operator reads the object now, and reconciles that copy the next time.
    OperatorReads,
    /// The operator reconciles the object once.
    OperatorActs,
}

#[derive(Clone, Debug)]
pub struct Move {
    pub from: &'static str,
    /// The number of a step that the user forgets.
    pub skipped: Option<usize>,
    /// A change to the status that is restored.
    pub forgery: Option<Edit>,
}

impl Move {
    /// Detach the source, create a held copy, hand the Secret over, write the status, release, and delete the source.
    pub const STEPS: usize = 6;
}

#[derive(Clone, Debug)]
pub enum Edit {
    Annotate(&'static str, Option<&'static str>),
    Detach,
    Adopt(&'static str),
    Rename(&'static str),
    Organization(&'static str),
    Retag(u8),
    /// `kubectl replace`, which drops the annotations and the finalizers.
    Replace,
    /// Writes the target with this name into the status field with this number.
    ForgeStatus(usize, &'static str),
}

fn forgery() -> impl Strategy<Value = Edit> {
    (0..6_usize, select(&NAMES)).prop_map(|(field, name)| Edit::ForgeStatus(field, name))
}

fn edit() -> impl Strategy<Value = Edit> {
    let annotations = [
        (DELETION, Some("retain")),
        (DELETION, Some("retain")),
        (DELETION, Some("delete")),
        (DELETION, None),
        (RECONCILE, Some("observe")),
        (RECONCILE, None),
        (DETACH, None),
        (DETACH, None),
        (ADOPT, None),
    ];
    prop_oneof![
        7 => select(annotations.to_vec()).prop_map(|(key, value)| Edit::Annotate(key, value)),
        3 => Just(Edit::Detach),
        1 => select(&NAMES).prop_map(Edit::Adopt),
        4 => select(&NAMES).prop_map(Edit::Rename),
        1 => select(&["acme", "", "default", "coder"]).prop_map(Edit::Organization),
        2 => (0..3_u8).prop_map(Edit::Retag),
        2 => Just(Edit::Replace),
        1 => forgery(),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let policy = || select(&["retain", "retain", "delete"]);
    let action = prop_oneof![
        7 => (select(&NAMES), proptest::option::of(policy()), prop::bool::weighted(0.2))
            .prop_map(|(name, policy, adopts)| Action::Create { name, policy, adopts }),
        1 => (select(&NAMES), [policy(), policy()]).prop_map(|(name, policies)| Action::CreateTwins { name, policies }),
        12 => proptest::collection::vec(edit(), 1..3).prop_map(Action::Edit),
        1 => Just(Action::ApplyDumpTwice),
        5 => Just(Action::Delete),
        4 => (select(&OBJECTS), proptest::option::of(0..Move::STEPS), proptest::option::weighted(0.3, forgery()))
            .prop_map(|(from, skipped, forgery)| Action::Move(Move { from, skipped, forgery })),
        1 => Just(Action::RemoveCleanupRecord),
        1 => select(vec![&[], &LOCKED[..1], LOCKED]).prop_map(Action::SetNamespace),
        1 => Just(Action::OperatorReads),
        2 => Just(Action::OperatorActs),
    ];
    (select(&OBJECTS), select(&[ADOPTER, ADOPTER, EDITOR]), action, prop::bool::weighted(0.5))
        .prop_map(|(object, user, action, settles)| Step { object, user, action, settles })
}

pub fn history() -> impl Strategy<Value = History> {
    let steps = proptest::collection::vec(step(), 1..40);
    (select(&KINDS), select(&Generation::BOTH), select(&["enforce", "enforce", "warn"]), any::<bool>(), steps)
        .prop_map(|(kind, generation, mode, allows_retain, steps)| {
            let generation = if generation.kinds().contains(&kind) { generation } else { Generation::Today };
            History { kind, generation, mode, allows_retain, steps }
        })
}
