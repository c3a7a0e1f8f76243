//! etcd, kube-apiserver and kube-controller-manager as processes on loopback.

use std::path::PathBuf;
use std::process::Command;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::{ADMIN_TOKEN, Api};
use super::process::{Folder, Process, free_port};
use super::run::Run;
use super::{eventually, pki, tool, unique};

/// Fields are dropped in order, so the folder goes last.
pub struct Plane {
    pub admin: Api,
    manager: Option<Process>,
    server: Mutex<Option<Process>>,
    etcd: Process,
    ports: (u16, u16),
    pub folder: Folder,
}

impl Plane {
    pub fn start() -> Self {
        let (folder, authority) = (Folder::new(), pki::Authority::new());
        let (certificate, key) = authority.leaf();
        folder.write("ca.crt", authority.pem());
        folder.write("server.crt", certificate);
        folder.write("server.key", key);
        folder.write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        let audit = json!({ "level": "Metadata", "verbs": ["create", "update", "patch", "delete"] });
        let policy = json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [audit] });
        folder.write("audit.json", policy.to_string());

        let ports = (free_port(), free_port());
        let (clients, peers) =
            (format!("http://127.0.0.1:{}", ports.0), format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = Command::new(tool("etcd"));
        etcd.current_dir(folder.path()).args(["--data-dir=etcd", "--unsafe-no-fsync"]);
        etcd.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        let etcd = Process::spawn(&mut etcd, folder.join("etcd.log"));

        let admin = Api {
            http: pki::client(&authority.pem()).build().unwrap(),
            server: format!("https://127.0.0.1:{}", ports.1),
            kubeconfig: PathBuf::new(),
            user: None,
            namespace: "default".into(),
        };
        let mut plane = Self { admin, manager: None, server: Mutex::default(), etcd, ports, folder };
        plane.admin.kubeconfig = plane.kubeconfig(json!({ "token": ADMIN_TOKEN }));
        plane.restart_server();
        plane
    }

    pub fn address(&self) -> std::net::SocketAddr {
        ([127, 0, 0, 1], self.ports.1).into()
    }

    /// Kills the API server, if it runs, and starts another on the same data.
    pub fn restart_server(&self) {
        let mut running = self.server.lock();
        *running = None;
        let mut command = Command::new(tool("kube-apiserver"));
        command.current_dir(self.folder.path()).args([
            &format!("--etcd-servers=http://127.0.0.1:{}", self.ports.0),
            &format!("--secure-port={}", self.ports.1),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.77.0.0/24",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=server.crt",
            "--service-account-signing-key-file=server.key",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=2000",
        ]);
        let server = running.insert(Process::spawn(&mut command, self.folder.join("kube-apiserver.log")));
        eventually("the API server is ready", || {
            server.assert_running();
            self.admin.call(Method::GET, "/readyz", None).is_ok()
        });
    }

    /// For garbage collection, namespace deletion and the aggregation of the `view` role.
    pub fn start_manager(&mut self) {
        let mut command = Command::new(tool("kube-controller-manager"));
        command
            .arg("--kubeconfig")
            .arg(&self.admin.kubeconfig)
            .args(["--secure-port=0", "--leader-elect=false"]);
        command.arg("--controllers=garbagecollector,namespace,clusterrole-aggregation");
        self.manager = Some(Process::spawn(&mut command, self.folder.join("kube-controller-manager.log")));
    }

    pub fn kubeconfig(&self, user: Value) -> PathBuf {
        let cluster =
            json!({ "server": self.admin.server, "certificate-authority": self.folder.join("ca.crt") });
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": user }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        });
        let path = self.folder.write(&unique("kubeconfig"), config.to_string());
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        path
    }

    pub fn kubeconfig_of(&self, user: &str) -> PathBuf {
        self.kubeconfig(json!({ "token": ADMIN_TOKEN, "as": user }))
    }

    /// `program` is `helm` or `helm3`.
    pub fn helm(&self, program: &str, arguments: &[&str]) -> Run {
        self.helm_in("coder-lifecycle", program, arguments)
    }

    pub fn helm_in(&self, namespace: &str, program: &str, arguments: &[&str]) -> Run {
        let mut command = Command::new(tool(program));
        command.env("KUBECONFIG", &self.admin.kubeconfig).env("HOME", self.folder.path());
        Run::of(command.args(arguments).args(["--namespace", namespace]), b"")
    }

    /// Every write that the API server has answered, in order.
    pub fn audit_log(&self) -> Vec<Value> {
        let log = std::fs::read_to_string(self.folder.join("audit.log")).unwrap();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
