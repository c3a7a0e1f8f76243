//! Which ownerships a command line selects, of those whose target no object has.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use anyhow::ensure;
use futures::TryStreamExt;
use jiff::Timestamp;

use super::Args;
use crate::cli::output::notice;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::model::{ControlPlane, Object, Ownership, Quoted, TargetId, first_few};

pub struct Selection {
    pub ownerships: Vec<Ownership>,
    /// The UID of every governed object.
    pub stored_uids: BTreeSet<String>,
    pub has_unmatched_name: bool,
}

pub async fn select(args: &Args, cluster: &Cluster, config: &Config) -> anyhow::Result<Selection> {
    // The ownerships are read first, so the holder of one that is bound is among the objects unless it has gone.
    let pages = cluster.ownership_pages().try_concat().await?;
    let all = Vec::from_iter(pages.iter().filter_map(|stored| stored.as_ownership().ok()));
    let objects = cluster.object_pages(&config.kinds, None).try_concat().await?;
    let stored_uids = BTreeSet::from_iter(objects.iter().map(|object| object.uid.clone()));
    let (with_id, without_id): (Vec<_>, Vec<_>) =
        objects.iter().partition(|object| object.recorded_id.is_some());
    let mut ids_in_use: HashSet<TargetId> = with_id.iter().filter_map(|object| object.id()).collect();
    let mut by_name = HashMap::<String, Vec<&Object>>::new();
    for object in without_id {
        by_name.entry(object.identity.name.to_lowercase()).or_default().push(object);
        ids_in_use.extend(object.id());
    }

    let (now, mut ownerships) = (Timestamp::now(), Vec::new());
    for ownership in all {
        let (id, holder) = (ownership.spec.target.id, &ownership.spec.holder);
        // The objects of a kind that is no longer configured have not been read.
        let is_readable = config.kind_by_name(&holder.group, &holder.kind).is_some();
        let mut namesakes = by_name.get(&ownership.spec.target.name.to_lowercase()).into_iter().flatten();
        let is_wanted = ownership.is_wanted(now) || namesakes.any(|object| may_have(object, &ownership));
        match ownership.left_behind(&stored_uids) {
            Some(left) if is_readable && !is_wanted && is_selected(args, &left, now) => ownerships.push(left),
            // Control planes that share a Coder can each have an ownership of one target.
            _ => _ = ids_in_use.insert(id),
        }
    }
    ownerships.retain(|ownership| !ids_in_use.contains(&ownership.spec.target.id));

    let mut has_unmatched_name = false;
    for text in &args.targets {
        let named = ownerships.iter().filter(|ownership| is_named(ownership, text));
        let namespaces = BTreeSet::from_iter(named.map(|ownership| ownership.spec.holder.namespace.clone()));
        ensure!(
            namespaces.len() < 2,
            "{} names a target in each of the namespaces {}; choose one with -n",
            Quoted(text),
            first_few(&Vec::from_iter(namespaces))
        );
        if namespaces.is_empty() {
            has_unmatched_name = true;
            notice(&format!(
                "{} has an object, or is not a retained or leaked target of this selection",
                Quoted(text)
            ));
        }
    }
    Ok(Selection { ownerships, stored_uids, has_unmatched_name })
}

/// Whether the object has the target, or will get it by its name because it has recorded no ID.
pub fn may_have(object: &Object, ownership: &Ownership) -> bool {
    let target = &ownership.spec.target;
    // A control plane that is its own deployment serves only its namespace.
    let is_in_reach = ControlPlane::of_deployment(&target.deployment)
        .is_none_or(|(namespace, _)| namespace == object.namespace);
    let has_name = object.recorded_id.is_none()
        && object.kind.target_type == Some(target.target_type)
        && object.identity.name.eq_ignore_ascii_case(&target.name);
    object.id() == Some(target.id) || (has_name && is_in_reach)
}

fn is_selected(args: &Args, ownership: &Ownership, now: Timestamp) -> bool {
    let age =
        Duration::try_from(now.duration_since(ownership.released_at().unwrap_or(now))).unwrap_or_default();
    args.namespace.as_ref().is_none_or(|namespace| *namespace == ownership.spec.holder.namespace)
        && args.older_than.is_none_or(|least| least <= age)
        && (args.targets.is_empty() || args.targets.iter().any(|text| is_named(ownership, text)))
}

fn is_named(ownership: &Ownership, text: &str) -> bool {
    ownership.spec.target.name == text || TargetId::parse(text) == Some(ownership.spec.target.id)
}
