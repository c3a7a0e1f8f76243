//! Plans against the stored objects, and asks the webhook through a dry run of each write that changes something.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use futures::stream::{self, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, ListParams};
use serde_json::Value;

use super::change::{Change, Plan};
use super::declaration::{Declaration, Id};
use super::dry_run::{Answer, DryRun};
use super::manifests::Manifests;
use super::recreation::Recreation;
use super::{aggregated, patch, simulation};
use crate::cli::output::label;
use crate::cli::sources::NAMESPACE;
use crate::cluster::{Cluster, Stored, is_name};
use crate::config::Config;
use crate::model::deployers::{Directive, Directives};
use crate::model::{Applied, Bearer, Code, ControlPlane, Object, Quoted, Requester, count};
use crate::policy::{Effect, Facts, Replacement, Write, deletion, keeping, precedence, validate};
use crate::reader::RawObject;

const CONCURRENCY: usize = 8;

#[derive(Clone, Copy)]
struct Planner<'a> {
    config: &'a Config,
    cluster: &'a Cluster,
}

/// `prune` is the label selector of the objects that the deployer prunes, which is empty for all.
pub async fn plan(
    config: &Config,
    cluster: &Cluster,
    head: &Manifests,
    prune: Option<&str>,
    plan: &mut Plan,
) -> anyhow::Result<()> {
    let planner = Planner { config, cluster };
    let absent = planner.apply_namespaces(head, plan).await?;
    for (id, declaration) in head.control_planes().filter(|(id, _)| !absent.contains(&id.namespace)) {
        if is_name(&id.namespace) && is_name(&id.name) {
            planner.apply_control_plane(id, &declaration.json(), plan).await?;
        }
    }
    for (id, declaration) in
        head.declarations.iter().filter(|(id, _)| id.namespace.is_empty() || id.kind == ControlPlane::KIND)
    {
        let matters = id.kind != NAMESPACE || head.declarations.keys().any(|it| it.namespace == id.name);
        if let Some(recreation) = Recreation::of(None, declaration.deleting()).filter(|_| matters) {
            plan.cannot_see(&format!(
                "what goes with {id} was not planned, and {}",
                recreation.directive.describe()
            ));
        }
    }
    // One dry run cannot see another, and none can be sent to a namespace that the same apply creates.
    let mut simulated = Plan::default();
    simulation::plan(config, &Manifests::default(), head, &mut simulated).await;
    let mut simulated: std::collections::HashMap<String, Change> =
        simulated.changes.into_iter().map(|it| (it.object.clone(), it)).collect();
    let (later, now): (Vec<_>, Vec<_>) =
        head.objects.iter().partition(|(_, it)| absent.contains(&it.namespace));
    plan.changes.extend(later.iter().filter_map(|(_, it)| simulated.remove(&label(it))));
    plan.notes.extend((!later.is_empty()).then(|| {
        format!(
            "Coder was not asked about {} in namespaces that do not exist yet.",
            count(later.len(), "object")
        )
    }));
    let mut changes = stream::iter(now)
        .map(|(id, object)| planner.apply(&head.declarations[id], object))
        .buffered(CONCURRENCY);
    while let Some(mut change) = changes.try_next().await? {
        if change.effect == Effect::Create.as_str()
            && change.findings.is_empty()
            && let Some(mut other) = simulated
                .remove(&change.object)
                .filter(|it| it.findings.iter().any(|it| it.code == Code::Exists))
        {
            (change.refused, change.findings) = (other.refused, std::mem::take(&mut other.findings));
        }
        plan.changes.push(change);
    }
    // A namespace's last governed object may be the one that is pruned, so other manifests count too.
    let others = head.used_namespaces.iter().filter(|it| prune.is_some() && is_name(it));
    let governed = head.declarations.keys().filter(|id| config.kind_by_name(&id.group, &id.kind).is_some());
    let namespaces = governed.map(|id| &id.namespace).chain(head.namespaces.keys()).chain(others);
    let namespaces: Vec<&String> = BTreeSet::from_iter(namespaces).difference(&absent).copied().collect();
    let mut leftovers = Vec::new();
    for namespace in &namespaces {
        let applied = planner.applied_objects(namespace, prune.unwrap_or_default()).await?;
        leftovers.extend(applied.into_iter().filter(|(it, _)| head.copies(&Id::of_object(it)) == 0));
    }
    aggregated::plan_on_cluster(cluster, head, if prune.is_some() { &namespaces } else { &[] }, plan).await?;
    if prune.is_some() {
        let prune = async |(object, directives): &(Object, Directives)| match directives.why_kept() {
            Some(why) => Ok(Change::new(&Effect::None, None, object).with_warnings([why])),
            None => planner.delete(object).await,
        };
        let deletions = stream::iter(&leftovers).map(prune).buffered(CONCURRENCY);
        plan.changes.extend(deletions.try_collect::<Vec<_>>().await?);
    } else if !leftovers.is_empty() {
        let objects = count(leftovers.len(), "applied object");
        plan.notes.insert(format!(
            "These namespaces hold {objects} that the manifests lack. Add --prune to plan their deletion."
        ));
    }
    Ok(())
}

