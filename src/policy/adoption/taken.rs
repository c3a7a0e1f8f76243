//! The denial of a name that is taken. It offers the one fix that loses nothing, and none that its reader would be refused.

use super::{check_identity, may_adopt};
use crate::model::{
    Answer, Code, Finding, Holder, Key, Object, Ownership, Place, ShellWord, Target, Unavailable,
};
use crate::policy::tenancy::Lookup;
use crate::policy::{Effect, Facts, Write, keeping};

/// The name is taken by `target` in Coder, or by a stored `twin` that declares it. `left_by` is the target's ownership, if an
/// object has left it retained.
pub async fn refusal(
    facts: Facts<'_>,
    write: Write<'_>,
    lookup: &Lookup<'_>,
    target: Option<Target>,
    twin: Option<&Object>,
    left_by: Option<Ownership>,
) -> Answer<Finding> {
    let (new, declared) = (write.new, &lookup.declared);
    // Where RBAC cannot be asked, the reader is taken to be an adopter.
    let is_adopter = may_adopt(facts, write).await != Ok(false);
    // A new `adopt` has to agree with a recorded ID, so an object that has one cannot take another target.
    let adoptable = target.filter(|target| {
        lookup.covers(target)
            && !target.deleting
            && check_identity(declared, target).is_ok()
            && new.recorded_id.is_none()
    });
    let replaces = Effect::of_adoption(write.old, new).destroys()
        || matches!(keeping::obstacle_to_managing(facts, write).await, Ok(Some(_)));
    let adoption = adoptable.as_ref().map(|target| match (is_adopter, replaces) {
        (false, _) => "ask somebody who may adopt to take it over".to_owned(),
        (true, false) => format!("take it over with the annotation {}: {}", Key::Adopt, target.id),
        (true, true) => {
            format!("replace it by setting {}: {} and a reason in {}", Key::Adopt, target.id, Key::AllowLoss)
        }
    });
    let or_adopt = adoption.map(|how| format!(", or {how}")).unwrap_or_default();

    let text = match (twin.map(Holder::of), left_by) {
        (Some(twin), _) => {
            let name = new.name_for_author(&twin.kind, &twin.namespace, &twin.name);
            let fix = how_to_move(write, &twin, is_adopter, "").unwrap_or("Choose another name".into());
            format!("{declared} is already declared by {name}. {fix}")
        }
        (None, Some(ownership)) => {
            let holder = &ownership.spec.holder;
            let fix = match how_to_move(write, holder, is_adopter, "apply its manifest again and ") {
                Some(fix) if replaces && ownership.spec.last_holder.is_some() => fix,
                _ if !holder.has_name_of(new) => format!("Choose another name{or_adopt}"),
                _ => {
                    let why = why_not_resumed(facts, new, &ownership).await?;
                    format!(
                        "This object cannot resume it, because {why}{}",
                        if replaces { "" } else { &or_adopt }
                    )
                }
            };
            format!(
                "{} left {declared} retained. {fix}",
                new.name_for_author(&holder.kind, &holder.namespace, &holder.name)
            )
        }
        (None, None) => format!("Coder already has {declared}. Choose another name{or_adopt}"),
    };
    Ok(Code::Exists.because(text).about(adoptable.map_or(Place::Object, |target| Place::Target(target.id))))
}

/// For a create that looks like a rename of `holder`. `first` is what has to be done before the move.
fn how_to_move(
    Write { old, new, .. }: Write<'_>,
    holder: &Holder,
    is_adopter: bool,
    first: &str,
) -> Option<String> {
    let Holder { kind, namespace, name, .. } = holder;
    let is_rename =
        old.is_none() && (kind, namespace) == (&new.kind.name, &new.namespace) && *name != new.name;
    let who = if is_adopter { "" } else { "have somebody who may adopt " };
    (is_rename && new.kind.retainable).then(|| {
        let object = format!("{}/{name}", kind.to_lowercase());
        let [object, namespace, new_name] = [&object, namespace, &new.name].map(|word| ShellWord(word));
        format!("To rename that object, {first}{who}run `coder-lifecycle move {object} -n {namespace} --to-name {new_name}`")
    })
}

async fn why_not_resumed(facts: Facts<'_>, new: &Object, ownership: &Ownership) -> Answer<String> {
    let unheld =
        || Unavailable::Failed("it can resume its target, but the mutating webhook has not held it".into());
    keeping::remains_for(facts, new, ownership).await?.err().ok_or_else(unheld)
}
