//! Support for `--standalone`: an in-memory cluster built from manifests, and the example `curl` command that it
//! prints.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use crate::cli::Out;
use crate::cluster::InMemoryCluster;
use crate::config::Config;
use crate::manifest;
use crate::model::Unavailable;
use crate::tls::files::STANDALONE_CA;

pub fn cluster(paths: &[PathBuf], config: &Config) -> anyhow::Result<InMemoryCluster> {
    let no_rbac = Unavailable::Failed("--standalone has no cluster to ask who may adopt".into());
    let mut memory = InMemoryCluster { privileged: Err(no_rbac), ..InMemoryCluster::default() };
    for file in manifest::Repository::read(paths, &[])?.files {
        let refuse = |problem: &manifest::Problem| anyhow::anyhow!(file.describe(problem));
        file.problem.iter().try_for_each(|problem| Err(refuse(problem)))?;
        for manifest in &file.manifests {
            if manifest.is_namespace() {
                let namespace = manifest.namespace().map_err(|problems| refuse(&problems[0]))?;
                memory.namespaces.insert(manifest.name().to_owned(), namespace);
            } else if let Some(kind) = config.kind_by_name(&manifest.group, &manifest.kind) {
                memory.owners.extend(manifest.object(kind, "default").map(|it| (it.key(), Arc::new(it))));
            }
        }
    }
    Ok(memory)
}

pub fn print_example(
    out: &mut Out,
    config: &Config,
    address: SocketAddr,
    has_own_ca: bool,
) -> std::io::Result<()> {
    let (group, kind) = config.kinds.first().map_or(("example.com", "Example"), |it| (&it.group, &it.name));
    let metadata = json!({ "name": "example", "annotations": { "coder.com/deletion-policy": "Retain" } });
    let request = json!({
        "uid": "1", "operation": "CREATE", "namespace": "default",
        "kind": { "group": group, "kind": kind }, "object": { "metadata": metadata },
    });
    let review =
        json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request });
    let trust = if has_own_ca { format!("--cacert {STANDALONE_CA}") } else { "--insecure".to_owned() };
    writeln!(out, "Serving without a cluster. From this folder, try:\n")?;
    writeln!(
        out,
        "curl -sS {trust} https://{address}/validate -H 'Content-Type: application/json' -d '{review}'\n"
    )?;
    out.flush()
}
