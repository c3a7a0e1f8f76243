//! One side of a plan: the manifests to apply, or those that were applied.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};

use super::change::{Change, Plan};
use super::declaration::{Declaration, Id};
use crate::cli::output::cell;
use crate::cli::sources::{NAMESPACE, Namespaces, is_at_stake, owners_first};
use crate::config::Config;
use crate::manifest::renderers::command_for_deployer;
use crate::manifest::{File, Manifest, Problem, Repository};
use crate::model::{Code, ControlPlane, Finding, Key, Namespace, Object, Place, ShellWord, fingerprint};
use crate::policy::validate;

#[derive(Default)]
pub struct Manifests {
    /// Every Namespace, and every object whose deletion can lose something in Coder, even if its manifest is not valid.
    pub declarations: BTreeMap<Id, Declaration>,
    pub namespaces: BTreeMap<String, (Id, Namespace)>,
    /// The governed objects. Owners come before their dependents.
    pub objects: Vec<(Id, Object)>,
    /// The namespace of each manifest, whatever its kind.
    pub used_namespaces: BTreeSet<String>,
    /// The objects by which Flux or Argo CD deploys others.
    deployers: BTreeSet<Id>,
    /// It stands for the text of every file.
    pub fingerprint: u64,
    /// A row for each manifest that cannot be applied, or whose annotations have no effect.
    rows: Vec<(Id, Change)>,
}

/// A broken file is an error, because the objects in it would look as if they were deleted.
pub fn check_files(input: &Repository, plan: &mut Plan) -> anyhow::Result<()> {
    if let Some(problem) = input.files.iter().find_map(File::located_problem) {
        bail!("{problem}");
    }
    plan.notes.extend(input.skipped.summary());
    Ok(())
}

/// In the base a broken file is only noted, so that the change which mends it can be planned.
pub fn check_base_files(input: &Repository, plan: &mut Plan) -> anyhow::Result<()> {
    if let Some(problem) = input.files.iter().filter(|it| it.is_unreadable).find_map(File::located_problem) {
        bail!("--base: {problem}");
    }
    plan.notes.extend(input.skipped.summary().map(|it| format!("In the base: {it}")));
    input.files.iter().filter(|it| it.problem.is_some()).for_each(|it| not_valid(&it.name(), plan));
    Ok(())
}

impl Manifests {
    /// Adds the rows of the manifests that cannot be applied. Copies that differ are taken to be for several clusters,
    /// and a Namespace's faults to be mended by a renderer, for as long as none of them changes.
    pub fn report_problems(&mut self, base: &Self, plan: &mut Plan) {
        let rows = std::mem::take(&mut self.rows);
        let is_unchanged = |id: &Id| {
            base.declarations
                .get(id)
                .zip(self.declarations.get(id))
                .is_some_and(|(old, new)| old.is_same_as(new))
        };
        let matters = |id: &Id, row: &Change| {
            !(is_unchanged(id)
                && (id.kind == NAMESPACE || row.findings.iter().any(|it| it.code == Code::Conflict)))
        };
        for (_, row) in base.rows.iter().filter(|(id, row)| row.refused && matters(id, row)) {
            not_valid(&row.object, plan);
        }
        plan.changes.extend(rows.into_iter().filter(|(id, row)| matters(id, row)).map(|(_, row)| row));
        for (id, it) in base.declarations.iter().chain(&self.declarations) {
            if id.kind == ControlPlane::KIND && it.has_differing_copies() && !is_unchanged(id) {
                plan.cannot_see(&format!(
                    "{id} has manifests that differ. Plan one cluster's manifests at a time"
                ));
            }
        }
    }

    /// What goes with a deployer's object or a Namespace need not be in the input.
    pub fn report_unseen_deletions(&self, base: &Self, plan: &mut Plan) {
        let is_at_stake = |side: &Self| side.declarations.keys().any(|id| id.kind != NAMESPACE);
        for id in
            base.deployers.difference(&self.deployers).filter(|_| is_at_stake(base) || is_at_stake(self))
        {
            plan.cannot_see(&format!(
                "{id} goes or is renamed, and may take along the objects that it has deployed"
            ));
        }
        let declared: BTreeSet<&String> = base.declarations.keys().map(|id| &id.namespace).collect();
        for (name, (id, namespace)) in &base.namespaces {
            if self.copies(id) == 0 && namespace.annotations.has(Key::Deletion) && !declared.contains(name) {
                let name = ShellWord(name);
                plan.notes.insert(format!(
                    "Nothing in {id} has a manifest here. Before it goes, see what it holds with `coder-lifecycle audit -n {name}`."
                ));
            }
        }
    }

