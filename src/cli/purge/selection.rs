//! Which ownerships a command line selects, of those whose target no object has.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::TryStreamExt;
use jiff::Timestamp;

use super::Args;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::model::{ControlPlane, Holder, Object, Ownership, Quoted, TargetId, first_few};

pub struct Selection {
    pub ownerships: Vec<Ownership>,
    /// The UID of every governed object.
    pub stored_uids: BTreeSet<String>,
    /// A sentence on each thing that was asked for and is not among them.
    pub omissions: Vec<String>,
    pub made_at: Instant,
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

    // Control planes that share a Coder can each have an ownership of one target. It goes only if all are selected.
    let (now, mut ownerships, mut unselected) = (Timestamp::now(), Vec::new(), HashMap::new());
    for ownership in all {
        let (id, holder) = (ownership.spec.target.id, &ownership.spec.holder);
        // The objects of a kind that is no longer configured have not been read.
        let is_readable = config.kind_by_name(&holder.group, &holder.kind).is_some();
        let mut namesakes = by_name.get(&ownership.spec.target.name.to_lowercase()).into_iter().flatten();
        let is_wanted = ownership.is_wanted(now) || namesakes.any(|object| may_have(object, &ownership));
        match ownership.left_behind(&stored_uids) {
            Some(left) if is_readable && !is_wanted => match is_selected(args, &left, now) {
                true => ownerships.push(left),
                false => _ = unselected.insert(id, left.spec.holder),
            },
            _ => _ = ids_in_use.insert(id),
        }
    }
    ownerships.retain(|ownership| !ids_in_use.contains(&ownership.spec.target.id));

    let mut omissions = Vec::new();
    for text in &args.targets {
        let named = Vec::from_iter(ownerships.iter().filter(|ownership| is_named(ownership, text)));
        let ids = BTreeSet::from_iter(named.iter().map(|ownership| ownership.spec.target.id.to_string()));
        ensure!(
            ids.len() < 2,
            "{} names several targets; choose one with -n, or by its ID: {}",
            Quoted(text),
            first_few(&Vec::from_iter(ids))
        );
        omissions.extend(named.is_empty().then(|| {
            format!("{} has an object, or is not a retained or leaked target of this selection", Quoted(text))
        }));
    }
    ownerships.retain(|ownership| {
        let target = &ownership.spec.target;
        let Some(Holder { namespace, .. }) = unselected.get(&target.id) else { return true };
        omissions.push(format!(
            "namespace {} has left {target} too; to purge it, name only its ID",
            Quoted(namespace)
        ));
        false
    });
    Ok(Selection { ownerships, stored_uids, omissions, made_at: Instant::now() })
}

impl Selection {
    pub fn has(&self, ownership: &Ownership) -> bool {
        self.ownerships.iter().any(|selected| selected.uid == ownership.uid)
    }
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
        Duration::try_from(now.duration_since(ownership.abandoned_at().unwrap_or(now))).unwrap_or_default();
    args.namespace.as_ref().is_none_or(|namespace| *namespace == ownership.spec.holder.namespace)
        && args.older_than.is_none_or(|least| least <= age)
        && (args.targets.is_empty() || args.targets.iter().any(|text| is_named(ownership, text)))
}

fn is_named(ownership: &Ownership, text: &str) -> bool {
    ownership.spec.target.name == text || TargetId::parse(text) == Some(ownership.spec.target.id)
}
