//! The journal: a Secret that holds the old object's backup until the move is over. A move that was killed finds it there,
//! even if the old object has gone by then. Each of the two namespaces has a copy, because either could be deleted.

use anyhow::{Context, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Move;
use crate::cli::transfer::dump::Dump;
use crate::cli::transfer::retrying;
use crate::cluster::WriteOutcome;
use crate::model::Object;

const JOURNAL_KEY: &str = "move.json";

/// The old object and its Secret, as they were before the move.
#[derive(Serialize, Deserialize)]
pub struct Journal {
    pub object: Value,
    pub secret: Option<Secret>,
}

impl Move<'_> {
    pub(super) async fn snapshot(&self, source: Dump) -> anyhow::Result<Journal> {
        let secret = match source.secret_name() {
            Some(name) => self.transfer.secret(&self.from.namespace, name).await?,
            None => None,
        };
        Ok(Journal { object: source.0.json, secret })
    }

    pub(super) fn source(&self, journal: &Journal) -> anyhow::Result<Dump> {
        Dump::new(&self.from.kind, journal.object.clone(), "")
    }

    pub(super) fn is_still_managing(&self, journal: &Journal, stored: Option<&Dump>) -> anyhow::Result<bool> {
        let uid = self.source(journal)?.0.object.uid;
        Ok(stored.is_some_and(|it| it.object.uid == uid && !it.object.annotations.has_detach()))
    }

    /// The namespace and the name of each copy. The last one outlasts the other.
    pub(super) fn places(&self) -> impl Iterator<Item = (&str, String)> {
        let source = (self.from.namespace != self.to.namespace).then_some(&self.from);
        let name = |it: &Object| format!("{:.160}-{}-move", it.name, it.kind.plural).replace(".-", "-");
        source.into_iter().chain([&self.to]).map(move |it| (it.namespace.as_str(), name(it)))
    }

    pub(super) async fn read_journal(&self) -> anyhow::Result<Option<Journal>> {
        let mut found = None;
        for (namespace, name) in self.places() {
            let Some(secret) = self.transfer.secret(namespace, &name).await? else { continue };
            let journal = secret
                .data
                .and_then(|data| serde_json::from_slice::<Journal>(&data.get(JOURNAL_KEY)?.0).ok());
            let journal = journal
                .filter(|it| self.source(it).is_ok_and(|source| source.object.has_same_key(&self.from)));
            let problem =
                || format!("the Secret {name} is not this move's journal; finish the move that made it");
            found = Some(journal.with_context(problem)?);
        }
        Ok(found)
    }

    /// Writes the copies that are missing or outdated.
    pub(super) async fn write_journal(&self, journal: &Journal) -> anyhow::Result<()> {
        let problem = format!(
            "the journal could not be written; if the old object has gone, bring it back with --to-namespace {}",
            self.from.namespace
        );
        let data = Some([(JOURNAL_KEY.to_owned(), ByteString(serde_json::to_vec(journal)?))].into());
        for (namespace, name) in self.places() {
            let stored = self.transfer.secret(namespace, &name).await?;
            if stored.as_ref().is_some_and(|stored| stored.data == data) {
                continue;
            }
            let metadata = ObjectMeta { name: Some(name), ..stored.unwrap_or_default().metadata };
            let secret = Secret { metadata, data: data.clone(), ..Secret::default() };
            let secrets = self.transfer.secrets(namespace);
            let put = async || self.transfer.cluster.live().put("write it", &secrets, &secret).await;
            ensure!(retrying(put).await.context(problem.clone())? == WriteOutcome::Written, problem);
        }
        Ok(())
    }

    pub(super) async fn delete_journal(&self) -> anyhow::Result<()> {
        for (namespace, name) in self.places() {
            let (secrets, parameters) = (self.transfer.secrets(namespace), DeleteParams::default());
            self.transfer
                .cluster
                .live()
                .write("delete the journal", secrets.delete(&name, &parameters))
                .await?;
        }
        Ok(())
    }
}
