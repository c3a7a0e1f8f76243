//! The policy that an object gets if it sets none. It is implied, or comes from its owners, its Namespace or the
//! configuration, in that order. A Namespace's lock is a floor: it raises any value that is less safe.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::stream::{self, StreamExt, TryStreamExt};

use crate::model::{
    Annotations, Answer, Code, Deletion, Key, Kind, Lookalike, Object, Policy, Quoted, Reconcile, Source,
};
use crate::policy::{Checked, Facts, Failure, Freshness};

/// Up to this many owners of one kind are read side by side. For more, one list is cheaper.
const CONCURRENT_READS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp<P> {
    pub value: P,
    pub source: Source,
}

/// Resolves policies for one object. Its Namespace and its owners are each read at most once, and only if needed.
pub struct Inheritance<'a> {
    facts: Facts<'a>,
    object: &'a Object,
    freshness: Freshness,
    namespace: Option<Answer<Arc<Annotations>>>,
    owners: Option<Checked<Vec<Arc<Object>>>>,
    /// Whether the object observes or adopts, which implies `retain`.
    pub implies_retain: bool,
    /// While a change of `defaults` rolls out, a replica with the old ones may have stamped what this one validates.
    pub trusts_stamped_defaults: bool,
    pub warnings: Vec<String>,
}

impl<'a> Inheritance<'a> {
    pub fn new(facts: Facts<'a>, object: &'a Object, freshness: Freshness) -> Self {
        let implies_retain = object.annotations.has(Key::Adopt) || object.resumes.is_some();
        Self {
            facts,
            object,
            freshness,
            namespace: None,
            owners: None,
            implies_retain,
            trusts_stamped_defaults: false,
            warnings: Vec::new(),
        }
    }

    fn default<P: Policy>(&self) -> P {
        let Object { annotations, kind, .. } = self.object;
        if self.trusts_stamped_defaults && annotations.source::<P>() == Some(Source::Default) {
            return annotations.effective();
        }
        if kind.config_defaults { self.facts.config.defaults.of() } else { P::LAX }
    }

    /// A kind that cannot be retained takes its deletion policy from nowhere, and no lock holds it.
    pub fn may_inherit<P: Policy>(&self) -> bool {
        P::KEY != Key::Deletion || self.object.kind.retainable
    }

    pub async fn resolve<P: Policy>(&mut self) -> Checked<Stamp<P>> {
        if P::KEY == Key::Deletion && self.implies_retain {
            return Ok(Stamp { value: P::SAFE, source: Source::Implied });
        }
        if !self.may_inherit::<P>() {
            return Ok(Stamp { value: P::LAX, source: Source::Default });
        }
        if let Some(value) = self.of_owners::<P>().await? {
            let raised = value == P::LAX && self.floor::<P>().await? == P::SAFE;
            return Ok(match raised {
                true => Stamp { value: P::SAFE, source: Source::Namespace },
                false => Stamp { value, source: Source::Owner },
            });
        }
        if let Some(value) = self.of_namespace::<P>().await? {
            return Ok(Stamp { value, source: Source::Namespace });
        }
        let value = self.default::<P>();
        if value == P::LAX {
            // This fails if the Namespace locks the policy without setting it. Whoever wrote that wanted the safe value.
            self.floor::<P>().await?;
        }
        Ok(Stamp { value, source: Source::Default })
    }

    /// The least safe value that the Namespace's lock allows.
    pub async fn floor<P: Policy>(&mut self) -> Checked<P> {
        if !self.may_inherit::<P>() {
            return Ok(P::LAX);
        }
        let Some(namespace) = self.namespace().await? else { return Ok(P::LAX) };
        match (namespace.get(Key::Locks), namespace.locks()) {
            (Some(bad), None) => Err(self.bad_namespace(format!("{}: {}", Key::Locks, Quoted(bad)))),
            (_, Some(locks)) if locks.keys().contains(&P::KEY) => match self.of_namespace::<P>().await? {
                Some(value) => Ok(value),
                None => Err(self.bad_namespace(format!("a lock on {} but no value for it", P::KEY))),
            },
            _ => Ok(P::LAX),
        }
    }

