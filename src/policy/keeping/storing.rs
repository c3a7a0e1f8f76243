//! A controller revokes a credential before it stores the next. If it cannot write the Secret, both are lost, and it makes
//! another on every retry. No consent covers that.

use crate::model::{Code, Object, Quoted};
use crate::policy::{Checked, Facts};

/// For a write to the object after which its controller replaces the credential.
pub async fn guard_storing(facts: Facts<'_>, object: &Object) -> Checked {
    guard_storing_with_fix(facts, object, None).await
}

/// `fix` takes the place of the one that suits a write to the object.
pub async fn guard_storing_with_fix(facts: Facts<'_>, object: &Object, fix: Option<&str>) -> Checked {
    let name = object.wanted_secret().filter(|_| facts.config.may_read_secrets_in(&object.namespace));
    let Some(name) = name else { return Ok(()) };
    let Some(secret) = facts.cluster.secret(&object.namespace, &name).await? else { return Ok(()) };
    let (why, own_fix) = match (secret.foreign_controller(object), &object.kind.secret_name_field) {
        (Some(tool), _) => {
            (format!("is controlled by {tool}"), "Remove that owner reference first".to_owned())
        }
        (None, _) if !secret.is_immutable => return Ok(()),
        (None, Some(field)) => ("is immutable".to_owned(), format!("Name another Secret in {field}")),
        (None, None) => ("is immutable".to_owned(), "Delete that Secret first".to_owned()),
    };
    let text = format!(
        "the controller would revoke the credential of {} and could not store a new one, because the Secret {} {why}. {}",
        object.describe_target(),
        Quoted(&name),
        fix.unwrap_or(&own_fix)
    );
    Err(Code::WouldDelete.because(text).into())
}
