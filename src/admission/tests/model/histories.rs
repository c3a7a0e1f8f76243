//! The random histories of the model test.

use proptest::prelude::*;
use proptest::sample::select;

use super::super::operator::Generation;
use super::super::*;

/// The Kubernetes names. A history uses one kind for all of them, so that they get in each other's way.
pub const OBJECTS: [&str; 3] = ["a", "b", "c"];
/// The targets' names. Coder starts with `old` inside the tenant and `far` outside it. [`ID_OF_A`] is replaced by an ID.
const NAMES: [&str; 12] =
    ["a", "a", "a", "a", "a", "a", "b", "old", "far", "a#2", "../../acme/provisionerkeys/a", ID_OF_A];
pub const ID_OF_A: &str = "the ID of a";
const KINDS: [&str; 19] = [
    "Template",
    "Template",
    "Template",
    "CoderAIProvider",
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
    /// Another webhook refuses the request after ours has answered.
    pub is_lost: bool,
    pub pace: Pace,
}

/// What the operator and the webhook's background work do around a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Both catch up afterwards.
    Settles,
    /// Both are stopped or behind.
    Lags,
    /// The operator has read the object just before, and goes on with that copy later.
    Pauses,
}

#[derive(Clone, Debug)]
pub enum Action {
    Create {
        name: &'static str,
        policy: Option<(&'static str, &'static str)>,
        adopts: bool,
    },
    /// Two objects get one name unchecked, as they could before the installation.
    CreateTwins {
        name: &'static str,
        policies: [&'static str; 2],
    },
    /// Two creates of one name are reviewed before either is stored.
    Race {
        name: &'static str,
        policies: [&'static str; 2],
    },
    /// Coder fails half-way through a rename to this name, and meanwhile another object asks for the old one.
    FailedRename(&'static str),
    /// With no review, the object's Secret loses its owners, or with `true` its ownership is deleted.
    LoseReference(bool),
    /// Several edits in one write.
    Edit(Vec<Edit>),
    /// Applies a dump of the object that says `delete`, and then applies it again.
    ApplyDumpTwice,
    /// With this `propagationPolicy`.
    Delete(&'static str),
    DetachAndDelete,
    /// With `true`, it says `allow-loss`.
    DeleteNamespace(bool),
    /// Deletes the object with this `propagationPolicy`, and creates it again with these edits.
    ComeBack(&'static str, Vec<Edit>),
    /// Creates the object with the name and the ID of another's target, perhaps after a DELETE of that one has failed.
    TakeOver {
        from: &'static str,
        policy: &'static str,
        follows_failed_delete: bool,
    },
    /// With `true`, the request says `allow-loss`.
    Tamper(Tampering, bool),
    /// Moves another object to this name.
    Move(Move),
    RemoveCleanupRecord,
    SetNamespace(&'static [(&'static str, &'static str)]),
    /// The operator reconciles the object once. With a number, it is killed after that many calls.
    OperatorActs(Option<usize>),
    /// The webhook stops getting answers from Coder, or gets them again.
    ToggleOutage,
    /// The webhook stops being able to remove cleanup records, or can again.
    ToggleStuckRecords,
    SecondsPass(u32),
}

/// A write to something that an object's credential depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tampering {
    DeleteSecret,
    EmptySecret,
    DisownSecret,
    MoveControlPlane,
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
    NameSecret(&'static str),
    /// `kubectl replace`, which drops the annotations and the finalizers.
    Replace,
    /// Writes the target with this name into the status field with this number.
    ForgeStatus(usize, &'static str),
    ClearId,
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
        (RECONCILE, Some("manage")),
        (RECONCILE, None),
        (DETACH, Some("true")),
        (DETACH, None),
        (DETACH, None),
        (ADOPT, None),
        (ALLOW_LOSS, Some("first")),
        (ALLOW_LOSS, Some("second")),
        (RESUMING, None),
    ];
    prop_oneof![
        7 => select(annotations.to_vec()).prop_map(|(key, value)| Edit::Annotate(key, value)),
        3 => Just(Edit::Detach),
        1 => select(&NAMES).prop_map(Edit::Adopt),
        4 => select(&NAMES).prop_map(Edit::Rename),
        1 => select(&["acme", "", "default", "coder"]).prop_map(Edit::Organization),
        2 => (0..3_u8).prop_map(Edit::Retag),
        1 => select(&["a-provisioner-key", "a-proxy-token", "shared"]).prop_map(Edit::NameSecret),
        2 => Just(Edit::Replace),
        2 => prop_oneof![4 => forgery(), 1 => Just(Edit::ClearId)],
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let policy = || select(&["retain", "retain", "delete"]);
    let annotation = prop_oneof![
        8 => policy().prop_map(|it| (DELETION, it)),
        1 => select(&[(RECONCILE, "observe"), (RECONCILE, "manage"), (DETACH, "true")]),
    ];
    let tampering = {
        use Tampering::*;
        select(&[DeleteSecret, EmptySecret, DisownSecret, MoveControlPlane])
    };
    let propagation = || select(&["Background", "Background", "Foreground"]);
    let action = prop_oneof![
        4 => (propagation(), proptest::collection::vec(edit(), 0..2)).prop_map(|(it, edits)| Action::ComeBack(it, edits)),
        3 => (select(&OBJECTS), policy(), any::<bool>())
            .prop_map(|(from, policy, follows_failed_delete)| Action::TakeOver { from, policy, follows_failed_delete }),
        3 => (tampering, prop::bool::weighted(0.3)).prop_map(|(it, consents)| Action::Tamper(it, consents)),
        10 => (select(&NAMES), proptest::option::weighted(0.8, annotation), prop::bool::weighted(0.3))
            .prop_map(|(name, policy, adopts)| Action::Create { name, policy, adopts }),
        1 => (select(&NAMES), [policy(), policy()]).prop_map(|(name, policies)| Action::CreateTwins { name, policies }),
        2 => (select(&NAMES), [policy(), policy()]).prop_map(|(name, policies)| Action::Race { name, policies }),
        2 => select(&["b", "c"]).prop_map(Action::FailedRename),
        2 => any::<bool>().prop_map(Action::LoseReference),
        12 => proptest::collection::vec(edit(), 1..3).prop_map(Action::Edit),
        1 => Just(Action::ApplyDumpTwice),
        6 => propagation().prop_map(Action::Delete),
        2 => Just(Action::DetachAndDelete),
        4 => (select(&OBJECTS), proptest::option::of(0..Move::STEPS), proptest::option::weighted(0.3, forgery()))
            .prop_map(|(from, skipped, forgery)| Action::Move(Move { from, skipped, forgery })),
        1 => Just(Action::RemoveCleanupRecord),
        1 => select(vec![&[], &LOCKED[..1], LOCKED]).prop_map(Action::SetNamespace),
        2 => proptest::option::of(0..12_usize).prop_map(Action::OperatorActs),
        1 => select(vec![Action::ToggleOutage, Action::DeleteNamespace(false), Action::DeleteNamespace(true)]),
        1 => Just(Action::ToggleStuckRecords),
        2 => select(&[1, 5, 25, 120]).prop_map(Action::SecondsPass),
    ];
    let pace = select(&[Pace::Settles, Pace::Settles, Pace::Lags, Pace::Pauses]);
    (select(&OBJECTS), select(&[ADOPTER, ADOPTER, EDITOR]), action, any::<u8>(), pace).prop_map(
        |(object, user, action, dice, pace)| {
            // A DELETE that is refused after ours has been answered leaves the most behind.
            let is_lost = dice > if matches!(action, Action::Delete(_)) { 160 } else { 235 };
            Step { object, user, action, is_lost, pace }
        },
    )
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    proptest::collection::vec(step(), 1..50)
}

pub fn history() -> impl Strategy<Value = History> {
    let generations = select(&[Generation::February, Generation::Today, Generation::HONORING]);
    (select(&KINDS), generations, select(&["enforce", "enforce", "warn"]), any::<bool>(), steps()).prop_map(
        |(kind, generation, mode, allows_retain, steps)| {
            let generation = if generation.kinds().contains(&kind) { generation } else { Generation::Today };
            History { kind, generation, mode, allows_retain, steps }
        },
    )
}
