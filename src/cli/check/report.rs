//! The report of `check`, and its output as text, JSON or GitHub Actions annotations.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use serde_json::json;

use super::Located;
use crate::cli::Out;
use crate::cli::output::{PolicyView, cell};
use crate::manifest::{File, Manifest, Problem, Skipped};
use crate::model::{Code, Deletion, Object, Place, Quoted, Reconcile, count, first_few};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Github,
}

/// One error or warning.
pub struct Entry {
    file: usize,
    span: Option<Range<usize>>,
    /// `Kind/name`.
    object: Option<String>,
    /// Absent for a warning.
    code: Option<Code>,
    message: String,
}

/// One governed object, with the policies that it would get.
struct Row {
    file: usize,
    offset: usize,
    kind: String,
    namespace: String,
    name: String,
    is_admitted: bool,
    deletion: PolicyView,
    reconcile: PolicyView,
}

#[derive(Default)]
pub struct Report {
    pub entries: Vec<Entry>,
    rows: Vec<Row>,
    pub not_run: BTreeSet<&'static str>,
    pub unknown_namespaces: BTreeSet<String>,
    /// How many objects have no namespace.
    pub without_namespace: usize,
    skipped: Skipped,
}

fn label(manifest: &Manifest) -> String {
    format!("{}/{}", cell(&manifest.kind), cell(manifest.name()))
}

impl Entry {
    pub fn error(file: usize, manifest: Option<&Manifest>, Problem { code, message, span }: Problem) -> Self {
        Self { file, span, object: manifest.map(label), code: Some(code), message }
    }

    pub fn warning(file: usize, manifest: &Manifest, span: Range<usize>, message: String) -> Self {
        Self { file, span: Some(span), object: Some(label(manifest)), code: None, message }
    }

    fn severity(&self) -> &'static str {
        if self.code.is_some() { "error" } else { "warning" }
    }

    /// The message, worded as the webhook would return it.
    fn sentence(&self) -> String {
        self.code.map_or_else(|| self.message.clone(), |code| code.because(&self.message).to_string())
    }

    fn position(&self, files: &[File]) -> Option<(usize, usize)> {
        self.span.as_ref().map(|span| files[self.file].position(span.start))
    }
}

impl Report {
    pub fn new(skipped: Skipped) -> Self {
        Self { skipped, ..Self::default() }
    }

    pub fn add_object(&mut self, (file, manifest): Located<'_>, object: &Object, is_admitted: bool) {
        self.rows.push(Row {
            file,
            offset: manifest.span(&Place::Object).start,
            kind: object.kind.name.clone(),
            namespace: object.namespace.clone(),
            name: manifest.name().to_owned(),
            is_admitted,
            deletion: PolicyView::of::<Deletion>(&object.annotations),
            reconcile: PolicyView::of::<Reconcile>(&object.annotations),
        });
    }

    pub fn sorted(mut self) -> Self {
        self.entries.sort_by_key(|entry| (entry.file, entry.span.as_ref().map(|span| span.start)));
        self.rows.sort_by_key(|row| (row.file, row.offset));
        self
    }

    pub fn errors(&self) -> usize {
        self.entries.iter().filter(|entry| entry.code.is_some()).count()
    }

    pub fn write(&self, format: Format, files: &[File], out: &mut Out) -> io::Result<()> {
        match format {
            Format::Text => self.write_text(files, out)?,
            Format::Github => self.write_github(files, out)?,
            Format::Json => return self.write_json(files, out),
        }
        self.skipped.summary().iter().try_for_each(|it| writeln!(out, "{it}"))?;
        for check in self.not_checked() {
            writeln!(out, "Not checked, because it needs a cluster or Coder: {check}")?;
        }
        let (errors, warnings) =
            (count(self.errors(), "error"), count(self.entries.len() - self.errors(), "warning"));
        writeln!(
            out,
            "{} in {}: {errors}, {warnings}",
            count(self.rows.len(), "governed object"),
            count(files.len(), "file")
        )
    }

    /// Describes the checks that could not run offline.
    fn not_checked(&self) -> Vec<String> {
        let mut checks: Vec<String> = self.not_run.iter().map(|check| (*check).to_owned()).collect();
        if !self.unknown_namespaces.is_empty() {
            let names: Vec<_> = self.unknown_namespaces.iter().map(|name| Quoted(name).to_string()).collect();
            checks.push(format!(
                "the defaults and locks of Namespaces that are not in the input ({})",
                first_few(&names)
            ));
        }
        if self.without_namespace > 0 {
            let objects = count(self.without_namespace, "object");
            checks.push(format!(
                "the tenant, defaults and locks of {objects} with no namespace, unless you pass -n"
            ));
        }
        checks
    }

