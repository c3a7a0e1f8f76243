//! `check`: evaluates each manifest as a create under the webhook's rules. The input files stand in for the cluster.

mod report;

use std::path::PathBuf;
use std::sync::Arc;

use report::{Entry, Report};

use super::sources::{Namespaces, Sources, is_at_stake, owners_first};
use super::{Out, Outcome, connect};
use crate::cluster::InMemoryCluster;
use crate::config::{Config, Mode};
use crate::manifest::{File, Manifest, Problem, Repository};
use crate::model::deployers::Directive;
use crate::model::{Applied, Object, Place, UNKNOWN_NAMESPACE};
use crate::policy::{Facts, Verdict, precedence, validate};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The webhook's configuration, or the chart's values [default: the built-in kinds and defaults]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The namespace of objects that name none [default: skip the checks that need one]
    #[arg(short, long, value_name = "NS", value_parser = connect::name)]
    namespace: Option<String>,
    /// github writes annotations for GitHub Actions
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: report::Format,
}

/// The index of a file among the input files, and one manifest in that file.
type Located<'a> = (usize, &'a Manifest);

struct Check<'a> {
    config: &'a Config,
    files: &'a [File],
    namespaces: Namespaces<'a>,
    cluster: InMemoryCluster,
    report: Report,
}

pub async fn run(args: &Args, out: &mut Out) -> anyhow::Result<Outcome> {
    // `check` reports every finding as an error, even if the server is configured only to warn.
    let mut config = Config::load(args.config.as_deref())?;
    config.mode = Mode::Enforce;
    let Repository { files, skipped, .. } = args.sources.read()?;
    let mut check = Check {
        config: &config,
        files: &files,
        namespaces: Namespaces::default(),
        cluster: InMemoryCluster::default(),
        report: Report::new(skipped),
    };
    let (mut objects, namespace) = (Vec::new(), args.namespace.as_deref().unwrap_or(UNKNOWN_NAMESPACE));
    for (position, file) in files.iter().enumerate() {
        check
            .report
            .entries
            .extend(file.problem.iter().map(|problem| Entry::error(position, None, problem.clone())));
        for manifest in file.manifests.iter().filter(|manifest| !manifest.is_local_config()) {
            objects.extend(
                check.ingest((position, manifest), namespace).map(|object| ((position, manifest), object)),
            );
        }
    }
    for (source, object) in owners_first(&config, objects) {
        check.create(source, object).await;
    }
    let report = check.report.sorted();
    report.write(args.output, &files, out)?;
    Ok(match files.iter().any(|file| file.is_unreadable) {
        true => Outcome::CouldNotRun,
        false => Outcome::from_findings(report.errors() > 0),
    })
}

impl<'a> Check<'a> {
    /// Validates a Namespace at once. A governed object is returned instead, because it can be evaluated only after
    /// every Namespace and owner has been read.
    fn ingest(&mut self, source: Located<'a>, default_namespace: &str) -> Option<Object> {
        let manifest = source.1;
        if is_at_stake(self.config, manifest) {
            self.report_verdict(
                source,
                Verdict::warning(manifest.directives().deleting().map(Directive::describe)),
            );
        }
        if manifest.is_namespace() {
            let namespace = self.readable(source, manifest.namespace())?;
            let mut verdict = precedence::check_namespace_annotations(None, &namespace.annotations);
            verdict.findings.extend(self.namespaces.add(
                self.config,
                &self.files[source.0],
                manifest,
                &namespace,
            ));
            self.report_verdict(source, verdict);
            self.cluster.namespaces.insert(manifest.name().to_owned(), namespace);
        } else if let Some(kind) = self.config.kind_by_name(&manifest.group, &manifest.kind) {
            return self.readable(source, manifest.object(kind, default_namespace));
        } else if manifest.has_lifecycle_keys() {
            self.report_verdict(source, validate::ungoverned(&manifest.group, &manifest.kind));
        }
        None
    }

    /// Returns the value that was read, or adds its problems to the report.
    fn readable<T>(&mut self, (file, manifest): Located<'_>, read: Result<T, Vec<Problem>>) -> Option<T> {
        let entry = |problem| Entry::error(file, Some(manifest), problem);
        read.map_err(|problems| self.report.entries.extend(problems.into_iter().map(entry))).ok()
    }

    /// Mutates and validates the object as a create. If it is admitted, later objects can inherit policies from it.
    async fn create(&mut self, source: Located<'_>, mut object: Object) {
        let facts = Facts::without_coder(self.config, &self.cluster);
        let verdict = validate::predict_write(facts, None, &mut object, Applied::default()).await;
        if object.namespace == UNKNOWN_NAMESPACE {
            self.report.without_namespace += 1;
        } else if object.kind.namespace_defaults && !self.cluster.namespaces.contains_key(&object.namespace) {
            self.report.unknown_namespaces.insert(object.namespace.clone());
        }
        let is_admitted = verdict.findings.is_empty();
        self.report.add_object(source, &object, is_admitted);
        self.report_verdict(source, verdict);
        if is_admitted {
            self.cluster.owners.insert(object.key(), Arc::new(object));
        }
    }

    fn report_verdict(&mut self, (file, manifest): Located<'_>, verdict: Verdict) {
        self.report.not_run.extend(verdict.not_run.into_iter().filter(|check| *check != UNKNOWN_NAMESPACE));
        for finding in verdict.findings {
            let problem = Problem {
                code: finding.code,
                span: Some(manifest.span(&finding.place)),
                message: finding.text,
            };
            self.report.entries.push(Entry::error(file, Some(manifest), problem));
        }
        let span = manifest.span(&Place::Object);
        self.report.entries.extend(
            verdict.warnings.into_iter().map(|text| Entry::warning(file, manifest, span.clone(), text)),
        );
    }
}
