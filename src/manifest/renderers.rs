//! Recognizes a **renderer**: a kustomization, a chart, a helmfile or a deployer's object. Each stands between the files of a
//! folder and what is applied. Nothing here guesses at its output.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{File, Manifest, Node, parse};
use crate::model::ShellWord;
use crate::text::Text;

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The command that renders what a file of this name describes, if it is a renderer's.
pub fn command_for_file(path: &Path) -> Option<String> {
    let word = |path: &Path| ShellWord(&path.to_string_lossy()).to_string();
    let folder = word(path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")));
    match path.file_name()?.to_str()? {
        name if KUSTOMIZATIONS.contains(&name) => Some(format!("kubectl kustomize {folder}")),
        "Chart.yaml" => Some(format!("helm template RELEASE {folder} --values VALUES")),
        "helmfile.yaml" | "helmfile.yml" | "helmfile.yaml.gotmpl" | "helmfile.d" => {
            Some(format!("helmfile template --file {}", word(path)))
        }
        _ => None,
    }
}

/// The same for an object that has Flux or Argo CD deploy others.
pub fn command_for_deployer(file: &File, manifest: &Manifest) -> Option<String> {
    let name = ShellWord(manifest.name());
    match (manifest.group.as_str(), manifest.kind.as_str()) {
        ("kustomize.toolkit.fluxcd.io", "Kustomization") => {
            let path = manifest.node.get("spec").and_then(|spec| spec.get("path")?.as_str()).unwrap_or(".");
            let (path, file) =
                (ShellWord(path), file.path.as_deref().unwrap_or(Path::new("FILE")).to_string_lossy());
            Some(format!(
                "flux build kustomization {name} --path {path} --kustomization-file {} --dry-run",
                ShellWord(&file)
            ))
        }
        ("fluxcd.controlplane.io", "FluxInstance") => Some("kubectl kustomize FOLDER".into()),
        ("fluxcd.controlplane.io", "ResourceSet") => {
            Some("flux-operator build resourceset --filename FILE".into())
        }
        ("helm.toolkit.fluxcd.io", "HelmRelease") => {
            Some(format!("helm template {name} CHART --values VALUES"))
        }
        ("argoproj.io", "Application") => Some(format!("argocd app manifests {name}")),
        ("argoproj.io", "ApplicationSet") => Some("argocd app manifests APPLICATION".into()),
        _ => None,
    }
}

/// The folder of the chart whose `templates` hold this file.
pub fn chart_of_template(path: &Path) -> Option<&Path> {
    let templates = path.ancestors().filter(|folder| folder.ends_with("templates"));
    templates.filter_map(Path::parent).find(|chart| chart.join("Chart.yaml").exists())
}

/// The patches that the kustomizations above these files list. A pre-commit hook is given a patch without its kustomization,
/// so those are looked for on disk.
pub fn patches(files: &[File]) -> HashSet<PathBuf> {
    let folders: HashSet<&Path> =
        files.iter().flat_map(|file| &file.real_path).flat_map(|path| path.ancestors().skip(1)).collect();
    let mut patches = HashSet::new();
    for folder in folders {
        let texts = KUSTOMIZATIONS.iter().filter_map(|name| Text::read(&folder.join(name)).ok());
        for document in texts.filter_map(|text| parse(&text.content).ok()).flat_map(|parsed| parsed.documents)
        {
            let lists =
                ["patches", "patchesStrategicMerge", "patchesJson6902"].map(|key| document.root.get(key));
            for patch in lists.into_iter().flatten().flat_map(Node::items) {
                let name = patch.get("path").unwrap_or(patch).as_str();
                patches.extend(name.and_then(|name| folder.join(name).canonicalize().ok()));
            }
        }
    }
    patches
}
