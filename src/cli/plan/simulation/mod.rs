//! Plans with no cluster. The base's objects are taken to be stored and their controller to have caught up. The rules
//! then see the writes in the order of a pruning apply: Namespaces, objects, and last the deletions.

mod objects;
mod store;
mod surroundings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::store::Store;
use super::change::{Change, Plan};
use super::declaration::Id;
use super::manifests::Manifests;
use super::recreation::Recreation;
use crate::cluster::InMemoryCluster;
use crate::config::{Config, Mode};
use crate::model::deployers::{Directive, Meaning};
use crate::model::{Object, Quoted, first_few};
use crate::policy::{Facts, Verdict};

struct Simulation<'a> {
    config: &'a Config,
    base: &'a Manifests,
    head: &'a Manifests,
    /// Of the governed objects, it has only those that [`Self::show`] has last put there.
    cluster: InMemoryCluster,
    store: Store,
    /// The kind and name of each Namespace and CRD whose DELETE is admitted. Everything in them goes too.
    doomed: BTreeSet<(&'a str, &'a str)>,
    plan: &'a mut Plan,
}

pub async fn plan(config: &Config, base: &Manifests, head: &Manifests, plan: &mut Plan) {
    let cluster = surroundings::cluster(base, head);
    let mut simulation =
        Simulation { config, base, head, cluster, store: Store::default(), doomed: BTreeSet::new(), plan };
    for (_, object) in &base.objects {
        simulation.assume_stored(object.clone()).await;
    }
    simulation.apply_namespaces().await;
    simulation.apply_control_planes().await;
    let moved = simulation.follow_moves().await;
    simulation.delete_containers().await;
    let before: BTreeMap<&Id, &Object> = base.objects.iter().map(|(id, it)| (id, it)).collect();
    for (id, object) in head.objects.iter().filter(|(id, _)| !moved.contains(id)) {
        simulation.apply_manifest(id, before.get(id).copied(), object).await;
    }
    for (id, object) in before {
        simulation.prune(id, object).await;
    }
    simulation.apply_aggregated();
    let objects =
        base.objects.iter().chain(&head.objects).map(|(_, it)| it).filter(|it| it.kind.namespace_defaults);
    let unknown =
        objects.map(|it| &it.namespace).filter(|it| !simulation.cluster.namespaces.contains_key(*it));
    let unknown: Vec<String> = BTreeSet::from_iter(unknown).iter().map(|it| Quoted(it).to_string()).collect();
    plan.notes.extend((!unknown.is_empty()).then(|| {
        format!(
            "These Namespaces are not in the input, so their defaults and locks were not seen: {}.",
            first_few(&unknown)
        )
    }));
}

impl Simulation<'_> {
    fn facts(&self, mode: Mode) -> Facts<'_> {
        Facts { mode, ..Facts::without_coder(self.config, &self.cluster) }
    }

    /// Prepares the cluster for a request about these objects.
    fn show(&mut self, subjects: &[&Object]) {
        self.store.show(self.config, &mut self.cluster, subjects);
    }

    fn show_all(&mut self, subjects: &[Arc<Object>]) {
        self.show(&Vec::from_iter(subjects.iter().map(Arc::as_ref)));
    }

    fn mode_in(&self, namespace: &str) -> Mode {
        self.config.mode_in(namespace, self.cluster.namespaces.get(namespace).map(|it| &*it.labels))
    }

    /// Whether one of the object's manifests has gone.
    fn is_dropped(&self, id: &Id) -> bool {
        self.head.copies(id) < self.base.copies(id)
    }

    /// Why the object stays although its manifest has gone, if it does.
    fn why_kept(&self, id: &Id) -> Option<String> {
        self.base.declarations.get(id)?.why_kept()
    }

    /// How the deployer deletes an object whose manifest stays, if it does.
    fn recreation(&mut self, id: &Id) -> Option<Recreation> {
        let (old, new) = self.base.declarations.get(id).zip(self.head.declarations.get(id))?;
        // Only the API server knows which fields are immutable.
        if let Some(force) = new.deleting().filter(|it| it.meaning == Meaning::Force)
            && old.json()["spec"] != new.json()["spec"]
        {
            self.plan.cannot_see(&format!(
                "the spec of {id} changes, and {}, or plan against the cluster",
                force.describe()
            ));
        }
        // A deployer syncs only if something differs between the two sides.
        Recreation::of(old.deleting(), new.deleting())
            .filter(|_| self.base.fingerprint != self.head.fingerprint)
    }

    fn directive_warning(&self, id: &Id) -> Option<String> {
        self.head.declarations.get(id)?.deleting().map(Directive::describe)
    }

    fn concluded(&mut self, change: Change, verdict: Verdict, mode: Mode) -> Change {
        for check in &verdict.not_run {
            self.plan.not_checked(check);
        }
        change.with_verdict(verdict, mode)
    }
}
