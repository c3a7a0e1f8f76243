//! What `audit` and `doctor` find in the Secrets' metadata.

use std::collections::BTreeMap;

use futures::TryStreamExt;

use crate::cluster::Cluster;
use crate::config::Config;
use crate::model::{Answer, Finding, Object};
use crate::policy::audit;

pub struct Found {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub finding: Finding,
}

/// `objects` are the stored ones of the namespace, or of all. They were read first, so each Secret that they name is listed.
pub async fn findings(
    cluster: &Cluster,
    config: &Config,
    namespace: Option<&str>,
    objects: impl Iterator<Item = &Object>,
) -> Answer<Vec<Found>> {
    let mut unseen: BTreeMap<(String, String), Vec<&Object>> = BTreeMap::new();
    for object in objects {
        if let Some(name) = audit::secret_to_guard(config, object) {
            unseen.entry((object.namespace.clone(), name.to_owned())).or_default().push(object);
        }
    }
    let about = |object: &Object, finding| Found {
        namespace: object.namespace.clone(),
        kind: object.kind.name.clone(),
        name: object.name.clone(),
        finding,
    };
    let (mut found, mut pages) = (Vec::new(), cluster.secret_pages(namespace));
    while let Some(page) = pages.try_next().await? {
        for secret in page {
            for object in unseen.remove(&(secret.namespace.clone(), secret.name.clone())).unwrap_or_default()
            {
                found.extend(audit::unguarded(object, Some(&secret)).map(|finding| about(object, finding)));
            }
            let consent = secret.keepers().next().and(audit::standing_consent(&secret.annotations));
            if let Some(finding) = consent {
                found.push(Found {
                    namespace: secret.namespace,
                    kind: "Secret".into(),
                    name: secret.name,
                    finding,
                });
            }
        }
    }
    let missing = unseen.into_values().flatten();
    found.extend(missing.filter_map(|object| Some(about(object, audit::unguarded(object, None)?))));
    Ok(found)
}