    pub fn control_planes(&self) -> impl Iterator<Item = (&Id, &Declaration)> {
        self.declarations.iter().filter(|(id, _)| id.kind == ControlPlane::KIND)
    }

    /// How many manifests describe the object.
    pub fn copies(&self, id: &Id) -> usize {
        self.declarations.get(id).map_or(0, Declaration::copies)
    }

    pub fn read(
        config: &Config,
        Repository { files, .. }: Repository,
        default_namespace: &str,
    ) -> anyhow::Result<Self> {
        let (mut all, mut namespaces, mut firsts) = (Self::default(), Namespaces::default(), BTreeMap::new());
        all.fingerprint = files.iter().map(|file| fingerprint(&file.text.content)).fold(0, u64::wrapping_add);
        let manifests =
            files.iter().flat_map(|file| file.manifests.iter().map(move |manifest| (file, manifest)));
        let manifests = manifests.filter(|(_, manifest)| !manifest.is_local_config());
        check_expansion(config, manifests.clone().map(|(_, manifest)| manifest))?;
        for (file, manifest) in manifests {
            let id = Id::of(manifest, default_namespace);
            all.deployers.extend(command_for_deployer(file, manifest).map(|_| id.clone()));
            if manifest.is_for_a_cluster() && !id.namespace.is_empty() {
                all.used_namespaces.insert(id.namespace.clone());
            }
            let is_same = !(manifest.is_namespace() || is_at_stake(config, manifest))
                || all.declarations.entry(id.clone()).or_default().add(manifest, &id);
            let refused = |findings| (id.clone(), Change::named(id.to_string()).refused_for(findings));
            let invalid = |problems: Vec<Problem>| {
                refused(problems.iter().map(|problem| problem.code.because(file.describe(problem))).collect())
            };
            if manifest.is_namespace() {
                match manifest.namespace() {
                    Ok(it) => {
                        all.rows
                            .extend(namespaces.add(config, file, manifest, &it).map(|it| refused(vec![it])));
                        all.namespaces.insert(id.name.clone(), (id, it));
                    }
                    Err(problems) => all.rows.push(invalid(problems)),
                }
            } else if let Some(kind) = config.kind_by_name(&manifest.group, &manifest.kind) {
                match (manifest.object(kind, default_namespace), firsts.get(&id)) {
                    (Err(problems), _) => all.rows.push(invalid(problems)),
                    (Ok(_), Some(_)) if is_same => {}
                    (Ok(_), Some(first)) => all.rows.push(refused(vec![conflict(*first, (file, manifest))])),
                    (Ok(object), None) => {
                        // Manifests with `generateName` each make an object of their own.
                        firsts.extend((object.name == id.name).then(|| (id.clone(), (file, manifest))));
                        all.objects.push((id, object));
                    }
                }
            } else if manifest.has_lifecycle_keys() && id.kind != ControlPlane::KIND {
                let verdict = validate::ungoverned(&id.group, &id.kind);
                let name = format!("{}/{}", cell(&id.kind), cell(&id.name));
                let mode = config.mode_in(&id.namespace, None);
                all.rows.push((id, Change::named(name).with_verdict(verdict, mode)));
            }
        }
        all.objects = owners_first(config, all.objects);
        Ok(all)
    }
}

/// These manifests stay in memory, where each alias takes as much room as its anchor.
fn check_expansion<'a>(config: &Config, manifests: impl Iterator<Item = &'a Manifest>) -> anyhow::Result<()> {
    const MAX_WEIGHT: usize = 32 << 20;
    let kept = manifests.filter(|manifest| manifest.is_namespace() || is_at_stake(config, manifest));
    ensure!(
        kept.map(|manifest| manifest.node.weight).sum::<usize>() <= MAX_WEIGHT,
        "the objects to plan take more than {} MiB, which is about 50,000 keys; plan a part of them at a time",
        MAX_WEIGHT >> 20
    );
    Ok(())
}

fn not_valid(name: &str, plan: &mut Plan) {
    plan.cannot_see(&format!("the base's {name} is not valid, so the cluster may hold something else"));
}

fn conflict(first: (&File, &Manifest), second: (&File, &Manifest)) -> Finding {
    let at = |(file, manifest): (&File, &Manifest)| file.locate(Some(&manifest.span(&Place::Object)));
    let (first, second) = (at(first), at(second));
    Code::Conflict.because(format!(
        "{first} and {second} describe it differently; plan one cluster's manifests at a time"
    ))
}
