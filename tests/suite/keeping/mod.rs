//! Keeping a retained credential. Each test ends by looking at Coder and at the Secret.

mod comebacks;
mod consent;
mod faults;
mod installation;

use crate::prelude::*;
use crate::support::operator::is_controlled_by;

pub const WEBHOOK: &str = "system:serviceaccount:coder-lifecycle:coder-lifecycle";

pub fn own_world(replicas: usize) -> World {
    operator_world(json!({}), replicas)
}

/// A namespace that is locked to `retain`, for a user who may not adopt.
pub fn locked_site(world: &World, generation: Generation) -> Site {
    let mut site = Site::new(world, generation, LOCKED);
    site.team = site.team.by(EDITOR);
    site
}

/// A retained key or proxy, as it was when its credential was made.
pub struct Kept<'a> {
    world: &'a World,
    /// The administrator, in its namespace.
    pub admin: Api,
    pub manifest: Value,
    pub kind: String,
    pub name: String,
    pub id: String,
    pub secret: String,
    value: Value,
    in_coder: Vec<(String, String, bool, usize)>,
}

impl<'a> Kept<'a> {
    /// A key and a proxy, whose Secrets are kept.
    pub fn both(world: &'a World, site: &mut Site) -> [Self; 2] {
        [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)]
            .map(|it| Self::run(world, site, it))
    }

    pub fn key(world: &'a World, site: &mut Site) -> Self {
        Self::run(world, site, provisioner(&unique("key")))
    }

    pub fn run(world: &'a World, site: &mut Site, manifest: Value) -> Self {
        site.run(&manifest);
        let kept = Self::of(world, &site.team, manifest);
        kept.await_keeping();
        kept
    }

    /// Waits until the operator has made the credential.
    pub fn of(world: &'a World, team: &Api, manifest: Value) -> Self {
        let (kind, name) = (manifest.text("kind").to_owned(), manifest.text("metadata/name").to_owned());
        let field = if kind == KEY { "status/secretRef/name" } else { "status/proxyTokenSecretRef/name" };
        let secret = || team.get(&kind, &name).text(field).to_owned();
        eventually("it has a Secret", || !secret().is_empty());
        let (secret, in_coder) = (secret(), coder_items_named(&world.coder, &name));
        let (id, value) = (in_coder.last().unwrap().1.clone(), team.get("Secret", &secret)["data"].take());
        assert!(value.is_object());
        Self { world, admin: team.by_admin(), manifest, kind, name, id, secret, value, in_coder }
    }

    pub fn stored(&self) -> Value {
        self.admin.get(&self.kind, &self.name)
    }

    pub fn ownership(&self) -> Value {
        let of = if self.kind == KEY { "provisioner-key" } else { "workspace-proxy" };
        let is_configured = self.world.values.lock()["config"]["tenants"].is_array();
        let deployment =
            if is_configured { "prod".to_owned() } else { format!("coder.{}", self.admin.namespace) };
        self.admin.get("CoderOwnership", &format!("{deployment}.{of}.{}", self.id))
    }

    pub fn keepers(&self) -> Vec<String> {
        let secret = self.admin.get("Secret", &self.secret);
        let owners = secret["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        owners.filter(|it| it["kind"] == "CoderOwnership").map(|it| it.text("name").to_owned()).collect()
    }

    pub fn await_keeping(&self) {
        let uid = self.admin.get("Secret", &self.secret)["metadata"]["uid"].take();
        eventually("its Secret is kept", || self.ownership()["status"]["keptSecret"]["uid"] == uid);
        assert_eq!(self.keepers(), [self.ownership().text("metadata/name")]);
    }

    /// Waits until the object has gone and the garbage collector has dealt with its Secret.
    pub fn await_gone(&self) {
        let owners = || self.admin.get("Secret", &self.secret)["metadata"]["ownerReferences"].to_string();
        eventually("it has gone", || self.stored().is_null() && !owners().contains(&self.kind));
    }

    pub fn await_release(&self) {
        eventually("it is released", || {
            let stored = self.stored();
            !stored.is_null() && stored.annotation(RESUMING) == "-"
        });
    }

    #[track_caller]
    pub fn assert_works(&self) {
        assert_eq!(
            coder_items_named(&self.world.coder, &self.name),
            self.in_coder,
            "Coder's copy has changed"
        );
        assert!(
            self.admin.get("Secret", &self.secret)["data"] == self.value,
            "the Secret of {} has changed",
            self.name
        );
    }

    /// The object is back in its controller's hands, with the same ID and the same Secret.
    #[track_caller]
    pub fn assert_resumed(&self, site: &mut Site) {
        self.await_release();
        site.operator.settle();
        self.assert_works();
        let stored = self.stored();
        assert_eq!(stored.annotation(DETACH), "-");
        assert!(is_controlled_by(&self.admin.get("Secret", &self.secret), &stored));
        if self.kind == KEY {
            assert_eq!(
                (recorded_id(&stored), &stored["metadata"]["finalizers"][0]),
                (&*self.id, &json!(KEY_CLEANUP))
            );
        }
    }

    /// The object has another credential, which is kept in turn.
    #[track_caller]
    pub fn assert_replaced(&self, site: &mut Site) -> Self {
        site.operator.settle();
        let next = Self::of(self.world, &self.admin, self.manifest.clone());
        assert!(next.value != self.value && next.in_coder != self.in_coder && self.world.coder.has(&next.id));
        assert_eq!(self.stored().annotation(DELETION), "retain");
        next.await_keeping();
        next
    }
}

/// Waits for an Event in the namespace whose note has all these words.
#[track_caller]
pub fn await_event(team: &Api, words: &[&str]) {
    eventually(&format!("an Event says {words:?}"), || {
        let path = format!("/apis/events.k8s.io/v1/namespaces/{}/events", team.namespace);
        let events = team.by_admin().call(reqwest::Method::GET, &path, None).json();
        events["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| words.iter().all(|word| it.text("note").contains(word)))
    });
}

pub fn under_each_generation(test: impl Fn(&'static World, Generation) + Sync) {
    under_generations(&OPERATOR_WORLD, test);
}
