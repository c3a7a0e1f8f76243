//! What the tools that deploy manifests write on an object, and which annotations of their own they heed, from their source and their documentation.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    ArgoCd,
    /// Its kustomize-controller. Its helm-controller behaves as Helm does.
    Flux,
    Helm,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::ArgoCd => "Argo CD",
            Self::Flux => "Flux",
            Self::Helm => "Helm",
        }
    }
}

pub struct Deployer {
    pub tool: Option<Tool>,
    /// Its field manager, and the operation by which it writes.
    pub manager: (&'static str, &'static str),
    /// The labels and annotations by which it takes an object for its own, and may prune it.
    pub marks: &'static [&'static str],
}

/// Helm adopts an object only if these name its release. It never prunes by them.
pub const HELM_RELEASE: &str = "meta.helm.sh/release-name";
pub const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// A tool that drives another comes before it, and kubectl is last.
pub const DEPLOYERS: [Deployer; 5] = [
    Deployer {
        tool: Some(Tool::ArgoCd),
        manager: ("argocd-controller", "Apply"),
        marks: &[
            "argocd.argoproj.io/tracking-id",
            "argocd.argoproj.io/installation-id",
            "argocd.argoproj.io/instance",
        ],
    },
    Deployer {
        tool: Some(Tool::Flux),
        manager: ("kustomize-controller", "Apply"),
        marks: &["kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace"],
    },
    Deployer {
        tool: Some(Tool::Helm),
        manager: ("helm-controller", "Apply"),
        marks: &["helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace"],
    },
    Deployer { tool: Some(Tool::Helm), manager: ("helm", "Apply"), marks: &[HELM_RELEASE] },
    Deployer {
        tool: None,
        manager: ("kubectl-client-side-apply", "Update"),
        marks: &[
            "kubectl.kubernetes.io/last-applied-configuration",
            "applyset.kubernetes.io/part-of",
            // Argo CD tracked objects by this label before its version 3.
            "app.kubernetes.io/instance",
        ],
    },
];

impl Deployer {
    /// The one that has marked an object with this metadata, or else kubectl.
    pub fn of(metadata: &Value) -> &'static Self {
        let has =
            |mark: &&str| ["labels", "annotations"].iter().any(|field| metadata[field][mark].is_string());
        let [others @ .., kubectl] = &DEPLOYERS;
        others.iter().find(|it| it.marks.iter().any(has)).unwrap_or(kubectl)
    }
}

/// What a directive makes its deployer do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The object is not pruned when its manifest goes.
    Keep,
    /// It is no part of the release. So an object that becomes a hook is pruned, and a hook is deleted before each run.
    Hook,
    /// It is deleted and created again by each sync.
    Recreate,
    /// It is deleted and created again if the API server finds an update invalid, as for an immutable field.
    Force,
}

/// A deployer's own annotation with a certain value.
#[derive(Debug)]
pub struct Directive {
    pub key: &'static str,
    /// The items that its comma-separated value must have. With none, any value but `Skip` will do.
    items: &'static [&'static str],
    tools: &'static [Tool],
    pub meaning: Meaning,
}

const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

/// Of two that an object has, the earlier one decides. Argo CD heeds Helm's `keep`, and its own `Delete=false`, only when a
/// whole Application is deleted, so neither stops its prune. Its `Replace=true` alone is an update.
pub const DIRECTIVES: [Directive; 10] = {
    use Meaning::{Force, Hook, Keep, Recreate};
    use Tool::{ArgoCd, Flux, Helm};
    const fn row(
        key: &'static str,
        items: &'static [&'static str],
        tools: &'static [Tool],
        meaning: Meaning,
    ) -> Directive {
        Directive { key, items, tools, meaning }
    }
    [
        row("helm.sh/hook", &[], &[Helm, ArgoCd], Hook),
        row("argocd.argoproj.io/hook", &[], &[ArgoCd], Hook),
        row(SYNC_OPTIONS, &["Replace=true", "Force=true"], &[ArgoCd], Recreate),
        row(SYNC_OPTIONS, &["Force=true"], &[ArgoCd], Force),
        row("kustomize.toolkit.fluxcd.io/force", &["enabled"], &[Flux], Force),
        row("helm.sh/resource-policy", &["keep"], &[Helm], Keep),
        row(SYNC_OPTIONS, &["Prune=false"], &[ArgoCd], Keep),
        row("kustomize.toolkit.fluxcd.io/prune", &["disabled"], &[Flux], Keep),
        row("kustomize.toolkit.fluxcd.io/reconcile", &["disabled"], &[Flux], Keep),
        row("kustomize.toolkit.fluxcd.io/ssa", &["ignore"], &[Flux], Keep),
    ]
};

impl Directive {
    fn is_in(&self, metadata: &Value) -> bool {
        // Only Flux reads labels too, and it ignores the case of a value.
        let is_fluxs = self.tools.contains(&Tool::Flux);
        let label = is_fluxs.then(|| &metadata["labels"][self.key]);
        [&metadata["annotations"][self.key]].into_iter().chain(label).filter_map(Value::as_str).any(|value| {
            let is = |written: &str, item: &str| {
                if is_fluxs { written.eq_ignore_ascii_case(item) } else { written == item }
            };
            let has = |item: &&str| value.split(',').any(|written| is(written.trim(), item));
            if self.items.is_empty() { !has(&"Skip") } else { self.items.iter().all(has) }
        })
    }

    /// A sentence on what it does to an object.
    pub fn describe(&self) -> String {
        let (key, tool, value) = (self.key, self.tools[0].name(), self.items.join(","));
        let harm = "which can delete or replace its Coder object; remove that";
        match self.meaning {
            Meaning::Keep => format!("{key}: {value} keeps {tool} from pruning it, but no other deployer"),
            Meaning::Hook => format!("{key} makes it a hook, so {tool} deletes it, {harm}"),
            Meaning::Recreate => format!("{key}: {value} makes {tool} delete it at every sync, {harm}"),
            Meaning::Force => {
                format!("{key}: {value} makes {tool} delete it if an update is invalid, {harm}")
            }
        }
    }
}

/// The directives on one object.
#[derive(Clone, Debug, Default)]
pub struct Directives(Vec<&'static Directive>);

impl Directives {
    /// If a deployer has marked the object, the directives of the other tools are left out.
    pub fn of(metadata: &Value) -> Self {
        let tool = Deployer::of(metadata).tool;
        let is_heeded = |it: &&Directive| tool.is_none_or(|tool| it.tools.contains(&tool));
        Self(DIRECTIVES.iter().filter(is_heeded).filter(|it| it.is_in(metadata)).collect())
    }

    /// The one by which the object can be deleted although its manifest stays.
    pub fn deleting(&self) -> Option<&'static Directive> {
        self.0.iter().copied().find(|it| it.meaning != Meaning::Keep)
    }

    /// Why the object stays although its manifest goes, if it does.
    pub fn why_kept(&self) -> Option<String> {
        self.0.iter().find_map(|it| match it.meaning {
            Meaning::Keep => Some(it.describe()),
            Meaning::Hook => Some(format!("{} makes it a hook, which is never pruned", it.key)),
            Meaning::Recreate | Meaning::Force => None,
        })
    }
}
