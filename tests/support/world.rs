//! A control plane with the chart installed, its replicas, and a Coder double.

use std::process::Command;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::Api;
use super::coder::{Coder, OPERATOR_TOKEN, WEBHOOK_TOKEN};
use super::objects::{self, ADOPTER, CONTROLLER, Manifest};
use super::plane::Plane;
use super::process::Process;
use super::replica::Replica;
use super::run::Run;
use super::service::Service;
use super::{built, eventually, project, unique};

pub const NAME: &str = "coder-lifecycle";

pub struct World {
    pub replicas: Mutex<Vec<Replica>>,
    pub service: Service,
    /// The deployment `prod`.
    pub coder: Coder,
    pub values: Mutex<Value>,
    /// `helm` or `helm3`, and the chart to install.
    pub helm: (&'static str, String),
    /// The administrator, in the release's namespace.
    pub admin: Api,
    pub plane: Plane,
}

impl World {
    /// The examples' configuration, changed by a merge patch of chart values, with running replicas.
    pub fn start(values: Value, replicas: usize) -> Self {
        let world = Self::prepare(values);
        world.install();
        world.add_replicas(replicas);
        world.wait_until_enforced();
        world
    }

    /// Everything but the chart.
    pub fn prepare(changes: Value) -> Self {
        let (plane, coder, service) = (Plane::start(), Coder::start(), Service::start());
        plane.admin.kubectl(&format!("apply --filename={}", project("examples/crds").display())).ok();
        plane.admin.apply(include_str!("users.yaml")).ok();
        let config: Value = serde_saphyr::from_str(include_str!("../../examples/config.yaml")).unwrap();
        let mut values =
            json!({ "config": config, "service": { "port": service.port }, "shutdownDelaySeconds": 2 })
                .set("config/deployments/prod/url", coder.url.as_str())
                .set("config/deployments/prod/tokenFile", json!(plane.folder.write("token", WEBHOOK_TOKEN)));
        json_patch::merge(&mut values, &changes);
        let helm = ("helm", project("charts/coder-lifecycle").display().to_string());
        Self {
            replicas: Mutex::default(),
            service,
            coder,
            values: values.into(),
            helm,
            admin: plane.admin.within(NAME),
            plane,
        }
    }

    /// Installs or upgrades, and points the Service at loopback.
    pub fn install(&self) {
        let values = self.plane.folder.write("values.json", self.values.lock().to_string());
        let (helm, chart) = &self.helm;
        self.plane
            .helm(
                helm,
                &[
                    "upgrade",
                    "--install",
                    NAME,
                    chart,
                    "--create-namespace",
                    // Building the schema for this takes seconds, and the API server checks each object anyway.
                    "--disable-openapi-validation",
                    "--values",
                    values.to_str().unwrap(),
                ],
            )
            .ok();
        self.point_service_at_loopback();
        // By now the CRDs are there, so its garbage collector covers them from the start.
        self.plane.start_manager();
    }

    fn point_service_at_loopback(&self) {
        let external = json!({
            "type": "ExternalName", "externalName": "localhost",
            "clusterIP": null, "clusterIPs": null, "ipFamilies": null, "ipFamilyPolicy": null,
        });
        self.admin.patch("Service", NAME, json!({ "spec": external })).ok();
    }

