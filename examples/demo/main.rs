//! `make demo`: real kubectl against a real API server, with the chart's default values, and doubles of Coder and of
//! coder-k8s. With `--keep` it stays up afterwards.

#[path = "../../tests/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::Duration;

use serde_json::json;
use support::api::Api;
use support::manager::Manager;
use support::objects::{namespace, recorded_id};
use support::operator::Generation;
use support::run::Run;
use support::stand_ins::{add_control_plane, crd};
use support::world::World;
use support::{built, eventually, project, tool};

/// The ID in manifests/wrong-identity.yaml.
const BY_HAND: &str = "0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001";
const SHOW_KEYS: &str = "kubectl -n team-a get coderprovisioners -o custom-columns=NAME:.metadata.name,KEY:.status.provisionerKeyID";

struct Demo {
    world: World,
    team: Api,
    /// Shell lines that point kubectl and coder-lifecycle at it.
    exports: String,
}

fn main() {
    println!(
        "Starting etcd, kube-apiserver, the doubles of Coder and coder-k8s, and the webhook with no values..."
    );
    let demo = Demo::start();
    // It ignores `retain`, as the real controller does.
    let _operator = Manager::new(Generation::February, &[&demo.team]).start(Duration::from_secs(1));
    demo.mistakes_are_refused();
    demo.a_new_object_gets_its_namespaces_default();
    demo.takeovers_are_refused();
    demo.a_retained_key_keeps_working();
    if std::env::args().any(|argument| argument == "--keep") {
        println!(
            "\nIt is still up. In another terminal:\n\n{}\nPress Enter or Ctrl-C to stop.",
            demo.exports
        );
        if std::io::stdin().read_line(&mut String::new()).is_ok_and(|read| read == 0) {
            // With no terminal there is no Enter to wait for.
            loop {
                std::thread::park();
            }
        }
    } else {
        println!("\nDone. `make demo KEEP=1` leaves it up to play with.");
    }
}

impl Demo {
    fn start() -> Self {
        let world = World::prepare(json!({ "config": null }));
        for kind in ["CoderControlPlane", "CoderWorkspaceProxy"] {
            world.admin.create(&crd(kind)).ok();
        }
        world.admin.kubectl("wait --for=condition=Established crd --all").ok();
        world.admin.create(&namespace("team-a", &[])).ok();
        let team = world.admin.within("team-a");
        add_control_plane(&team, &world.coder);
        world.coder.add_with("provisioner-key", "by-hand", "acme", |item| item.id = BY_HAND.to_owned());
        world.install();
        world.add_replicas(1);
        world.wait_until_enforced();

        let folder_of = |program: std::path::PathBuf| program.parent().unwrap().display().to_string();
        let exports = format!(
            "export KUBECONFIG='{kubeconfig}' KUBECACHEDIR='{kubeconfig}.cache'\nexport PATH='{}':'{}':\"$PATH\"\n\
             export CODER_URL={} CODER_SESSION_TOKEN={}\n",
            folder_of(tool("kubectl")),
            folder_of(built("coder-lifecycle")),
            world.coder.url,
            support::coder::OPERATOR_TOKEN,
            kubeconfig = world.admin.kubeconfig.display(),
        );
        Self { world, team, exports }
    }

    fn shell(&self, line: &str) -> Run {
        println!("$ {line}");
        let mut shell = Command::new("sh");
        shell.current_dir(project("examples/demo")).arg("-c").arg(self.exports.clone() + line);
        let run = Run::of(&mut shell, b"");
        print!("{}{}", run.err, run.out);
        run
    }

    /// Applies a manifest under its own first comment.
    fn apply(&self, file: &str) -> Run {
        let text = std::fs::read_to_string(project("examples/demo/manifests").join(file)).unwrap();
        println!("\n{}", text.lines().next().unwrap());
        self.shell(&format!("kubectl apply -f manifests/{file}"))
    }

    fn mistakes_are_refused(&self) {
        self.apply("typo.yaml").refused("invalid-value");
        self.apply("conflict.yaml").exits(1).says("[conflict]");
    }

    fn a_new_object_gets_its_namespaces_default(&self) {
        println!("\n# One annotation protects the namespace.");
        self.shell("kubectl annotate namespace team-a coder.com/deletion-policy=retain").ok();
        self.apply("ci.yaml").ok();
        self.shell("kubectl -n team-a get coderprovisioner ci").ok().says("deletion-policy=namespace");
    }

    fn takeovers_are_refused(&self) {
        self.apply("taken-name.yaml").refused("exists");
        self.apply("wrong-identity.yaml").refused("identity");
        self.apply("other-tenant.yaml").refused("tenant");
        assert!(self.world.coder.has(BY_HAND));
    }

    fn a_retained_key_keeps_working(&self) {
        let key = || self.team.get("CoderProvisioner", "ci");
        let secret = || self.team.get("Secret", "ci-provisioner-key");
        eventually("its Secret is kept", || secret().to_string().contains("CoderOwnership"));
        let (id, value) = (recorded_id(&key()).to_owned(), secret()["data"].take());
        println!(
            "\n# The controller has made the key \"ci\". A new tag would replace it, so that needs consent."
        );
        self.shell(SHOW_KEYS).ok().says(&id);
        self.shell(r#"kubectl -n team-a patch coderprovisioner ci --type=merge -p '{"spec":{"tags":{"size":"large"}}}'"#)
            .refused("would-delete");

        println!(
            "\n# The controller ignores `retain`, but deleting the object leaves the key and its Secret."
        );
        self.shell("kubectl -n team-a delete coderprovisioner ci").ok();
        self.shell("kubectl -n team-a get secrets").ok().says("ci-provisioner-key");
        println!("\n# Undo the delete, and the object has the same key again.");
        self.shell("kubectl apply -f manifests/ci.yaml").ok().says("this resumes");
        eventually("its controller has it back", || key()["metadata"]["finalizers"].is_array());
        self.shell(SHOW_KEYS).ok().says(&id);

        println!("\n# It keeps that key under another name too.");
        self.shell("coder-lifecycle move coderprovisioner/ci -n team-a --to-name builds").ok();
        self.shell(SHOW_KEYS).ok().says("builds").says(&id);
        assert!(self.world.coder.has(&id) && secret()["data"] == value);
    }
}