    async fn of_namespace<P: Policy>(&mut self) -> Checked<Option<P>> {
        let Some(namespace) = self.namespace().await? else { return Ok(None) };
        let misspelt = || {
            namespace.lookalikes().iter().find(|lookalike| lookalike.meaning == Lookalike::NearMiss(P::KEY))
        };
        match namespace.get(P::KEY) {
            Some(text) => {
                let bad = || self.bad_namespace(format!("{}: {}", P::KEY, Quoted(text)));
                P::parse(text).map(Some).ok_or_else(bad)
            }
            // Going on to the default would turn a misspelt key into `delete`.
            None => misspelt().map_or(Ok(None), |lookalike| {
                Err(self.bad_namespace(format!(
                    "{} in place of the annotation {}",
                    Quoted(&lookalike.key),
                    P::KEY
                )))
            }),
        }
    }

    fn bad_namespace(&self, what: String) -> Failure {
        let namespace = Quoted(&self.object.namespace);
        let text =
            format!("Namespace {namespace} has {what}, which is not allowed; correct the Namespace first");
        Code::InvalidNamespace.because(text).into()
    }

    /// `None` where Namespaces have no say.
    async fn namespace(&mut self) -> Checked<Option<Arc<Annotations>>> {
        if !self.object.kind.namespace_defaults || self.object.namespace.is_empty() {
            return Ok(None);
        }
        let (cluster, name) = (self.facts.cluster, &self.object.namespace);
        let read = match self.namespace.take() {
            Some(read) => read,
            None => cluster.namespace(name, self.freshness).await.map(|namespace| namespace.annotations),
        };
        Ok(Some(self.namespace.insert(read).clone()?))
    }

    /// Its owners that are of a governed kind and exist.
    pub async fn owners(&mut self) -> Checked<&mut Vec<Arc<Object>>> {
        let read = match self.owners.take() {
            Some(read) => read,
            None if self.object.owners.is_empty() => Ok(Vec::new()),
            None => self.read_owners().await,
        };
        self.owners.insert(read).as_mut().map_err(|failure| failure.clone())
    }

    async fn of_owners<P: Policy>(&mut self) -> Checked<Option<P>> {
        let owners = self.owners().await?.clone();
        // An owner that was never stamped passes on only a safe value: its `delete` must not outrank a `retain`.
        let value = |owner: &Arc<Object>| {
            owner
                .annotations
                .policy::<P>()
                .filter(|value| *value == P::SAFE || owner.annotations.has(Key::Source))
        };
        let values = owners.iter().filter_map(value);
        let safest = values.clone().max();
        if values.min() != safest {
            let (key, safer) = (P::KEY, P::SAFE.as_str());
            self.warnings
                .push(format!("its owners disagree on {key}, so it gets the safer value, {safer:?}"));
        }
        Ok(safest)
    }

    async fn read_owners(&self) -> Checked<Vec<Arc<Object>>> {
        let Facts { config, cluster, .. } = self.facts;
        let (namespace, mut owners) = (self.object.namespace.as_str(), Vec::new());
        for kind in &config.kinds {
            let references = self
                .object
                .owners
                .iter()
                .filter(|owner| owner.kind == kind.name && owner.group() == kind.group);
            let wanted: BTreeSet<(&str, &str)> =
                references.map(|owner| (owner.name.as_str(), owner.uid.as_str())).collect();
            let is_many = wanted.len() > CONCURRENT_READS && self.freshness == Freshness::Fresh;
            let stored = if is_many && let Some(crd) = cluster.crd(kind).await? {
                cluster.objects(kind, crd.namespaced.then_some(namespace)).await?
            } else {
                let reads: Vec<_> = wanted
                    .iter()
                    .map(|(name, _)| cluster.object(kind, namespace, name, self.freshness))
                    .collect();
                let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
                found.into_iter().flatten().collect()
            };
            // An owner read from a manifest has no UID yet.
            owners.extend(
                stored
                    .into_iter()
                    .filter(|owner| owner.uid.is_empty() || wanted.contains(&(&owner.name, &owner.uid))),
            );
        }
        Ok(owners)
    }
}

/// What an object without annotations or owners gets in a namespace. `None` means that its create is refused.
pub struct NamespaceDefaults {
    pub deletion: Option<Stamp<Deletion>>,
    pub reconcile: Option<Stamp<Reconcile>>,
}

pub async fn namespace_defaults(facts: Facts<'_>, namespace: &str) -> NamespaceDefaults {
    let blank = Object::blank(Arc::new(Kind::unconfigured("", "", "")), namespace);
    let mut inheritance = Inheritance::new(facts, &blank, Freshness::Cached);
    let reconcile = inheritance.resolve::<Reconcile>().await.ok();
    inheritance.implies_retain = reconcile.is_some_and(|stamp| stamp.value == Reconcile::Observe);
    NamespaceDefaults { deletion: inheritance.resolve().await.ok(), reconcile }
}
