//! Today's coder-k8s keeps a ConfigMap, its cleanup record, for each object of some kinds. Once no object has that
//! UID, its sweeper deletes the target of any record that is left, whatever the object's annotations were.

use crate::config::Config;
use crate::model::{Answer, Code, Object, Requester, ShellWord, account_namespace};
use crate::policy::adoption::may_write_status;
use crate::policy::{Checked, Facts};

/// The step that gets a record out of the way, as part of a sentence.
pub fn removal(config: &Config, object: &Object) -> Option<String> {
    let (name, namespace) = (object.cleanup_record()?, config.operator_namespace.as_ref()?);
    Some(format!(
        "remove its cleanup record with `kubectl -n {namespace} delete configmap {} --ignore-not-found`",
        ShellWord(&name)
    ))
}

/// Refuses to let a retained object go if its record could be in a namespace in which the webhook does not look.
pub async fn guard_unseen_record(facts: Facts<'_>, object: &Object) -> Checked {
    // An object that is held has never had its controller's finalizer, and so no record either.
    let may_have_one = object.kind.cleanup_record.is_some() && !object.is_held_by_webhook();
    if !may_have_one || !object.means_to_keep() || knows_operator_namespace(facts, object).await? {
        return Ok(());
    }
    let text = format!(
        "the webhook does not know where this object's controller runs, so it cannot remove the cleanup record by \
         which that would delete {}; ask an administrator to correct `controllers` and `operatorNamespace`, as \
         `coder-lifecycle doctor` says",
        object.describe_target()
    );
    Err(Code::WouldDelete.because(text).into())
}

/// A wrong `controllers` casts doubt on `operatorNamespace` too. If that is only taken from the list, every listed
/// ServiceAccount that could be the object's controller has to run there.
pub async fn knows_operator_namespace(facts: Facts<'_>, object: &Object) -> Answer<bool> {
    let Some(namespace) = facts.config.operator_namespace.as_deref() else { return Ok(false) };
    let mut homes = Vec::new();
    for controller in &facts.config.controllers {
        let user = Requester::named(controller);
        if may_write_status(facts, &user, &object.kind, &object.namespace).await? {
            homes.push(account_namespace(controller));
        }
    }
    Ok(match facts.config.is_operator_namespace_given {
        true => !homes.is_empty(),
        false => homes.contains(&Some(namespace)) && homes.iter().flatten().all(|home| *home == namespace),
    })
}

/// Whether a record is known to be there that would have a target deleted which is meant to stay.
pub async fn has_record_to_remove(facts: Facts<'_>, object: &Object) -> Answer<bool> {
    match object.cleanup_record().zip(facts.config.operator_namespace.as_ref()) {
        Some((name, namespace)) if object.means_to_keep() => {
            facts.cluster.has_config_map(namespace, &name).await
        }
        _ => Ok(false),
    }
}
