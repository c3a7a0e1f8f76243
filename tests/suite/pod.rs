//! The chart's pod, as closely as it can be run without a container engine: the rendered Deployment's arguments and
//! mounts, the Dockerfile's user and entry point, a read-only root that holds what the base image holds, and in-cluster
//! credentials.

use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::prelude::*;
use crate::support::coder::WEBHOOK_TOKEN;
use crate::support::replica::Replica;
use crate::support::{built, tool};

/// The shared libraries of `distroless/cc` that the program may need.
const LIBRARIES: [&str; 4] = ["libc.so", "libm.so", "libgcc_s.so", "ld-linux"];
const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

fn dockerfile(instruction: &str) -> &'static str {
    include_str!("../../Dockerfile").lines().find_map(|line| line.strip_prefix(instruction)).unwrap().trim()
}

/// A sandbox with the image's files and user, in which the command will be process 1.
fn image() -> Command {
    let (mut command, program) = (Command::new(tool("bwrap")), built(NAME));
    let (user, group) = dockerfile("USER").split_once(':').unwrap();
    command.args([
        "--unshare-user",
        "--unshare-pid",
        "--as-pid-1",
        "--die-with-parent",
        "--clearenv",
        "--cap-drop",
        "ALL",
    ]);
    command.args(["--uid", user, "--gid", group, "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]);
    let linked = Run::of(Command::new("ldd").arg(&program), b"").ok().out.clone();
    let libraries = linked
        .split_whitespace()
        .filter(|it| it.starts_with('/') && LIBRARIES.iter().any(|name| it.contains(name)));
    libraries.chain([CERTIFICATES]).for_each(|path| _ = command.args(["--ro-bind", path, path]));
    command.arg("--ro-bind").arg(program).arg(entry_point());
    command
}

fn entry_point() -> &'static str {
    serde_json::from_str::<[&str; 1]>(dockerfile("ENTRYPOINT")).unwrap()[0]
}

#[test]
#[ignore = "needs user namespaces; `make test-pod` runs it"]
fn the_pod_serves_a_denial_and_stops_on_sigterm() {
    let interfaces = std::fs::read_to_string("/proc/net/if_inet6").unwrap_or_default()
        + &std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(
        interfaces.lines().all(|it| it.contains("Iface") || it.contains("lo")),
        "the pod listens on every address, so run `make test-pod`"
    );
    let world = &World::prepare(json!({ "tokens": { "prod": { "secretName": "coder-prod" } } }));
    let mut values = world.values.lock();
    values["config"]["deployments"]["prod"].as_object_mut().unwrap().remove("tokenFile");
    // A deployment that is reached over HTTPS makes the program load the image's CA certificates.
    values["config"]["deployments"]["secure"] = json!({ "url": "https://127.0.0.1:1" });
    drop(values);
    world.install();
    world
        .admin
        .kubectl(&format!("create secret generic coder-prod --from-literal=token={WEBHOOK_TOKEN}"))
        .ok();

    let folder = &world.plane.folder;
    world.mount_volumes();
    folder.write("config/config.yaml", world.admin.get("ConfigMap", NAME).text("data/config.yaml"));
    folder.write("account/token", world.admin.kubectl(&format!("create token {NAME}")).ok().out.trim());
    folder.write("account/namespace", NAME);
    folder.write("account/ca.crt", std::fs::read(folder.join("ca.crt")).unwrap());

    let container = world.admin.get("Deployment", NAME)["spec"]["template"]["spec"]["containers"][0].take();
    let (mut pod, server) = (image(), world.plane.address());
    let mounts = container["volumeMounts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it.text("name"), it.text("mountPath")));
    for (volume, path) in mounts.chain([("account", ACCOUNT)]) {
        pod.arg("--ro-bind").args([&folder.join(volume), Path::new(path)]);
    }
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    pod.args(["--remount-ro", "/", "--setenv", "KUBERNETES_SERVICE_HOST", &server.ip().to_string()]);
    pod.args(["--setenv", "KUBERNETES_SERVICE_PORT", &server.port().to_string(), entry_point()]);
    pod.args(container["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));

    let port = |position: usize| {
        (
            [127, 0, 0, 1],
            u16::try_from(container["ports"][position]["containerPort"].as_u64().unwrap()).unwrap(),
        )
            .into()
    };
    let replica = Replica { address: port(0), admin: port(1), ..Replica::spawn(&mut pod, folder) };
    for probe in ["livenessProbe", "readinessProbe"] {
        eventually(probe, || replica.admin_page(container[probe].text("httpGet/path")).0 == 200);
    }
    world.service.add(replica.address);
    world.replicas.lock().push(replica);
    world.wait_until_enforced();
    world.namespace("team-a", &[]).apply(template(&existing_template(world).0)).refused("exists");

    let mut sandbox = world.take_replica(0).process;
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", sandbox.id())).unwrap();
    kill_process(Pid::from_raw(children.trim().parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    assert!(sandbox.wait().success() && sandbox.log().contains("shutting down"), "{}", sandbox.log());
}