fn reduce(like: &Object, json: &Value) -> anyhow::Result<Object> {
    Ok(RawObject::parse(&json.to_string())?.reduce(&like.kind, &like.namespace))
}

impl Planner<'_> {
    /// Returns the Namespaces that do not exist yet.
    async fn apply_namespaces<'m>(
        self,
        head: &'m Manifests,
        plan: &mut Plan,
    ) -> anyhow::Result<BTreeSet<&'m String>> {
        let (api, mut absent) = (Api::<Namespace>::all(self.cluster.client.clone()), BTreeSet::new());
        for (name, (id, _)) in &head.namespaces {
            let manifest = &head.declarations[id].json();
            ensure!(is_name(name), "{} is not a namespace's name", Quoted(name));
            let stored = self.cluster.live().call("read a Namespace", api.get_opt(name)).await?;
            let stored = stored.map(serde_json::to_value).transpose()?;
            let Some((_, answer)) = self.dry_run(api.resource_url(), name, stored.as_ref(), manifest).await?
            else {
                continue;
            };
            match stored {
                None => drop(absent.insert(name)),
                Some(_) => drop(plan.notes.insert(
                    "A Namespace changes too. Its objects were planned under it as it is stored.".into(),
                )),
            }
            let change = answer.added_to(Change::named(id.to_string()));
            plan.changes.extend(change.has_messages().then_some(change));
        }
        Ok(absent)
    }

    /// It gets a row only if the webhook has something to say.
    async fn apply_control_plane(
        self,
        id @ Id { namespace, name, .. }: &Id,
        manifest: &Value,
        plan: &mut Plan,
    ) -> anyhow::Result<()> {
        let live = self.cluster.live();
        let api = live.control_plane_api(Some(namespace));
        let stored = live.call("read a control plane", api.get_opt(name)).await?.map(|it| it.value());
        let Some((sent, answer)) = self.dry_run(api.resource_url(), name, stored.as_ref(), manifest).await?
        else {
            return Ok(());
        };
        let (old, new) = (stored.as_ref().map(ControlPlane::from_json), ControlPlane::from_json(&sent));
        let facts = Facts::without_coder(self.config, &live);
        let keys =
            keeping::replaced_by_spec(facts, Bearer::control_plane(namespace, name), old.as_ref(), &new)
                .await?;
        let effect = if keys.is_empty() { Effect::None } else { Effect::Replace(Replacement::ControlPlane) };
        plan.add_control_plane(answer.added_to(Change::named(id.to_string()).with_effect(&effect)), &keys);
        Ok(())
    }

    /// Returns the object as it is sent and the answer, or `None` if applying the manifest changes nothing.
    async fn dry_run(
        self,
        collection: &str,
        name: &str,
        stored: Option<&Value>,
        manifest: &Value,
    ) -> anyhow::Result<Option<(Value, Answer)>> {
        let Some(stored) = stored else {
            let mut manifest = manifest.clone();
            json_patch::merge(
                &mut manifest,
                &serde_json::json!({ "status": null, "metadata": { "resourceVersion": null } }),
            );
            let answer = DryRun::Create(&manifest).send(self.cluster, collection).await?;
            return Ok(Some((manifest, answer)));
        };
        let (patch, mut sent) = (patch::of_apply(stored, manifest), stored.clone());
        json_patch::merge(&mut sent, &patch);
        if sent == *stored {
            return Ok(None);
        }
        let patch = patch::with_last_applied(patch, stored, manifest);
        Ok(Some((sent, DryRun::Patch(name, &patch).send(self.cluster, collection).await?)))
    }

    async fn api(self, object: &Object) -> anyhow::Result<Api<Stored>> {
        ensure!(
            is_name(&object.name) && is_name(&object.namespace),
            "{}: render its name first",
            label(object)
        );
        let api = self.cluster.live().api(&object.kind, Some(&object.namespace)).await?;
        api.with_context(|| {
            format!("the CRD {} is not installed; plan with --base instead", object.kind.resource)
        })
    }

    async fn apply(self, declaration: &Declaration, object: &Object) -> anyhow::Result<Change> {
        let (api, live) = (self.api(object).await?, self.cluster.live());
        let stored = live.call("read an object", api.get_opt(&object.name)).await?.map(|it| it.value());
        let (mut change, new) = self.write(&api, stored.as_ref(), &declaration.json(), object).await?;
        if let Some(stored) = &stored
            && let Some(recreation) =
                Recreation::of(Directives::of(&stored["metadata"]).deleting(), declaration.deleting())
        {
            let (old, live) = (reduce(object, stored)?, self.cluster.live());
            let (facts, deletion) = (Facts::without_coder(self.config, &live), self.delete(&old).await?);
            change = recreation.row(facts, (&old, new.as_ref().unwrap_or(&old)), change, deletion).await;
        }
        Ok(change.with_warnings(declaration.deleting().map(Directive::describe)))
    }

    /// The row of a create or an update, and the object that it would store if it changes anything.
    async fn write(
        self,
        api: &Api<Stored>,
        stored: Option<&Value>,
        manifest: &Value,
        object: &Object,
    ) -> anyhow::Result<(Change, Option<Object>)> {
        // The request goes to the version that the rules read. Without a conversion webhook, all have the same fields.
        let mut manifest = manifest.clone();
        manifest["apiVersion"] =
            api.resource_url().split('/').skip(2).take(2).collect::<Vec<_>>().join("/").into();
        let Some((sent, answer)) = self.dry_run(api.resource_url(), &object.name, stored, &manifest).await?
        else {
            return Ok((Change::new(&Effect::None, None, object), None));
        };
        let (old, live) = (stored.map(|it| reduce(object, it)).transpose()?, self.cluster.live());
        let (old, mut new) = (old.as_ref(), reduce(object, answer.object.as_ref().unwrap_or(&sent))?);
        let facts = Facts::without_coder(self.config, &live);
        if answer.object.is_none() {
            precedence::mutate(facts, old, &new, Applied::default()).await.apply(&mut new);
        }
        let write =
            Write { old, new: &new, requester: &Requester::default(), dry_run: true, status_only: false };
        Ok((answer.added_to(Change::new(&validate::effect_of(facts, write).await, old, &new)), Some(new)))
    }

    /// The governed objects that a tool has applied, which are the only ones that a tool prunes.
    async fn applied_objects(
        self,
        namespace: &str,
        selector: &str,
    ) -> anyhow::Result<Vec<(Object, Directives)>> {
        let mut objects = Vec::new();
        for kind in &self.config.kinds {
            let api = self.cluster.live().api(kind, Some(namespace)).await?;
            let Some(api) = api.filter(|it| it.namespace().is_some()) else { continue };
            let selected = ListParams::default().labels(selector);
            for stored in self.cluster.selected_pages(&kind.resource, api, selected).try_concat().await? {
                let json = stored.value();
                if patch::applied_fields(&json).is_some() {
                    objects.push((stored.raw()?.reduce(kind, namespace), Directives::of(&json["metadata"])));
                }
            }
        }
        Ok(objects)
    }

    async fn delete(self, object: &Object) -> anyhow::Result<Change> {
        let answer =
            DryRun::Delete(&object.name).send(self.cluster, self.api(object).await?.resource_url()).await?;
        let live = self.cluster.live();
        let effect = deletion::effect_of_delete(
            Facts::without_coder(self.config, &live),
            object,
            answer.object.is_some(),
        )
        .await;
        Ok(answer.added_to(Change::new(&effect, None, object)))
    }
}
