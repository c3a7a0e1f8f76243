//! `make demo`: real kubectl against a real API server, with the webhook, the example controller and a Coder
//! double. With `--keep` it stays up afterwards.

#[path = "../../tests/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::Duration;

use serde_json::json;
use support::manager::{Manager, Running};
use support::objects::{Manifest, recorded_id};
use support::operator::Generation;
use support::run::Run;
use support::stand_ins::{add_control_plane, crd};
use support::world::World;
use support::{built, eventually, project, tool};

/// The IDs in examples/manifests.
const TEMPLATES: [(&str, &str, &str); 3] = [
    ("docker", "acme", "0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001"),
    ("billing", "globex", "0b7e3f52-6c1d-4a89-9f35-2d8c41e7a002"),
    ("java", "acme", "0b7e3f52-6c1d-4a89-9f35-2d8c41e7a003"),
];

struct Demo {
    world: World,
    /// Shell lines that point kubectl and coder-lifecycle at it.
    exports: String,
}

fn main() {
    println!("Starting etcd, kube-apiserver, the Coder double and the webhook...");
    let demo = Demo::start();
    let _controller = demo.world.start_template_controller();
    demo.refusals_and_defaults();
    demo.a_retained_template_outlives_its_object();
    demo.a_destructive_write_is_warned_of();
    let _operator = demo.start_operator();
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
        let world = World::start(json!({}), 1);
        for (name, organization, id) in TEMPLATES {
            world.coder.add_with("template", name, organization, |item| item.id = id.to_owned());
        }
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
        Self { world, exports }
    }

    fn shell(&self, line: &str) -> Run {
        println!("$ {line}");
        let run = Run::of(
            Command::new("sh").current_dir(project("examples")).arg("-c").arg(self.exports.clone() + line),
            b"",
        );
        print!("{}{}", run.err, run.out);
        run
    }

    /// Applies a manifest under its own first comment.
    fn apply(&self, file: &str) -> Run {
        let text = std::fs::read_to_string(project("examples/manifests").join(file)).unwrap();
        println!("\n{}", text.lines().next().unwrap());
        self.shell(&format!("kubectl apply -f manifests/{file}"))
    }

    fn refusals_and_defaults(&self) {
        self.apply("0-namespaces.yaml").ok();
        self.apply("1-typo.yaml").refused("invalid-value");
        self.apply("2-conflict.yaml").refused("conflict");
        self.apply("3-namespace-default.yaml").ok();
        self.shell("kubectl -n team-a get coderprovisioner ci").ok().says("deletion-policy=namespace");
        self.apply("4-adoption.yaml").ok();
        self.apply("5-other-tenant.yaml").refused("not-found");
        self.apply("6-wrong-identity.yaml").refused("identity");
    }

    fn a_destructive_write_is_warned_of(&self) {
        println!("\n# A delete that reaches Coder says so, on a dry run too.");
        self.shell("kubectl -n team-a annotate workspace dev --overwrite coder.com/deletion-policy=delete")
            .ok();
        self.shell("kubectl -n team-a delete workspace dev --dry-run=server")
            .ok()
            .says("Warning: this deletes workspace \"dev\"");
    }

    /// A double of coder-k8s's provisioner controller, which ignores `retain` as the real one does.
    fn start_operator(&self) -> Running {
        let team = self.world.admin.within("team-a");
        team.create(&crd("CoderControlPlane")).ok();
        team.kubectl("wait --for=condition=Established crd/codercontrolplanes.coder.com").ok();
        add_control_plane(&team, &self.world.coder);
        Manager::new(Generation::February, &[&team]).start(Duration::from_secs(1))
    }

    fn a_retained_key_keeps_working(&self) {
        let team = self.world.admin.within("team-a");
        let (key, secret) =
            (|| team.get("CoderProvisioner", "ci"), || team.get("Secret", "ci-provisioner-key"));
        eventually("its Secret is kept", || secret().to_string().contains("CoderOwnership"));
        let (id, value) = (recorded_id(&key()).to_owned(), secret()["data"].take());
        let show = "kubectl -n team-a get coderprovisioners -o custom-columns=NAME:.metadata.name,KEY:.status.provisionerKeyID";
        println!(
            "\n# A double of coder-k8s has made the retained key \"ci\". A new tag would replace it, so that needs consent."
        );
        self.shell(show).ok().says(&id);
        self.shell(r#"kubectl -n team-a patch coderprovisioner ci --type=merge -p '{"spec":{"tags":{"size":"large"}}}'"#)
            .refused("would-delete");

        println!(
            "\n# That controller ignores `retain`, but deleting the object leaves the key and its Secret."
        );
        self.shell("kubectl -n team-a delete coderprovisioner ci").ok();
        self.shell("kubectl -n team-a get secrets").ok().says("ci-provisioner-key");
        println!("\n# Undo the delete, and the object has the same key again.");
        self.shell("kubectl apply -f manifests/3-namespace-default.yaml -l app=ci").ok().says("this resumes");
        eventually("its controller has it back", || key()["metadata"]["finalizers"].is_array());
        self.shell(show).ok().says(&id);

        println!("\n# It keeps that key under another name too.");
        self.shell("coder-lifecycle move coderprovisioner/ci -n team-a --to-name builds").ok();
        self.shell(show).ok().says("builds").says(&id);
        assert!(self.world.coder.has(&id) && secret()["data"] == value);
    }

    fn a_retained_template_outlives_its_object(&self) {
        let (world, team) = (&self.world, self.world.admin.within("team-a"));
        let id = || team.get("Template", "python").text("status/id").to_owned();
        eventually("the controller has created the template", || !id().is_empty());
        let id = id();
        println!(
            "\n# The example controller has created the template \"python\" in Coder. Delete its object."
        );
        self.shell("coder-lifecycle explain template/python -n team-a").ok().says("keeps");
        self.shell("kubectl -n team-a delete template python").ok();
        world.await_condition(("template", &id), "Bound", "False");
        assert!(world.coder.has(&id));
        println!("\n# The template is still in Coder, and its ownership is released.");
        self.shell("kubectl get coderownerships").ok();
        self.apply("7-successor.yaml").refused("exists");
        self.shell(
            "coder-lifecycle adopt --config config.yaml manifests/7-successor.yaml | kubectl apply -f -",
        )
        .ok();
        world.await_condition(("template", &id), "Bound", "True");
        self.shell("kubectl get coderownerships").ok().says("python-v2");
    }
}
