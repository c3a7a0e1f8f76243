//! The operator double's surroundings in the model test: [`Sim`] as the API server, and the Coder double's routes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::super::coder_api::{Data, routes};
use super::super::operator::Environment;
use super::super::*;
use super::histories::History;
use crate::model::{ControlPlane, TargetId, TargetType};
use crate::policy::ClusterFacts;
use crate::reader::RawObject;

pub const CODER_URL: &str = "https://coder.example.com";
pub const WEBHOOK: &str = "webhook";
const TYPES: [TargetType; 5] = [
    TargetType::Template,
    TargetType::ProvisionerKey,
    TargetType::WorkspaceProxy,
    TargetType::AiProvider,
    TargetType::McpServer,
];

pub struct Stage {
    pub sim: Sim,
    pub coder: Data,
    /// Secrets, ConfigMaps, the Lease and the control plane, by kind and name.
    pub others: BTreeMap<(String, String), Value>,
    /// How many more writes and calls to Coder the operator makes before it is killed.
    pub calls_left: usize,
    /// Coder fails the operator's creates, and answers its other calls.
    pub fails_creates: bool,
}

impl Stage {
    pub fn new(&History { mode, allows_retain, generation, .. }: &History) -> Self {
        let mut sim = Sim::deployment_wide(json!({ "mode": mode, "kinds": generation.declaration() }));
        sim.config.account = Some(WEBHOOK.into());
        sim.cluster.privileged.iter_mut().for_each(|users| users.push(WEBHOOK.into()));
        sim.waits_for_finalizers = true;
        let control_plane = ControlPlane {
            url: CODER_URL.into(),
            allows_retain,
            uid: "control-plane".into(),
            mcp_organizations: vec!["acme".into()],
            ..ControlPlane::default()
        };
        sim.cluster.control_planes.insert(("team-a".into(), "coder".into()), control_plane);
        let control_plane = object(
            "CoderControlPlane",
            "coder",
            json!({ "templateTests": { "allowRetain": allows_retain }, "mcpServers": {} }),
        );
        let control_plane = control_plane
            .set("status/url", CODER_URL)
            .set("metadata/uid", "control-plane")
            .set("metadata/namespace", "team-a");
        let mut coder = Data::new();
        for target_type in TYPES {
            coder.add(target_type.as_str(), "old", if target_type.has_organization() { "acme" } else { "" });
            target_type.has_organization().then(|| coder.add(target_type.as_str(), "far", "globex"));
        }
        let renewal = json!({ "renewTime": jiff::Timestamp::now(), "leaseDurationSeconds": 3600 });
        let lease = object("Lease", "coder-lifecycle", renewal);
        Self {
            sim,
            coder,
            others: [control_plane, lease].into_iter().map(|other| (key(&other), other)).collect(),
            calls_left: usize::MAX,
            fails_creates: false,
        }
    }

    pub fn is_namespace_terminating(&self) -> bool {
        self.sim.cluster.is_terminating("team-a")
    }

    /// Counts one of the operator's calls, and gives `None` once it has been killed.
    pub fn call(&mut self) -> Option<()> {
        self.calls_left.checked_sub(1).map(|left| self.calls_left = left)
    }

    /// Collects garbage, and shows the rules what Coder and the cluster hold now.
    pub fn refresh(&mut self) {
        let objects = self.sim.stored.values().map(|it| it.text("metadata/uid").to_owned());
        let owners: Vec<String> =
            objects.chain(self.sim.cluster.ownerships.values().map(|it| it.uid.to_string())).collect();
        self.collect_garbage(|uid| owners.iter().any(|it| it == uid));
        let secrets = self.others.iter().filter(|((kind, _), _)| kind == "Secret");
        let read = |json: &Value| RawObject::parse(&json.to_string()).unwrap().as_secret();
        self.sim.cluster.secrets = Ok(secrets
            .map(|((_, name), it)| ((it.text("metadata/namespace").to_owned(), name.clone()), read(it)))
            .collect());
        let records = self.others.keys().filter(|(kind, _)| kind == "ConfigMap");
        self.sim.cluster.config_maps = Ok(records.map(|(_, name)| name.clone()).collect());
        self.sim.coder.targets.clear();
        for (target_type, item) in
            TYPES.iter().flat_map(|it| self.coder.live(it.as_str()).map(move |item| (*it, item)))
        {
            let organization = self.coder.live("organization").find(|it| it.id == item.organization);
            let made = self.sim.coder.add(target_type, &item.name, organization.map_or("", |it| &it.name));
            self.sim.coder.target(&made).id = TargetId::parse(&item.id).unwrap();
        }
    }