    fn write_text(&self, files: &[File], out: &mut Out) -> io::Result<()> {
        let renderer = if out.has_colour { Renderer::styled() } else { Renderer::plain() };
        let has_secret = Vec::from_iter(
            files.iter().map(|file| file.manifests.iter().any(|manifest| manifest.kind.contains("Secret"))),
        );
        for entry in &self.entries {
            // A line that is not known to be part of another object may hold a Secret's value.
            let shows_line = entry.object.is_some() && !has_secret[entry.file];
            writeln!(out, "{}\n", render(&renderer, entry, &files[entry.file], shows_line))?;
        }
        if self.rows.is_empty() {
            return Ok(());
        }
        let mut table = out.table();
        writeln!(table, "NAMESPACE\tOBJECT\tDELETION\tRECONCILE")?;
        for Row { kind, namespace, name, is_admitted, deletion, reconcile, .. } in &self.rows {
            let policies =
                if *is_admitted { format!("{deletion}\t{reconcile}") } else { "refused\t-".to_owned() };
            writeln!(table, "{}\t{kind}/{}\t{policies}", cell(namespace), cell(name))?;
        }
        writeln!(table)?;
        table.flush()
    }

    fn write_github(&self, files: &[File], out: &mut Out) -> io::Result<()> {
        let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
        let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
        for entry in &self.entries {
            let mut properties = format!("title={}", entry.code.map_or("coder-lifecycle", Code::as_str));
            if files[entry.file].path.is_some() {
                let at = entry
                    .position(files)
                    .map(|(line, column)| format!(",line={line},col={column}"))
                    .unwrap_or_default();
                properties = format!(
                    "file={}{at},{properties}",
                    property(files[entry.file].exact_name().trim_start_matches("./"))
                );
            }
            let object = entry.object.as_ref().map(|object| format!("{object}: ")).unwrap_or_default();
            writeln!(out, "::{} {properties}::{}", entry.severity(), data(&(object + &entry.sentence())))?;
        }
        Ok(())
    }

    fn write_json(&self, files: &[File], out: &mut Out) -> io::Result<()> {
        let entries = |severity: &str| -> Vec<_> {
            let describe = |entry: &Entry| {
                let (line, column) = entry.position(files).unzip();
                json!({
                    "file": files[entry.file].exact_name(), "line": line, "column": column,
                    "object": entry.object, "code": entry.code, "message": entry.message,
                })
            };
            self.entries.iter().filter(|entry| entry.severity() == severity).map(describe).collect()
        };
        let row = |row: &Row| {
            json!({
                "file": files[row.file].exact_name(), "line": files[row.file].line_number(row.offset),
                "kind": row.kind, "namespace": row.namespace, "name": row.name, "admitted": row.is_admitted,
                "deletionPolicy": row.deletion, "reconcilePolicy": row.reconcile,
            })
        };
        let objects: Vec<_> = self.rows.iter().map(row).collect();
        out.json(&json!({ "findings": entries("error"), "warnings": entries("warning"), "objects": objects, "notChecked": self.not_checked(), "skipped": self.skipped }))
    }
}

fn render(renderer: &Renderer, entry: &Entry, file: &File, shows_line: bool) -> String {
    /// A longer line is probably minified. It is not shown, because drawing it for each finding takes quadratic time.
    const MAX_LINE_BYTES: usize = 2000;
    let level = if entry.code.is_some() { Level::ERROR } else { Level::WARNING };
    let (title, name) = (level.primary_title(entry.sentence()), file.name());
    let group = match entry.span.as_ref().map(|span| (span, file.line(span.start))) {
        Some((span, line)) if shows_line && line.len() <= MAX_LINE_BYTES => {
            let within = |offset: usize| offset.clamp(line.start, line.end) - line.start;
            let mark = AnnotationKind::Primary
                .span(within(span.start)..within(span.end))
                .label(entry.object.as_deref());
            let source =
                Snippet::source(&file.text.content[line.clone()]).line_start(file.line_number(span.start));
            title.element(source.path(&name).annotation(mark))
        }
        Some((span, _)) => {
            let (line, column) = file.position(span.start);
            title.element(Origin::path(&name).line(line).char_column(column))
        }
        None => title.element(Origin::path(&name)),
    };
    renderer.render(&[group])
}
