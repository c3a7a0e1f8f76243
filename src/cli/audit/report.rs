//! Writes the audit: the retained targets, the objects that are unprotected or held, and the findings. Text gives one row to objects that share a finding.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::{Value, json};

use super::aggregated::ServedNamespace;
use crate::cli::Out;
use crate::cli::output::{Format, cell, label, notice};
use crate::cluster::crds::RetainedTarget;
use crate::config::Mode;
use crate::model::{Answer, Code, Finding, Key, Object, count, first_few};
use crate::policy::{Effect, Verdict};

/// Columns are aligned within this many rows, so that no more are ever kept in memory.
const BLOCK: usize = 1000;
const MAX_NAMES: usize = 3;

pub struct Report<'a> {
    format: Format,
    out: &'a mut Out,
    progress: ProgressBar,
    /// The output that has not been written yet.
    pending: String,
    /// In the current section.
    rows: usize,
    /// It is `None` if the caller may not list ownerships.
    retained: Option<usize>,
    pub objects: usize,
    on_delete: OnDelete,
    unprotected: Vec<Arc<Object>>,
    held: Vec<Arc<Object>>,
    findings: usize,
    /// For text: how many objects share each row, and the first few names.
    groups: BTreeMap<Group, (usize, Vec<String>)>,
    /// How many objects `--fix` would mend.
    pub fixable: usize,
    fixes: Vec<Value>,
    /// The objects of which only Coder can tell whether they are inside their tenant.
    pub undecided: Vec<String>,
    pub served: Vec<ServedNamespace>,
}

/// What the objects in one row of text have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    namespace: String,
    code: Code,
    message: String,
    kind: String,
}

/// How many of the audited objects have each outcome if they are deleted.
#[derive(Default, Serialize)]
pub struct OnDelete {
    delete: usize,
    keep: usize,
    none: usize,
    refused: usize,
}

impl<'a> Report<'a> {
    pub fn new(format: Format, out: &'a mut Out, progress: ProgressBar) -> Self {
        let pending = if format == Format::Json { "{\n  \"retained\": [" } else { "" }.to_owned();
        Self {
            format,
            out,
            progress,
            pending,
            rows: 0,
            retained: None,
            objects: 0,
            on_delete: OnDelete::default(),
            unprotected: Vec::new(),
            held: Vec::new(),
            findings: 0,
            groups: BTreeMap::new(),
            fixable: 0,
            fixes: Vec::new(),
            undecided: Vec::new(),
            served: Vec::new(),
        }
    }

    /// `has_object` says whether an object of the last holder's name is there, as when that is only detached.
    pub fn retained(&mut self, retained: &RetainedTarget, has_object: bool) -> io::Result<()> {
        let RetainedTarget { target, last_holder: holder, since, deleted_by } = retained;
        let last_holder = cell(&format!("{}/{}/{}", holder.namespace, holder.kind, holder.name));

        let cells = [
            &cell(&target.name),
            target.target_type.as_str(),
            &target.id.to_string(),
            &cell(&target.deployment),
            &last_holder,
            &cell(target.organization.as_deref().unwrap_or("-")),
            &since.map(|time| time.to_string()).unwrap_or_default(),
            &cell(deleted_by.as_deref().unwrap_or(if has_object { "nobody" } else { "unknown" })),
        ];
        self.row(
            "RETAINED\tTYPE\tID\tDEPLOYMENT\tLAST HOLDER\tORGANIZATION\tSINCE\tDELETED BY",
            &cells,
            json!({ "target": target, "lastHolder": holder, "since": since, "deletedBy": deleted_by, "hasObject": has_object }),
        )
    }

    pub fn begin_findings(&mut self, are_retained_hidden: bool) -> io::Result<()> {
        self.retained = (!are_retained_hidden).then_some(self.rows);
        self.end_section(&format!(
            "\n  ],\n  \"retainedIsUnknown\": {are_retained_hidden},\n  \"findings\": ["
        ))
    }

    pub fn finding(&mut self, namespace: &str, kind: &str, name: &str, finding: &Finding) -> io::Result<()> {
        self.findings += 1;
        if self.format == Format::Json {
            let json = json!({ "namespace": namespace, "kind": kind, "name": name, "code": finding.code, "message": finding.text });
            return self.row("", &[], json);
        }
        let group = Group {
            namespace: cell(namespace),
            code: finding.code,
            message: finding.text.clone(),
            kind: cell(kind),
        };
        let (total, names) = self.groups.entry(group).or_default();
        *total += 1;
        names.extend((*total <= MAX_NAMES).then(|| cell(name)));
        Ok(())
    }

    /// Takes note of what an object's DELETE would do, and of whether it is held.
    pub fn note(&mut self, object: &Arc<Object>, on_delete: &Verdict, mode: Mode) {
        // A proxy's controller leaves it in Coder, but its only token goes with the object.
        let loses_credential =
            object.wanted_secret().is_some() && !object.means_to_keep() && !on_delete.needs_steps;
        if on_delete.denies(mode) {
            self.on_delete.refused += 1;
        } else if on_delete.effect == Some(Effect::Delete) || loses_credential || on_delete.consent.is_some()
        {
            self.on_delete.delete += 1;
            self.unprotected.push(Arc::clone(object));
        } else if on_delete.effect == Some(Effect::Keep) {
            self.on_delete.keep += 1;
        } else {
            self.on_delete.none += 1;
        }
        self.held.extend(object.hold.map(|_| Arc::clone(object)));
    }

