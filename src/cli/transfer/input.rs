//! Reads backups and dumps. A dump of a whole cluster holds much that is not ours, which is passed over unread.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;

use super::dump::{self, Dump};
use crate::cluster::Stored;
use crate::config::Config;
use crate::manifest::{self, File, Problem};
use crate::model::{GROUP, ObjectKey, OwnerRef, Ownership, Quoted, is_dns_label};
use crate::reader::RawObject;

/// A backup starts with this line, and ends with [`LAST_LINE`] and the number of its documents.
pub const FIRST_LINE: &str =
    "# A coder-lifecycle backup. It holds credentials, so store it as you would a Secret.";
pub const LAST_LINE: &str = "# The backup ends here. Its documents: ";

/// What the files hold. A later copy of something replaces an earlier one.
#[derive(Default)]
pub struct Input {
    /// Each with whether it has policies or a tenant's labels.
    pub namespaces: BTreeMap<String, (Value, bool)>,
    pub objects: BTreeMap<ObjectKey, Dump>,
    /// By namespace and name.
    pub secrets: BTreeMap<(String, String), Secret>,
    /// The ownerships of the targets that no object holds, by name.
    pub records: BTreeMap<String, Ownership>,
    documents: usize,
}

impl Input {
    pub fn read(paths: &[PathBuf], config: &Config, default_namespace: &str) -> anyhow::Result<Self> {
        let (mut input, mut unfinished, mut promised) = (Self::default(), 0_i64, 0);
        for file in manifest::read_unparsed(paths) {
            input
                .add_file(&file, config, default_namespace)
                .map_err(|error| anyhow!("{error:#}; nothing was changed"))?;
            for line in file.text.content.lines() {
                let count = line
                    .strip_prefix(LAST_LINE)
                    .and_then(|it| it.trim_end_matches('.').parse::<usize>().ok());
                unfinished += i64::from(line == FIRST_LINE) - i64::from(count.is_some());
                promised = count.unwrap_or_default().saturating_add(promised);
            }
        }
        ensure!(
            unfinished <= 0 && input.documents >= promised,
            "the backup has been cut short, or one of its parts is missing; nothing was changed. To restore what there is, \
             remove its first line and any count at its end"
        );
        let holders = BTreeSet::from_iter(input.objects.values().map(|dump| dump.object.uid.clone()));
        let left_behind = std::mem::take(&mut input.records)
            .into_values()
            .filter_map(|record| record.left_behind(&holders));
        input.records = left_behind.map(|record| (record.name(), record)).collect();
        ensure!(
            !(input.objects.is_empty() && input.namespaces.is_empty() && input.records.is_empty()),
            "the input has no governed object and no Namespace"
        );
        // A dump of a whole cluster has many Namespaces that are none of our business.
        let kept = input.records.values().filter_map(|it| Some(&it.status.kept_secret.as_ref()?.namespace));
        let in_use: BTreeSet<&String> = input.objects.keys().map(|key| &key.namespace).chain(kept).collect();
        input.namespaces.retain(|name, (_, has_settings)| in_use.contains(name) || *has_settings);
        Ok(input)
    }

    fn add_file(&mut self, file: &File, config: &Config, default_namespace: &str) -> anyhow::Result<()> {
        if let Some(problem) = file.located_problem() {
            bail!(problem);
        }
        let text = &file.text.content;
        manifest::check_size(text).map_err(|error| anyhow!("{}: {}", file.name(), error.message))?;
        for range in manifest::split(text) {
            let (document, at) =
                (&text[range.clone()], |offset| file.locate(Some(&(range.start + offset..range.end))));
            self.documents +=
                usize::from(document.lines().any(|it| !it.trim().is_empty() && !it.starts_with('#')));
            let kinds = config.kinds.iter().map(|it| it.name.as_str());
            if !kinds.chain(["Namespace", "Secret", OwnerRef::OWNERSHIP]).any(|kind| document.contains(kind))
            {
                continue;
            }
            let values = match serde_json::from_str(document) {
                Ok(json) => vec![json],
                Err(_) => {
                    let parsed =
                        manifest::parse(document).and_then(|it| it.dropped.map_or(Ok(it.documents), Err));
                    let documents = parsed.map_err(|Problem { span, message, .. }| {
                        anyhow!("{}: {message}", at(span.unwrap_or_default().start))
                    })?;
                    documents.iter().map(|it| it.root.to_json()).collect()
                }
            };
            self.add(values.into(), config, default_namespace).with_context(|| at(0))?;
        }
        Ok(())
    }

    fn add(&mut self, mut json: Value, config: &Config, default_namespace: &str) -> anyhow::Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (version, kind, name) =
            (text(&json["apiVersion"]), text(&json["kind"]), text(&json["metadata"]["name"]));
        let group = version.split_once('/').map_or("", |(group, _)| group);
        let list = if json["items"].is_array() { &mut json["items"] } else { &mut json };
        if let Some(items) = list.as_array_mut() {
            for mut item in items.drain(..).filter(|it| it.is_object() || it.is_array()) {
                // The items of a typed list may leave out both.
                if item.is_object() && item["kind"].is_null() {
                    (item["apiVersion"], item["kind"]) =
                        (version.as_str().into(), kind.trim_end_matches("List").into());
                }
                self.add(item, config, default_namespace)?;
            }
        } else if (group, &*kind) == ("", "Namespace") {
            ensure!(is_dns_label(&name), "{} is not a namespace's name", Quoted(&name));
            let namespace =
                RawObject::parse(&json.to_string()).context("its metadata is not valid")?.as_namespace();
            self.namespaces.insert(name.clone(), dump::portable_namespace(config, &name, &namespace));
        } else if (group, &*kind) == ("", "Secret") {
            // The parser's own message could quote the Secret's content.
            let secret: Secret =
                serde_json::from_value(json).map_err(|_| anyhow!("this is not a valid Secret"))?;
            self.secrets
                .insert((secret.namespace().unwrap_or_else(|| default_namespace.to_owned()), name), secret);
        } else if (group, &*kind) == (GROUP, OwnerRef::OWNERSHIP) {
            let record = serde_json::from_str::<Stored>(&json.to_string())?.as_ownership()?;
            self.records.insert(record.name(), record);
        } else if let Some(kind) = config.kind_by_name(group, &kind) {
            let dump = Dump::new(kind, json, default_namespace)?;
            self.objects.insert(dump.object.key(), dump);
        }
        Ok(())
    }
}
