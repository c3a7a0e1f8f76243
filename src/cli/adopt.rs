//! `adopt`: finds each manifest's target in Coder by name, and adds the `adopt` line. It only reads from Coder,
//! and the webhook still checks every adoption when the manifests are applied.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::time::Instant;

use super::{Out, Outcome, notice};
use crate::coder::{Coder, Session};
use crate::config::Config;
use crate::manifest::{self, File, Manifest};
use crate::model::{Answer, Code, Finding, Key, Object, Place, TargetId, count};
use crate::policy::{self, Advice, CoderFacts, Effect};

const DEPLOYMENT: &str = "CODER_URL";

#[derive(clap::Args)]
#[command(
    after_help = "CODER_URL and CODER_SESSION_TOKEN say which Coder to ask, as for Coder's own command line."
)]
pub struct Args {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The webhook's configuration, for kinds that are not built in
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Edit the files in place instead of printing them
    #[arg(short, long)]
    write: bool,
}

#[derive(Default)]
struct Tally {
    added: usize,
    present: usize,
    findings: usize,
}

impl Tally {
    fn report(&mut self, file: &File, manifest: &Manifest, finding: &Finding) {
        self.findings += 1;
        notice(&format!("{}: {finding}", file.locate(Some(&manifest.span(&Place::Object)))));
    }
}

pub async fn run(args: &Args, out: &mut Out) -> anyhow::Result<Outcome> {
    let variable =
        |name| std::env::var(name).ok().filter(|it| !it.is_empty()).with_context(|| format!("set {name}"));
    let url = crate::model::base_url(&variable("CODER_URL")?)
        .map_err(|problem| anyhow::anyhow!("CODER_URL: {problem}"))?;
    let announce = |wait: Duration| notice(&format!("Coder is rate-limiting; waiting {} s", wait.as_secs()));
    let coder = Coder::interactive(DEPLOYMENT, &url, variable("CODER_SESSION_TOKEN")?.into(), announce)?;
    let config = Config::load(args.config.as_deref())?;
    anyhow::ensure!(
        !args.write || !args.paths.iter().any(|it| it == "-"),
        "--write needs files, not standard input"
    );
    let files = manifest::read_all(&args.paths);
    for file in &files {
        if let Some(problem) = &file.problem {
            anyhow::bail!("{}: {}; nothing was changed", file.locate(problem.span.as_ref()), problem.message);
        }
    }

    // Every look-up comes before any output, so that a Coder that fails halfway leaves nothing half done.
    let session = coder.session(Instant::now(), Instant::now() + Duration::from_secs(24 * 3600));
    let (mut tally, mut edited) = (Tally::default(), Vec::new());
    for file in &files {
        edited.push(edit(&config, &session, file, &mut tally).await.context("nothing was changed")?);
    }
    for (file, text) in files.iter().zip(&edited) {
        match &file.path {
            Some(_) if args.write && *text == file.text.content => {}
            Some(path) if args.write => {
                replace(path, &file.text.encode(text))
                    .with_context(|| format!("cannot write {}", file.name()))?;
            }
            _ if files.len() == 1 => out.write_all(text.as_bytes())?,
            _ => write!(out, "---\n{text}{}", if text.ends_with('\n') { "" } else { "\n" })?,
        }
    }
    let Tally { added, present, findings } = tally;
    notice(&format!(
        "added {}; {present} had it already; {}",
        count(added, "adopt line"),
        count(findings, "finding")
    ));
    Ok(Outcome::from_findings(findings > 0))
}

async fn edit(config: &Config, coder: &Session<'_>, file: &File, tally: &mut Tally) -> Answer<String> {
    let mut additions = Vec::new();
    for manifest in &file.manifests {
        let Some(kind) = config.kind_by_name(&manifest.group, &manifest.kind) else { continue };
        let found = match manifest.object(kind, "default") {
            Ok(object) if object.declared().is_none() => continue,
            Ok(object) => find(coder, &object).await?.map(|id| (object, id)),
            Err(problems) => Err(problems[0].code.because(&problems[0].message)),
        };
        match found {
            Ok((object, id)) => {
                let replaces = object.manages() && Effect::of_adoption(None, &object).destroys();
                if let Some(finding) =
                    policy::unaccepted_replacement(&object, None, Advice::unlocked(&object))
                        .filter(|_| replaces)
                {
                    tally.report(file, manifest, &finding);
                } else if object.annotations.says_delete() {
                    let harm = if replaces { "adopting replaces" } else { "deleting it deletes" };
                    notice(&format!("{}: {object} says \"delete\", so {harm} {id}", file.name()));
                }
                match object.annotations.adopt() {
                    Some(_) => tally.present += 1,
                    None => additions.push((manifest, id.to_string())),
                }
            }
            Err(finding) => tally.report(file, manifest, &finding),
        }
    }
    let (text, left) = manifest::with_annotations(&file.text.content, Key::Adopt, &additions);
    tally.added += additions.len() - left.len();
    for (manifest, id) in left.into_iter().map(|position| &additions[position]) {
        let text = format!(
            "its metadata is shared through an anchor or laid out unusually; add {}: {id} by hand",
            Key::Adopt
        );
        tally.report(file, manifest, &Code::InvalidManifest.because(text));
    }
    Ok(text)
}

async fn find(coder: &Session<'_>, object: &Object) -> Answer<Result<TargetId, Finding>> {
    let Some(declared) = object.declared() else {
        return Ok(Err(Code::NotFound.because("it declares no target")));
    };
    let Some(target) = coder.target_by_name(DEPLOYMENT, &declared).await?.filter(|target| !target.deleting)
    else {
        return Ok(Err(
            Code::NotFound.because(format!("Coder has no {declared}, so applying {object} creates one"))
        ));
    };
    if object.annotations.has(Key::Adopt) && object.annotations.adopt() != Some(target.id) {
        return Ok(Err(Code::Identity
            .at(Key::Adopt, format!("{declared} has the ID {}; correct or remove the line", target.id))));
    }
    Ok(policy::check_identity(&declared, &target).map(|()| target.id))
}

/// Atomically, keeping the file's permissions and any symlink to it.
fn replace(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content)?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