    /// `key` names the section in JSON, and `header` in text.
    fn objects_section(&mut self, key: &str, header: &str, objects: Vec<Arc<Object>>) -> io::Result<()> {
        self.end_section(&format!("\n  ],\n  \"{key}\": ["))?;
        for object in objects {
            let (Object { kind, namespace, name, .. }, target) = (&*object, object.describe_target());
            let json = json!({ "namespace": namespace, "kind": kind.name, "name": name, "target": target });
            self.row(&format!("{header}\tTARGET"), &[&label(&object), &target], json)?;
        }
        Ok(())
    }

    pub fn fixed(&mut self, object: &Object, values: &[(Key, &str)], dry_run: bool, outcome: Answer<()>) {
        let annotations: Value = values.iter().map(|(key, value)| (key.as_str(), *value)).collect();
        let settings =
            values.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ");
        let line = match &outcome {
            Ok(()) => format!("{} {settings}", if dry_run { "would get" } else { "got" }),
            Err(cause) => cause.to_string(),
        };
        self.progress.suspend(|| notice(&format!("{}: {line}", label(object))));
        let error = outcome.err().map(|cause| cause.to_string());
        self.fixes.push(
            json!({ "object": label(object), "annotations": annotations, "dryRun": dry_run, "error": error }),
        );
    }

    /// Gives the number of findings.
    pub fn finish(mut self, fix_command: &str) -> io::Result<usize> {
        let (unprotected, held) = (std::mem::take(&mut self.unprotected), std::mem::take(&mut self.held));
        self.objects_section("unprotected", "UNPROTECTED", unprotected)?;
        let any_held = !held.is_empty();
        self.objects_section("held", "HELD", held)?;
        if self.format == Format::Text {
            self.end_section("")?;
            if any_held {
                writeln!(self.out, "`kubectl describe` shows what a held object is waiting for.\n")?;
            }
        }
        for (Group { namespace, code, message, kind }, (total, names)) in std::mem::take(&mut self.groups) {
            let more = if total > names.len() {
                format!(" and {} more", total - names.len())
            } else {
                String::new()
            };
            let cells = [&namespace, &format!("{kind}/{}{more}", names.join(", ")), code.as_str(), &message];
            self.row("NAMESPACE\tOBJECT\tCODE\tMESSAGE", &cells, Value::Null)?;
        }
        let (on_delete, fixes, undecided) = (json!(self.on_delete), json!(self.fixes), json!(self.undecided));
        let served = json!(self.served);
        self.end_section(&format!(
            "\n  ],\n  \"fixes\": {fixes},\n  \"tenantUndecided\": {undecided},\n  \"aggregatedAPI\": {served},\n  \"onDelete\": {on_delete},\n  \"objects\": {}\n}}\n",
            self.objects
        ))?;
        if self.format == Format::Text {
            self.write_summary(fix_command)?;
        }
        Ok(self.findings)
    }

    fn write_summary(&mut self, fix_command: &str) -> io::Result<()> {
        self.served.iter().try_for_each(|it| writeln!(self.out, "{it}"))?;
        if self.fixable > 0 {
            writeln!(
                self.out,
                "To give {} the safer value, run: {fix_command}",
                count(self.fixable, "less-safe object")
            )?;
        }
        if !self.undecided.is_empty() {
            writeln!(
                self.out,
                "Could not tell whether the tenant covers {} ({}). Each spells its organization or owner in another way \
                 than the tenant entry does, such as \"default\" or a UUID, and only Coder knows if they are the same.",
                count(self.undecided.len(), "object"),
                first_few(&self.undecided)
            )?;
        }
        let OnDelete { delete, keep, refused, .. } = self.on_delete;
        if self.objects > 0 {
            writeln!(
                self.out,
                "If each object were deleted, {delete} would lose a target, {keep} would keep one, and {refused} would be refused."
            )?;
        }
        let objects = count(self.objects, "governed object");
        let retained = self
            .retained
            .map_or("an unknown number of retained targets".into(), |it| count(it, "retained target"));
        writeln!(self.out, "{objects}: {}, {retained} without an object", count(self.findings, "finding"))
    }

    fn row(&mut self, header: &str, cells: &[&str], json: Value) -> io::Result<()> {
        self.pending += &match (self.format, self.rows) {
            (Format::Json, 0) => format!("\n    {json}"),
            (Format::Json, _) => format!(",\n    {json}"),
            (Format::Text, 0) => format!("{header}\n{}\n", cells.join("\t")),
            (Format::Text, _) => format!("{}\n", cells.join("\t")),
        };
        self.rows += 1;
        if self.rows.is_multiple_of(BLOCK) { self.flush() } else { Ok(()) }
    }

    fn end_section(&mut self, json: &str) -> io::Result<()> {
        match self.format {
            Format::Json => self.pending += json,
            Format::Text if self.rows > 0 => self.pending += "\n",
            Format::Text => {}
        }
        self.rows = 0;
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        let (pending, mut table) = (std::mem::take(&mut self.pending), self.out.table());
        self.progress.suspend(|| table.write_all(pending.as_bytes()).and_then(|()| table.flush()))?;
        drop(table);
        self.progress.suspend(|| self.out.flush())
    }
}
