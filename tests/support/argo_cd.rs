//! Real Argo CD as processes: its application controller, its repository server and Redis. `make test-gitops` runs it.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use super::api::Api;
use super::objects::{Manifest, namespace};
use super::plane::Plane;
use super::process::{Folder, Process, free_port};
use super::run::Run;
use super::{eventually, project, tool};

const CASCADE: &str = "resources-finalizer.argocd.argoproj.io";
const REFRESH: &str = "argocd.argoproj.io/refresh";

pub struct ArgoCd {
    /// The administrator, in Argo CD's namespace.
    pub admin: Api,
    _processes: [Process; 3],
}

impl ArgoCd {
    /// It has the health checks that the guide gives, and a ServiceAccount with every right, as in its own manifests.
    pub fn start(plane: &Plane) -> Self {
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().count() <= 1, "Argo CD listens on every address, so run `make test-gitops`");
        let admin = plane.admin.within("argocd");
        admin.create(&namespace("argocd", &[])).ok();
        for kind in ["Application", "AppProject", "ApplicationSet"] {
            admin.create(&crd(kind)).ok();
        }
        admin.kubectl("wait --for=condition=Established crd --all").ok();
        admin.apply(include_str!("argo-cd.yaml")).ok();
        let health = project("examples/argocd-health.yaml");
        admin.kubectl(&format!("patch configmap argocd-cm --patch-file {}", health.display())).ok();
        let token = admin.kubectl("create token controller --duration=24h").ok().out.trim().to_owned();
        let kubeconfig = plane.kubeconfig(json!({ "token": token }));
        let mut set_namespace = admin.kubectl_command();
        set_namespace.env("KUBECONFIG", &kubeconfig).args([
            "config",
            "set-context",
            "test",
            "--namespace=argocd",
        ]);
        Run::of(&mut set_namespace, b"").ok();

