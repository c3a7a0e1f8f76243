//! Names must be plain, because controllers put them into a URL unescaped. A provisioner key called `ci#2` or
//! `../../acme/provisionerkeys/ci` would make its controller delete the key `ci`, and a proxy that is named
//! after another's UUID would get that proxy's token.

use super::{Verdict, Write};
use crate::model::{Code, Finding, Mirror, Object, Quoted, TargetType};

fn is_safe_in_url(text: &str) -> bool {
    !matches!(text, "." | "..")
        && !text.contains(|c: char| matches!(c, '/' | '\\' | '?' | '#' | '%') || c.is_control())
}

/// Whether Coder's UUID parser accepts the text. In place of braces, that takes any two characters.
fn reads_as_id(text: &str) -> bool {
    let bare = match text.len() {
        38 => text.get(1..37),
        45 => text.get(..9).filter(|prefix| prefix.eq_ignore_ascii_case("urn:uuid:")).and(text.get(9..)),
        _ => Some(text),
    };
    bare.is_some_and(|bare| uuid::Uuid::try_parse(bare).is_ok())
}

/// Each name, organization or owner that is not plain, as the object declares it or as its status repeats it.
pub fn offenders(object: &Object) -> impl Iterator<Item = (&'static str, &str)> {
    let descriptor = object.kind.target_type.map(TargetType::descriptor);
    let allows_any_name = descriptor.is_some_and(|descriptor| descriptor.allows_any_name);
    let may_be_id = descriptor.is_some_and(|descriptor| descriptor.reads_name_as_id);
    let identity = &object.identity;
    [
        ("organization", Mirror::Organization, &identity.organization),
        ("owner", Mirror::Owner, &identity.owner),
    ]
    .into_iter()
    .chain((!allows_any_name).then_some(("name", Mirror::Name, &identity.name)))
    .flat_map(|(field, property, declared)| {
        object.mirrored(property).chain([&**declared]).map(move |value| (field, value))
    })
    .filter(move |(field, value)| {
        !is_safe_in_url(value) || (may_be_id && *field == "name" && reads_as_id(value))
    })
}

/// Why one of the [`offenders`] can lead a controller to another target.
pub fn danger((field, value): (&str, &str)) -> String {
    match is_safe_in_url(value) {
        true => format!("Coder reads the {field} {} as an ID", Quoted(value)),
        false => format!("its controller puts the {field} {} into a URL unescaped", Quoted(value)),
    }
}

pub fn finding((field, value): (&str, &str)) -> Finding {
    let unsafe_in_url = "controllers put it into a URL unescaped; write one without /, \\, ?, #, % or control characters, other than . and ..";
    let why = if is_safe_in_url(value) {
        "Coder would read it as an ID; write one that is no UUID"
    } else {
        unsafe_in_url
    };
    Code::InvalidValue.because(format!("the {field} {} is not allowed, because {why}", Quoted(value)))
}

/// Refuses a value that the write brings, or that it hands to the controller again.
pub fn check(write: Write<'_>) -> Verdict {
    let was_there = |offender| write.old.is_some_and(|old| offenders(old).any(|earlier| earlier == offender));
    offenders(write.new)
        .filter(|offender| write.starts_to_manage() || !was_there(*offender))
        .map(finding)
        .collect()
}
