//! Writes the audit as it goes: first the retained targets, then the findings.

use std::io::{self, Write};

use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::Out;
use crate::cli::output::{Format, cell};
use crate::config::Mode;
use crate::model::{Finding, Ownership, count};
use crate::policy::{Effect, Verdict};

/// Columns are aligned within this many rows, so that no more are ever held.
const BLOCK: usize = 1000;

pub struct Report<'a> {
    format: Format,
    out: &'a mut Out,
    progress: ProgressBar,
    held: String,
    /// In the current section.
    rows: usize,
    retained: usize,
    pub objects: usize,
    pub on_delete: OnDelete,
}

/// How many of the audited objects have each outcome if they are deleted.
#[derive(Default, Serialize)]
pub struct OnDelete {
    delete: usize,
    keep: usize,
    none: usize,
    refused: usize,
}

impl OnDelete {
    pub fn count(&mut self, verdict: &Verdict, mode: Mode) {
        *match verdict.effect {
            _ if verdict.denies(mode) => &mut self.refused,
            Some(Effect::Delete) => &mut self.delete,
            Some(Effect::Keep) => &mut self.keep,
            _ => &mut self.none,
        } += 1;
    }
}

impl<'a> Report<'a> {
    pub fn new(format: Format, out: &'a mut Out, progress: ProgressBar) -> Self {
        let held = if format == Format::Json { "{\n  \"retained\": [" } else { "" }.to_owned();
        Self { format, out, progress, held, rows: 0, retained: 0, objects: 0, on_delete: OnDelete::default() }
    }

    pub fn retained(&mut self, ownership: &Ownership) -> io::Result<()> {
        let (target, holder) = (&ownership.spec.target, &ownership.spec.holder);
        let last_holder = cell(&format!("{}/{}/{}", holder.namespace, holder.kind, holder.name));
        let cells = [
            &cell(&target.name),
            target.target_type.as_str(),
            &target.id.to_string(),
            &cell(&target.deployment),
            &last_holder,
        ];
        self.row(
            "RETAINED\tTYPE\tID\tDEPLOYMENT\tLAST HOLDER",
            &cells,
            json!({ "target": target, "lastHolder": holder }),
        )
    }

    pub fn begin_findings(&mut self) -> io::Result<()> {
        self.retained = self.rows;
        self.end_section("\n  ],\n  \"findings\": [")
    }

    pub fn finding(&mut self, namespace: &str, kind: &str, name: &str, finding: &Finding) -> io::Result<()> {
        let json = json!({ "namespace": namespace, "kind": kind, "name": name, "code": finding.code, "message": finding.text });
        let cells = [namespace, &format!("{kind}/{name}"), finding.code.as_str(), &finding.text];
        self.row("NAMESPACE\tOBJECT\tCODE\tMESSAGE", &cells, json)
    }

    /// Gives the number of findings.
    pub fn finish(mut self) -> io::Result<usize> {
        let findings = self.rows;
        self.end_section(&format!(
            "\n  ],\n  \"onDelete\": {},\n  \"objects\": {}\n}}\n",
            json!(self.on_delete),
            self.objects
        ))?;
        if self.format == Format::Text {
            let OnDelete { delete, keep, refused, .. } = self.on_delete;
            if self.objects > 0 {
                writeln!(
                    self.out,
                    "If each object were deleted, {delete} would delete a target, {keep} would keep one, and {refused} would be refused."
                )?;
            }
            let (objects, retained) =
                (count(self.objects, "governed object"), count(self.retained, "retained target"));
            writeln!(self.out, "{objects}: {}, {retained}", count(findings, "finding"))?;
        }
        Ok(findings)
    }

    fn row(&mut self, header: &str, cells: &[&str], json: Value) -> io::Result<()> {
        self.held += &match (self.format, self.rows) {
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
            Format::Json => self.held += json,
            Format::Text if self.rows > 0 => self.held += "\n",
            Format::Text => {}
        }
        self.rows = 0;
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        let (held, mut table) = (std::mem::take(&mut self.held), self.out.table());
        self.progress.suspend(|| table.write_all(held.as_bytes()).and_then(|()| table.flush()))?;
        drop(table);
        self.progress.suspend(|| self.out.flush())
    }
}