        let folder = &plane.folder;
        let start = |name: &str, flags: &str| {
            let mut command = Command::new(tool("argocd"));
            command.env("ARGOCD_BINARY_NAME", name).env("KUBECONFIG", &kubeconfig);
            command.env("ARGOCD_FAKE_IN_CLUSTER", "true").env("ARGOCD_GPG_ENABLED", "false");
            // By default, every repository server on a machine binds one socket in /tmp.
            command.env("ARGOCD_ASK_PASS_SOCK", folder.join("ask-pass.sock"));
            let tools = tool("helm").parent().unwrap().display().to_string();
            command.env("PATH", format!("{tools}:{}", std::env::var("PATH").unwrap()));
            for variable in [
                "HOME",
                "TMPDIR",
                "ARGOCD_TLS_DATA_PATH",
                "ARGOCD_SSH_DATA_PATH",
                "ARGOCD_PLUGINSOCKFILEPATH",
            ] {
                let own = folder.join(&format!("{name}/{variable}"));
                std::fs::create_dir_all(&own).unwrap();
                command.env(variable, own);
            }
            command.args(flags.split_whitespace()).arg(format!("--metrics-port={}", free_port()));
            Process::spawn(&mut command, folder.join(&format!("{name}.log")))
        };
        let (cache, repositories) = (free_port(), free_port());
        let mut redis = Command::new(tool("redis-server"));
        redis.args(["--bind", "127.0.0.1", "--save", "", "--port", &cache.to_string()]);
        let redis = Process::spawn(&mut redis, folder.join("redis.log"));
        let mut server = start(
            "argocd-repo-server",
            &format!(
                "--address=127.0.0.1 --port={repositories} --metrics-address=127.0.0.1 --disable-tls \
                 --redis=127.0.0.1:{cache} --revision-cache-expiration=1s"
            ),
        );
        eventually("the repository server listens", || {
            server.assert_running();
            TcpStream::connect(("127.0.0.1", repositories)).is_ok()
        });
        let controller = start(
            "argocd-application-controller",
            &format!(
                "--repo-server=127.0.0.1:{repositories} --repo-server-plaintext --redis=127.0.0.1:{cache} \
                 --persist-resource-health"
            ),
        );
        Self { admin, _processes: [controller, server, redis] }
    }

    pub fn status(&self, application: &str) -> Value {
        self.admin.get("Application", application)["status"].take()
    }

    /// Starts a sync with pruning, as the Sync button does.
    pub fn start_sync(&self, application: &str, repository: &Repository) {
        let sync = json!({ "revision": repository.git("rev-parse HEAD"), "prune": true });
        let patch = json!({ "operation": { "sync": sync }, "status": { "operationState": null } });
        self.admin.patch("Application", application, patch).ok();
    }

    /// Waits for the end of the sync. Its `err` is the message that the user sees.
    pub fn await_sync(&self, application: &str) -> Run {
        eventually("the sync has ended", || {
            let stored = self.admin.get("Application", application);
            // Argo CD can miss an operation that is requested while it writes the status, until its next refresh.
            if stored["status"]["operationState"].is_null() {
                self.admin.annotate("Application", application, REFRESH, "normal").ok();
            }
            stored["operation"].is_null()
        });
        let state = self.status(application)["operationState"].take();
        Run {
            status: (state["phase"] != "Succeeded").into(),
            out: String::new(),
            err: state.text("message").into(),
        }
    }

    pub fn sync(&self, application: &str, repository: &Repository) -> Run {
        self.start_sync(application, repository);
        self.await_sync(application)
    }

    /// Has Argo CD compare afresh, until it finds no drift and this health.
    #[track_caller]
    pub fn await_health(&self, application: &str, health: &str) -> Value {
        eventually(&format!("{application} is Synced and {health}"), || {
            self.admin.annotate("Application", application, REFRESH, "normal").ok();
            eventually("it is refreshed", || {
                self.admin.get("Application", application).annotation(REFRESH) == "-"
            });
            let status = self.status(application);
            (status.text("sync/status"), status.text("health/status")) == ("Synced", health)
        });
        self.status(application)
    }

    /// Deletes an Application with all that it has deployed.
    pub fn cascade(&self, application: &str) {
        self.admin.delete("Application", application).ok();
        eventually("the Application has gone", || self.admin.get("Application", application).is_null());
    }
}

fn crd(kind: &str) -> Value {
    let mut crd = super::stand_ins::crd(kind);
    let name = crd.text("metadata/name").replace("example.com", "argoproj.io");
    crd["spec"]["versions"][0]["name"] = "v1alpha1".into();
    crd["spec"]["versions"][0]["subresources"].take();
    crd.set("metadata/name", name).set("spec/group", "argoproj.io")
}

pub struct Repository(pub Folder);

impl Repository {
    pub fn new() -> Self {
        let repository = Self(Folder::new());
        repository.git("init --quiet");
        repository
    }

    /// `words` are split at spaces.
    pub fn git(&self, words: &str) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.0.path()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]);
        Run::of(git.args(words.split(' ')), b"").ok().out.trim().to_owned()
    }

    /// Commits these as all the manifests of a folder.
    pub fn commit(&self, folder: &str, manifests: &[&Value]) {
        let documents = manifests.iter().map(|it| format!("---\n{it}\n"));
        self.0.write(&format!("{folder}/manifests.yaml"), documents.collect::<String>());
        self.git("add --all");
        self.git("commit --quiet --allow-empty --message=change");
    }

    /// An Application of one folder, whose deletion cascades.
    pub fn application(&self, name: &str, folder: &str, namespace: &str) -> Value {
        json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
            "metadata": { "name": name, "namespace": "argocd", "finalizers": [CASCADE] },
            "spec": {
                "project": "default",
                "source": { "repoURL": format!("file://{}", self.0.path().display()), "path": folder },
                "destination": { "server": "https://kubernetes.default.svc", "namespace": namespace },
            },
        })
    }
}
