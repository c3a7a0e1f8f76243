//! The simulated writes to what is not governed: Namespaces, CRDs, control planes, and the aggregated API's kinds.

use super::Simulation;
use crate::cli::plan::aggregated;
use crate::cli::plan::change::Change;
use crate::cli::plan::declaration::Id;
use crate::cli::plan::manifests::Manifests;
use crate::cli::sources::{CRD, NAMESPACE};
use crate::cluster::InMemoryCluster;
use crate::config::Mode;
use crate::model::aggregated::Served;
use crate::model::{Bearer, ControlPlane, Requester};
use crate::policy::{Effect, Verdict, keeping, validate};

/// The cluster before the apply, without its governed objects.
pub fn cluster(base: &Manifests, head: &Manifests) -> InMemoryCluster {
    let namespaces = base.namespaces.iter().map(|(name, (_, it))| (name.clone(), it.clone())).collect();
    let control_planes = base.control_planes().chain(head.control_planes());
    let control_planes = control_planes
        .map(|(id, it)| ((id.namespace.clone(), id.name.clone()), ControlPlane::from_json(&it.json())))
        .collect();
    let likely = base.control_planes().map(|(id, _)| (id.namespace.clone(), Served::Likely));
    let served =
        likely.chain(aggregated::declarations(base).map(|(_, id, _)| (id.namespace.clone(), Served::Yes)));
    InMemoryCluster { namespaces, control_planes, served: served.collect(), ..InMemoryCluster::default() }
}

impl Simulation<'_> {
    pub(super) async fn apply_namespaces(&mut self) {
        for (name, (id, new)) in &self.head.namespaces {
            if self.cluster.namespaces.get(name) != Some(new) {
                self.show_all(&self.store.in_namespace(name));
                let old = self.cluster.namespaces.get(name);
                let mode = self.config.mode_of_namespace_write(name, old, new);
                let verdict =
                    validate::namespace_write(self.facts(mode), name, old, new, &Requester::default()).await;
                if self.add_if_noteworthy(id, verdict, mode) {
                    self.cluster.namespaces.insert(name.clone(), new.clone());
                }
            }
        }
    }

    pub(super) async fn apply_control_planes(&mut self) {
        for (id, old) in self.base.control_planes() {
            if let Some(recreation) = self.recreation(id) {
                self.plan.cannot_see(&format!(
                    "{id} may get another UID, because {}",
                    recreation.directive.describe()
                ));
            }
            let old = ControlPlane::from_json(&old.json());
            let new = match self.head.declarations.get(id) {
                Some(new) if !self.is_dropped(id) => Some(ControlPlane::from_json(&new.json())),
                _ => self.why_kept(id).map(|_| old.clone()),
            };
            if new.as_ref() != Some(&old) {
                self.show_all(&self.store.in_namespace(&id.namespace));
                let (mode, bearer) =
                    (self.mode_in(&id.namespace), Bearer::control_plane(&id.namespace, &id.name));
                let verdict = Verdict::from(
                    keeping::validate_control_plane(self.facts(mode), bearer, Some(&old), new.as_ref()).await,
                );
                let keys = match &new {
                    Some(new) => keeping::replaced_by_spec(self.facts(mode), bearer, Some(&old), new)
                        .await
                        .unwrap_or_default(),
                    None => Vec::new(),
                };
                let change = self.row(id, verdict, mode);
                self.plan.add_control_plane(change, &keys);
            }
        }
    }

    pub(super) async fn delete_containers(&mut self) {
        for id in self.base.declarations.keys().filter(|it| it.kind == NAMESPACE || it.kind == CRD) {
            let recreation = self.recreation(id);
            if recreation.is_none() && (!self.is_dropped(id) || self.why_kept(id).is_some()) {
                continue;
            }
            let mode = if id.kind == CRD { self.config.strictest_mode() } else { self.mode_in(&id.name) };
            let mut verdict = match self.config.kinds.iter().find(|it| it.resource == id.name) {
                Some(governed) if id.kind == CRD => {
                    self.show_all(&Vec::from_iter(
                        self.store.all().filter(|object| object.kind.resource == id.name),
                    ));
                    validate::crd_delete(self.facts(mode), governed).await
                }
                _ => {
                    self.show_all(&self.store.in_namespace(&id.name));
                    let stored = self.cluster.namespaces.get(&id.name).cloned().unwrap_or_default();
                    validate::namespace_delete(self.facts(mode), &id.name, &stored).await
                }
            };
            if !verdict.findings.is_empty() || !verdict.warnings.is_empty() {
                verdict.warnings.extend(recreation.map(|it| it.directive.describe()));
            }
            if self.add_if_noteworthy(id, verdict, mode) {
                self.doomed.insert((&id.kind, &id.name));
            }
        }
    }

    pub(super) fn apply_aggregated(&mut self) {
        let new = aggregated::declarations(self.head).filter(|(_, id, _)| self.base.copies(id) == 0);
        for (kind, id, _) in aggregated::declarations(self.base).chain(new).collect::<Vec<_>>() {
            let (effect, warning) = match self.recreation(id) {
                _ if self.doomed.contains(&(NAMESPACE, &id.namespace)) => (Effect::Delete, None),
                _ if self.is_dropped(id) => {
                    self.why_kept(id).map_or((Effect::Delete, None), |why| (Effect::None, Some(why)))
                }
                Some(recreation) => (recreation.loss(), self.directive_warning(id)),
                None if self.base.copies(id) > 0 => (Effect::None, self.directive_warning(id)),
                None => {
                    self.plan.not_checked("whether Coder has a new template's or workspace's name already");
                    (Effect::Create, self.directive_warning(id))
                }
            };
            self.plan.changes.push(aggregated::row(kind, id, &effect).with_warnings(warning));
        }
    }

    fn row(&mut self, id: &Id, verdict: Verdict, mode: Mode) -> Change {
        let change =
            Change::named(id.to_string()).with_effect(verdict.effect.as_ref().unwrap_or(&Effect::None));
        self.concluded(change, verdict, mode)
    }

    /// Adds a row only if the webhook has something to say, and returns whether the write is admitted.
    fn add_if_noteworthy(&mut self, id: &Id, verdict: Verdict, mode: Mode) -> bool {
        let change = self.row(id, verdict, mode);
        !change.has_messages() || !self.plan.changes.push_mut(change).refused
    }
}