    /// Does what the kubelet and kube-proxy would for a release that somebody else installed, with their own values.
    pub fn run_installed_release(&self) {
        self.plane.start_manager();
        self.point_service_at_loopback();
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            let mut webhooks = self.admin.get(kind, NAME)["webhooks"].take();
            webhooks
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|it| it["clientConfig"]["service"]["port"] = self.service.port.into());
            self.admin.patch(kind, NAME, json!({ "webhooks": webhooks })).ok();
        }
        self.add_replicas(1);
    }

    /// Says in the status of the Deployment and its budget that the pods are ready, for Helm and Argo CD, which wait for that.
    pub fn report_ready(&self) {
        eventually("the Deployment exists", || !self.admin.get("Deployment", NAME).is_null());
        let deployment = self.admin.get("Deployment", NAME);
        let count = &deployment["spec"]["replicas"];
        let status = json!({
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
            "conditions": [
                { "type": "Available", "status": "True" },
                { "type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable" },
            ],
        });
        self.admin.set_status("Deployment", NAME, status).ok();
        let allowed = json!({
            "type": "DisruptionAllowed", "status": "True", "reason": "SufficientPods", "message": "",
            "lastTransitionTime": deployment["metadata"]["creationTimestamp"],
        });
        let budget = json!({
            "observedGeneration": 1, "expectedPods": count, "currentHealthy": count, "desiredHealthy": 1,
            "disruptionsAllowed": 1, "conditions": [allowed],
        });
        self.admin.set_status("PodDisruptionBudget", NAME, budget).ok();
    }

    /// Writes the configuration and the tokens that the pod would mount into the plane's folder.
    pub fn mount_volumes(&self) {
        let folder = &self.plane.folder;
        let mut config: Value =
            serde_saphyr::from_str(self.admin.get("ConfigMap", NAME).text("data/config.yaml")).unwrap();
        for (name, deployment) in
            config.get_mut("deployments").and_then(Value::as_object_mut).into_iter().flatten()
        {
            deployment
                .as_object_mut()
                .unwrap()
                .entry("tokenFile")
                .or_insert(json!(folder.join(&format!("tokens/{name}/token"))));
        }
        folder.write("config/config.yaml", config.to_string());
        let volumes = self.admin.get("Deployment", NAME)["spec"]["template"]["spec"]["volumes"].take();
        for source in volumes
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["projected"]["sources"].as_array())
            .flatten()
        {
            let data = self.admin.get("Secret", source.text("secret/name"))["data"]
                [source.text("secret/items/0/key")]
            .clone();
            if let Ok(k8s_openapi::ByteString(token)) = serde_json::from_value(data) {
                folder.write(&format!("tokens/{}", source.text("secret/items/0/path")), token);
            }
        }
    }

    pub fn upgrade(&self, changes: Value) {
        json_patch::merge(&mut self.values.lock(), &changes);
        self.install();
    }

    /// What the Deployment would run, with its mounts in the plane's folder and its ServiceAccount's token.
    pub fn replica_command(&self) -> Command {
        let folder = &self.plane.folder;
        self.mount_volumes();
        let token =
            self.admin.kubectl(&format!("create token {NAME} --duration=24h")).ok().out.trim().to_owned();
        let deployment = self.admin.get("Deployment", NAME);
        let arguments =
            deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter();
        let mut command = Command::new(built(NAME));
        command.env("KUBECONFIG", self.plane.kubeconfig(json!({ "token": token })));
        command.args(arguments.map(|it| match it.as_str().unwrap() {
            it if it.starts_with("--listen=") => "--listen=127.0.0.1:0".to_owned(),
            it if it.starts_with("--admin-listen=") => "--admin-listen=127.0.0.1:0".to_owned(),
            it => it.replace("/etc/coder-lifecycle", folder.path().to_str().unwrap()),
        }));
        command
    }

    /// Starts them together. Each joins the Service once it is ready.
    pub fn add_replicas(&self, count: usize) {
        let commands = Mutex::new((0..count).map(|_| self.replica_command()).collect::<Vec<_>>());
        let start = |_| {
            let mut command = commands.lock().pop().unwrap();
            Replica::spawn(&mut command, &self.plane.folder)
        };
        for replica in super::at_once(count, start) {
            replica.wait_until_ready();
            self.service.add(replica.address);
            self.replicas.lock().push(replica);
        }
    }

    /// Takes a replica out of the Service. Dropping it kills it.
    pub fn take_replica(&self, position: usize) -> Replica {
        let replica = self.replicas.lock().remove(position);
        self.service.remove(replica.address);
        replica
    }

    /// As a Deployment does it: one new replica, then SIGTERM for an old one, which hears of it before the
    /// Service does.
    pub fn roll(&self) {
        let count = self.replicas.lock().len();
        for _ in 0..count {
            self.add_replicas(1);
            let mut old = self.replicas.lock().remove(0);
            old.process.signal(rustix::process::Signal::TERM);
            eventually("the old replica is unready", || old.admin_page("/readyz").0 == 503);
            self.service.remove(old.address);
            assert!(old.process.wait().success());
        }
    }

    pub fn stop_replicas(&self) {
        while !self.replicas.lock().is_empty() {
            assert!(self.take_replica(0).process.terminate().success());
        }
    }

    pub fn leader(&self) -> usize {
        let position = || self.replicas.lock().iter().position(|replica| replica.metric("leader", &[]) > 0.0);
        eventually("a replica leads", || position().is_some());
        position().unwrap()
    }

    /// Until the API server has picked up both registrations and their caBundle.
    pub fn wait_until_enforced(&self) {
        let typo = objects::provisioner("typo")
            .with(objects::DELETION, "Retain")
            .with(objects::RECONCILE, "observe");
        eventually("the webhook is called", || {
            let run = self.admin.dry_run(&typo);
            run.err.contains("[invalid-value]") && !run.err.contains("[unavailable]")
        });
        self.leader();
    }

    /// A new namespace whose name starts with `tenant`, as the user who may adopt.
    pub fn namespace(&self, tenant: &str, annotations: &[(&str, &str)]) -> Api {
        let name = unique(tenant);
        self.admin.create(&objects::namespace(&name, annotations)).ok();
        self.admin.within(&name).by(ADOPTER)
    }

    /// `null` if there is none.
    pub fn ownership(&self, target_type: &str, id: &str) -> Value {
        self.admin.get("CoderOwnership", &format!("prod.{target_type}.{id}"))
    }

    /// Waits until a record's condition has this status, and gives the record.
    #[track_caller]
    pub fn await_condition(&self, (target_type, id): (&str, &str), name: &str, status: &str) -> Value {
        eventually(&format!("{name} is {status}"), || {
            condition(&self.ownership(target_type, id), name) == status
        });
        self.ownership(target_type, id)
    }

    /// How many requests the API server has had from the webhook, which are those under the chart's FlowSchema.
    pub fn api_calls(&self) -> f64 {
        let metrics = self.admin.call(reqwest::Method::GET, "/metrics", None).out;
        let ours = format!("apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{NAME}\"");
        let line = metrics.lines().find(|line| line.starts_with(&ours)).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub fn start_template_controller(&self) -> Process {
        let mut command = Command::new(built("examples/template-controller"));
        command.env("KUBECONFIG", self.plane.kubeconfig_of(CONTROLLER));
        command
            .env("CODER_URL", &self.coder.url)
            .env("CODER_SESSION_TOKEN", OPERATOR_TOKEN)
            .env("NO_PROXY", "*");
        Process::spawn(&mut command, self.plane.folder.join(&(unique("controller") + ".log")))
    }

    /// The command line, as the administrator and with a token for the Coder double.
    pub fn cli_command(&self) -> Command {
        let mut command = Command::new(built(NAME));
        command.current_dir(project("")).env("KUBECONFIG", &self.admin.kubeconfig);
        command.env("CODER_URL", &self.coder.url).env("CODER_SESSION_TOKEN", OPERATOR_TOKEN);
        command
    }

    pub fn cli(&self, words: &str) -> Run {
        Run::of(self.cli_command().args(words.split(' ')), b"")
    }
}

/// The status of a condition, or nothing.
pub fn condition<'a>(record: &'a Value, name: &str) -> &'a str {
    let mut conditions = record["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == name).map_or("", |it| it.text("status"))
}
