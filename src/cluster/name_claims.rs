//! Stores each claim on a name as a Lease in the webhook's namespace.

use futures::TryStreamExt;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, Preconditions, ResourceExt};

use super::{Live, WriteOutcome};
use crate::config::Config;
use crate::model::{Answer, NameClaim, Unavailable};

/// Its value is the release's name.
const LABEL: &str = "lifecycle.coder.com/name-claim";

pub struct NameClaims<'a> {
    live: &'a Live<'a>,
    release: &'a str,
    api: Api<Lease>,
}

impl<'a> NameClaims<'a> {
    pub fn of(live: &'a Live<'a>, config: &'a Config) -> Self {
        Self { live, release: &config.release, api: live.leases(config) }
    }

    pub async fn get(&self, key: &str) -> Answer<Option<NameClaim>> {
        let lease = self.live.call("read the claim on its name", self.api.get_opt(&self.name(key))).await?;
        let unreadable =
            || Unavailable::Failed("the Lease with the claim on its name cannot be decoded".into());
        lease.map(|lease| decode(key, &lease).ok_or_else(unreadable)).transpose()
    }

    pub async fn put(&self, claim: &NameClaim) -> Answer<WriteOutcome> {
        let metadata = ObjectMeta {
            name: Some(self.name(&claim.key)),
            labels: Some([(LABEL.to_owned(), self.release.to_owned())].into()),
            resource_version: claim.version.clone(),
            ..ObjectMeta::default()
        };
        let spec = LeaseSpec {
            holder_identity: serde_json::to_string(&(&claim.claimant, claim.creating)).ok(),
            acquire_time: Some(MicroTime(claim.taken_at)),
            ..LeaseSpec::default()
        };
        self.live.put("claim its name", &self.api, &Lease { metadata, spec: Some(spec) }).await
    }

    /// An expired claim no longer counts, so this only tidies up. One that is taken again meanwhile stays.
    pub async fn remove_expired(&self) -> Answer<()> {
        let (api, ours) = (&self.api, ListParams::default().labels(&format!("{LABEL}={}", self.release)));
        let leases =
            self.live.cluster.selected_pages("the claims on names", api.clone(), ours).try_concat().await?;
        for lease in leases {
            if decode("", &lease).is_none_or(|claim| claim.is_expired(jiff::Timestamp::now())) {
                let unchanged = Preconditions { resource_version: lease.resource_version(), uid: None };
                let (name, parameters) = (lease.name_any(), DeleteParams::default().preconditions(unchanged));
                self.live
                    .cluster
                    .live()
                    .write("delete a claim on a name", api.delete(&name, &parameters))
                    .await?;
            }
        }
        Ok(())
    }

    fn name(&self, key: &str) -> String {
        format!("{}-name-{key}", self.release)
    }
}

fn decode(key: &str, lease: &Lease) -> Option<NameClaim> {
    let spec = lease.spec.as_ref()?;
    let (claimant, creating) = serde_json::from_str(spec.holder_identity.as_ref()?).ok()?;
    let taken_at = spec.acquire_time.as_ref()?.0;
    Some(NameClaim { key: key.to_owned(), claimant, creating, taken_at, version: lease.resource_version() })
}