    /// Removes the references to owners that do not stay, and the Secrets that are left with none.
    pub fn collect_garbage(&mut self, stays: impl Fn(&str) -> bool) {
        self.others.retain(|_, it| {
            match it["metadata"].get_mut("ownerReferences").and_then(Value::as_array_mut) {
                Some(references) if !references.is_empty() => {
                    references.retain(|it| stays(it.text("uid")));
                    !references.is_empty()
                }
                _ => true,
            }
        });
    }

    fn as_controller(&mut self, request: impl FnOnce(&mut Sim) -> Outcome) -> Option<Value> {
        self.call()?;
        self.refresh();
        let outcome = request(self.sim.by(CONTROLLER));
        outcome.codes.is_empty().then_some(outcome.object)
    }

    /// A write from an out-of-date copy conflicts.
    fn replace(&mut self, new: &Value) -> Option<Value> {
        let name = new.text("metadata/name");
        let is_current =
            self.sim.stored.get(name)?["metadata"]["resourceVersion"] == new["metadata"]["resourceVersion"];
        is_current.then_some(())?;
        let written = self.as_controller(|sim| sim.edit(name, |_| new.clone()))?;
        self.sim.stored.get(name).cloned().or(Some(written))
    }
}

fn key(object: &Value) -> (String, String) {
    (object.text("kind").to_owned(), object.text("metadata/name").to_owned())
}

fn is_governed(object: &Value) -> bool {
    object["apiVersion"] != "v1"
}

impl Environment for Stage {
    fn list(&mut self, kind: &str, _: &str) -> Vec<Value> {
        self.sim
            .stored
            .values()
            .chain(self.others.values())
            .filter(|it| it["kind"] == kind)
            .cloned()
            .collect()
    }

    fn get(&mut self, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        self.list(kind, namespace).into_iter().find(|it| it["metadata"]["name"] == name)
    }

    fn ownerships(&mut self, uid: &str) -> Vec<Value> {
        let held = self.sim.cluster.ownerships.values().filter(|ownership| ownership.spec.holder.uid == uid);
        held.map(|ownership| json!({ "spec": ownership.spec, "status": ownership.status })).collect()
    }

    fn create(&mut self, object: &Value) -> Option<Value> {
        (object["kind"] == "ConfigMap" || !self.is_namespace_terminating()).then_some(())?;
        if is_governed(object) {
            self.as_controller(|sim| sim.create(object.clone()))
        } else {
            self.sim.writes += 1;
            self.update(&object.clone().set("metadata/uid", format!("uid-{}", self.sim.writes)))
        }
    }

    fn update(&mut self, object: &Value) -> Option<Value> {
        if is_governed(object) {
            return self.replace(object);
        }
        self.call()?;
        self.others.insert(key(object), object.clone());
        Some(object.clone())
    }

    fn update_status(&mut self, object: &Value) -> Option<Value> {
        self.replace(object)
    }

    fn delete(&mut self, object: &Value) -> Option<()> {
        if is_governed(object) {
            return self.as_controller(|sim| sim.delete(object.text("metadata/name"))).map(drop);
        }
        self.call()?;
        self.others.remove(&key(object)).map(drop)
    }

    fn call_coder(&mut self, method: &str, url: &str, body: Value) -> Option<Value> {
        self.call()?;
        (method != "POST" || !self.fails_creates).then_some(())?;
        let url = url::Url::parse(url).ok()?;
        let (status, reply) = routes::route(&mut self.coder, true, method, url.path(), &body);
        (status < 300).then_some(reply)
    }
}
