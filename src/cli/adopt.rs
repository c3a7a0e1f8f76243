//! `adopt`: finds each manifest's target in Coder by name, and adds the `adopt` line. It only reads from Coder,
//! and the webhook still checks every adoption when the manifests are applied.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::sources::Sources;
use super::users_coder::{DEPLOYMENT, UsersCoder};
use super::{Out, Outcome, notice};
use crate::coder::Session;
use crate::config::Config;
use crate::manifest::{self, File, Manifest, Repository};
use crate::model::{
    Answer, Code, Declared, Finding, Key, Labels, Object, Place, Quoted, TargetId, count, first_few,
};
use crate::policy::consent::Consent;
use crate::policy::tenancy::Tenancy;
use crate::policy::{CoderFacts, Effect, adoption, deletion};

#[derive(clap::Args)]
#[command(
    after_help = "CODER_URL and CODER_SESSION_TOKEN say which Coder to ask, as for Coder's own command line."
)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The webhook's configuration or the chart's values, for kinds that are not built in
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also write coder.com/allow-loss with this reason, wherever adopting replaces a key or a proxy's token
    #[arg(long, value_name = "REASON", value_parser = reason)]
    allow_loss: Option<String>,
    /// Edit the files in place instead of printing them
    #[arg(short, long)]
    write: bool,
}

fn reason(text: &str) -> Result<String, &'static str> {
    (!text.trim().is_empty())
        .then(|| text.to_owned())
        .ok_or("write your reason in words, such as \"the cluster was lost\"")
}

#[derive(Default)]
struct Tally {
    added: usize,
    mended: usize,
    present: usize,
    findings: usize,
    has_governed_object: bool,
    /// The kinds in the input that the configuration does not have.
    other_kinds: BTreeSet<String>,
}

impl Tally {
    fn report(&mut self, file: &File, manifest: &Manifest, finding: &Finding) {
        self.findings += 1;
        notice(&format!("{}: {finding}", file.locate(Some(&manifest.span(&Place::Object)))));
    }
}

pub async fn run(args: &Args, out: &mut Out) -> anyhow::Result<Outcome> {
    let coder = UsersCoder::from_environment()?;
    let config = Config::load(args.config.as_deref())?;
    anyhow::ensure!(
        !args.write || !args.sources.paths.iter().any(|it| it == "-"),
        "--write needs files, not standard input"
    );
    let Repository { files, skipped, .. } = args.sources.read()?;
    let is_one_file = matches!(&args.sources.paths[..], [path] if !path.is_dir());
    if let Some(problem) = files.iter().find_map(File::located_problem) {
        anyhow::bail!("{problem}; nothing was changed");
    }

    // Every look-up comes before any output, so that a Coder that fails halfway leaves nothing half done.
    let session = coder.session();
    let (mut tally, mut edited) = (Tally::default(), Vec::new());
    for file in &files {
        edited.push(
            edit(&config, coder.url.as_str(), &session, (file, args.allow_loss.as_deref()), &mut tally)
                .await
                .context("nothing was changed")?,
        );
    }
    let other_kinds = first_few(&Vec::from_iter(tally.other_kinds.iter().cloned()));
    let advice =
        format!("For a kind that is not built in, pass --config. These were left alone: {other_kinds}");
    anyhow::ensure!(
        tally.has_governed_object || tally.other_kinds.is_empty(),
        "no manifest is of a governed kind. {advice}"
    );
    for (file, text) in files.iter().zip(&edited) {
        match &file.path {
            Some(_) if args.write && *text == file.text.content => {}
            Some(path) if args.write => {
                replace(path, &file.text.encode(text))
                    .with_context(|| format!("cannot write {}", file.name()))?;
            }
            _ if is_one_file => out.write_all(text.as_bytes())?,
            _ => print_objects(file, text, out)?,
        }
    }
    skipped.summary().iter().for_each(|it| notice(it));
    if args.config.is_none() && !tally.other_kinds.is_empty() {
        notice(&advice);
    }
    let Tally { added, mended, present, findings, .. } = tally;
    notice(&format!(
        "added {}; mended {mended}; {present} had it already; {}",
        count(added, "adopt line"),
        count(findings, "finding")
    ));
    Ok(Outcome::from_findings(findings > 0))
}

/// Prints only the documents that hold Kubernetes objects, so that the output can be applied. `text` is the file's
/// content after the edit.
fn print_objects(file: &File, text: &str, out: &mut Out) -> std::io::Result<()> {
    let wanted: BTreeSet<usize> =
        file.manifests.iter().filter(|it| it.is_for_a_cluster()).map(|it| it.document).collect();
    let documents = manifest::parse(text).unwrap_or_default().documents;
    for text in wanted.into_iter().filter_map(|position| text.get(documents.get(position)?.range.clone())) {
        write!(out, "---\n{text}{}", if text.ends_with('\n') { "" } else { "\n" })?;
    }
    Ok(())
}

/// The object's deployment, if the configuration shows that it is not the one at `url`.
fn other_deployment(config: &Config, url: &str, object: &Object) -> Option<String> {
    let deployment = Tenancy::of(config, object, &Labels::new())?.deployment;
    let mut at_url = config.deployments.iter().filter(|(_, it)| it.is_at(url)).peekable();
    (at_url.peek().is_some() && at_url.all(|(name, _)| *name != deployment)).then_some(deployment)
}

async fn edit(
    config: &Config,
    url: &str,
    coder: &Session<'_>,
    (file, allow_loss): (&File, Option<&str>),
    tally: &mut Tally,
) -> Answer<String> {
    let (mut changes, mut stale_ids, mut consents) = (Vec::new(), Vec::new(), Vec::new());
    for (position, manifest) in file.manifests.iter().enumerate() {
        let Some(kind) = config.kind_by_name(&manifest.group, &manifest.kind) else {
            tally.other_kinds.extend(manifest.is_for_a_cluster().then(|| Quoted(&manifest.kind).to_string()));
            continue;
        };
        tally.has_governed_object = true;
        let mut object = match manifest.object(kind, "default") {
            Ok(object) => object,
            Err(problems) => {
                tally.report(file, manifest, &problems[0].code.because(&problems[0].message));
                continue;
            }
        };
        let Some(declared) = object.declared() else { continue };
        if let Some(deployment) = other_deployment(config, url, &object) {
            let at = file.locate(Some(&manifest.span(&Place::Object)));
            notice(&format!(
                "{at}: {object} is in the deployment {deployment}, not at CODER_URL, so it is left alone"
            ));
            continue;
        }
        let id = match find(coder, &object, &declared).await? {
            Ok(id) => id,
            Err(finding) => {
                tally.report(file, manifest, &finding);
                continue;
            }
        };
        let written = object.annotations.adopt();
        let needs_consent =
            id.is_some() && object.wanted_secret().is_some() && object.annotations.reason() != allow_loss;
        if let Some(reason) = allow_loss.filter(|_| needs_consent) {
            object.annotations.set(Key::AllowLoss, Some(reason));
            consents.push(position);
        }
        match id {
            Some(id) => warn_of_harm(file, manifest, &object, id, tally),
            None => {
                let when = if written.is_some() {
                    format!(" without its stale {} line", Key::Adopt)
                } else {
                    String::new()
                };
                let text = format!("Coder has no {declared}, so applying {object}{when} creates one");
                tally.report(file, manifest, &Code::NotFound.because(text));
            }
        }
        if id == written {
            tally.present += usize::from(id.is_some());
        } else {
            changes.push((manifest, id.map(|id| id.to_string())));
            stale_ids.push(written);
        }
    }
    let (text, left) = manifest::with_annotations(file, Key::Adopt, &changes);
    for (position, ((manifest, id), stale)) in changes.iter().zip(stale_ids).enumerate() {
        let change =
            id.as_ref().map_or(format!("remove {}", Key::Adopt), |id| format!("write {}: {id}", Key::Adopt));
        if left.binary_search(&position).is_ok() {
            let text =
                format!("its metadata is shared through an anchor or laid out unusually; {change} by hand");
            tally.report(file, manifest, &Code::InvalidManifest.because(text));
        } else if let Some(stale) = stale {
            let outcome = id.as_ref().map_or("is removed, and with it the implied \"retain\"".into(), |id| {
                format!("now says {id}")
            });
            let at = file.locate(Some(&manifest.span(&Place::Value(Key::Adopt))));
            notice(&format!("{at}: the line was stale, since Coder no longer has {stale}; it {outcome}"));
            tally.mended += 1;
        } else {
            tally.added += 1;
        }
    }
    // The first edit has moved the text, so it is read again.
    let edited = file.with_content(text);
    let changes: Vec<_> = consents
        .iter()
        .filter_map(|it| Some((edited.manifests.get(*it)?, allow_loss.map(Into::into))))
        .collect();
    let (text, left) = manifest::with_annotations(&edited, Key::AllowLoss, &changes);
    for (manifest, _) in left.into_iter().map(|it| &changes[it]) {
        tally.report(
            &edited,
            manifest,
            &Code::InvalidManifest.because(format!("write {} by hand", Key::AllowLoss)),
        );
    }
    Ok(text)
}

fn warn_of_harm(file: &File, manifest: &Manifest, object: &Object, id: TargetId, tally: &mut Tally) {
    let replaces = object.manages() && Effect::of_adoption(None, object).destroys();
    if let Some(finding) =
        deletion::check_replacing_adoption(object, Consent::if_new(&object.annotations), false)
            .findings
            .pop()
            .filter(|_| replaces)
    {
        tally.report(file, manifest, &finding);
    } else if object.annotations.says_delete() {
        let harm = if replaces { "adopting replaces" } else { "deleting it deletes" };
        notice(&format!("{}: {object} says \"delete\", so {harm} {id}", file.name()));
    }
}

/// The ID that the object's `adopt` line should have, or `None` if Coder has no target of that name.
async fn find(
    coder: &Session<'_>,
    object: &Object,
    declared: &Declared,
) -> Answer<Result<Option<TargetId>, Finding>> {
    let named = coder.target_by_name(DEPLOYMENT, declared).await?.filter(|target| !target.deleting);
    let id = named.as_ref().map(|target| target.id);
    match object.annotations.adopt() {
        None if object.annotations.has(Key::Adopt) => {
            let fix =
                id.map_or("remove it".into(), |id| format!("{declared} has the ID {id}, so write that"));
            return Ok(Err(Code::Identity.at(Key::Adopt, format!("this is no ID; {fix}"))));
        }
        // A line is stale only if its target has gone. While that lives, either the name or the ID may be the mistake.
        Some(written) if Some(written) != id => {
            let target = coder.target_by_id(
                DEPLOYMENT,
                declared.target_type,
                written,
                declared.organization.as_slice(),
            );
            if let Some(Err(finding)) = target.await?.map(|it| adoption::check_identity(declared, &it)) {
                return Ok(Err(finding));
            }
        }
        _ => {}
    }
    Ok(named.map(|target| adoption::check_identity(declared, &target).map(|()| target.id)).transpose())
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
