//! The self-managed certificate. The replicas share a CA in a Secret, and each signs its own serving certificate (leaf)
//! with it. Every replica runs the same loop, and the Secret's `resourceVersion` decides which of two writes wins.

use std::time::Duration;

use anyhow::Context;
use futures::future::join4;
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::Api;
use tokio::sync::Notify;

use super::authority::Authority;
use super::{Serving, issue, registrations};
use crate::cluster::{Cluster, Installation, Scope, WriteOutcome};

#[derive(Clone, Copy, Debug)]
pub struct Lifetimes {
    pub ca: Duration,
    pub leaf: Duration,
    /// How long a new CA is trusted before it signs, and an old one after it stops.
    pub overlap: Duration,
}

pub struct Managed<'a> {
    pub cluster: &'a Cluster,
    pub installation: &'a Installation,
    pub serving: &'a Serving,
    pub lifetimes: Lifetimes,
}

/// What this replica remembers between passes of the loop.
#[derive(Default)]
struct State {
    authority: Option<Authority>,
    /// Whether the last sync published the bundle of `authority` to the webhook configurations.
    is_published: bool,
    /// The certificate being served, and the certificate of the CA that signed it.
    leaf: Option<(String, String)>,
}

impl Managed<'_> {
    pub async fn run(&self) {
        let changed = Notify::new();
        let (name, secret_name) = (self.installation.name.as_str(), self.secret_name());
        let secret =
            Scope { namespace: Some(&self.installation.namespace), ..Scope::named::<Secret>(&secret_name) };
        let watch = |scope| self.cluster.watch_forever(scope, &changed);
        join4(
            watch(secret),
            watch(Scope::named::<MutatingWebhookConfiguration>(name)),
            watch(Scope::named::<ValidatingWebhookConfiguration>(name)),
            self.reconcile_forever(&changed),
        )
        .await;
    }

    /// Syncs the CA and renews the leaf, periodically and whenever `changed` is notified.
    async fn reconcile_forever(&self, changed: &Notify) {
        let period = (self.lifetimes.overlap / 4).min(self.lifetimes.leaf / 8).min(Duration::from_secs(30));
        let mut state = State::default();
        loop {
            let synced = self.sync(&mut state).await;
            // The leaf is signed by the CA in memory, so it is renewed even if the API server is unreachable.
            let outcome = synced.and(self.renew_leaf(&mut state));
            if let Err(error) = &outcome {
                tracing::error!(error = format!("{error:#}"), "could not renew or publish the certificates");
            }
            let wait = if outcome.is_ok() { period } else { period.min(Duration::from_secs(2)) };
            let _ = tokio::time::timeout(wait, changed.notified()).await;
            // This pause prevents a busy loop if something else keeps rewriting `caBundle`.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Reads the CA Secret, creates or rotates the CA if needed, and publishes its bundle as `caBundle`.
    async fn sync(&self, state: &mut State) -> anyhow::Result<()> {
        let (cluster, release) = (self.cluster, &self.installation.name);
        let secrets = Api::<Secret>::namespaced(cluster.client.clone(), &self.installation.namespace);
        let (name, now) = (self.secret_name(), Timestamp::now());
        let live = self.cluster.live();
        let stored = live.call("read the CA Secret", secrets.get_opt(&name)).await?;
        let next = match (&stored, &state.authority) {
            (Some(secret), _) => {
                let authority =
                    Authority::from_data(&secret.data.clone().unwrap_or_default()).with_context(|| {
                        format!("the Secret {name} is damaged; delete it to have a new CA made")
                    })?;
                let is_published = state.is_published
                    && state.authority.as_ref().map(Authority::bundle) == Some(authority.bundle());
                state.authority.insert(authority).advanced(is_published, now, self.lifetimes)?
            }
            // An administrator asks for a new CA by deleting the Secret. The remembered CA is written back with the new one,
            // so that it can keep signing during the overlap.
            (None, Some(remembered)) => Some(remembered.announcing(now, self.lifetimes)?),
            (None, None) => {
                let [_, validating] = registrations::both(cluster, release).await?;
                let trusted =
                    validating.webhooks.first().and_then(registrations::ca_bundle).map(str::to_owned);
                Some(Authority::first(trusted, now, self.lifetimes)?)
            }
        };
        state.is_published = false;
        if let Some(next) = next {
            let mut secret = stored.unwrap_or_default();
            secret.metadata.name = Some(name);
            secret.data = Some(next.to_data());
            if live.put("write the CA Secret", &secrets, &secret).await? == WriteOutcome::Conflict {
                // Another replica wrote the Secret first. The watch will report that and trigger another sync.
                return Ok(());
            }
            tracing::info!("wrote the CA Secret");
            state.authority = Some(next);
        }
        let bundle = state.authority.as_ref().map(Authority::bundle).unwrap_or_default();
        registrations::publish(cluster, release, &bundle).await?;
        state.is_published = true;
        Ok(())
    }

    fn renew_leaf(&self, state: &mut State) -> anyhow::Result<()> {
        let Some(Authority { signer, .. }) = &state.authority else { return Ok(()) };
        let now = Timestamp::now();
        let is_wanted = match &state.leaf {
            // The first leaf lets the replica become ready, so it is not issued until the CA is in `caBundle`.
            None => state.is_published,
            Some((leaf, signed_by)) => *signed_by != signer.certificate || issue::is_due(leaf, now),
        };
        if is_wanted {
            let Installation { name, namespace } = self.installation;
            let leaf = issue::leaf(signer, &[format!("{name}.{namespace}.svc")], now, self.lifetimes.leaf)?;
            self.serving.install(&leaf)?;
            state.leaf = Some((leaf.certificate, signer.certificate.clone()));
        }
        Ok(())
    }

    fn secret_name(&self) -> String {
        format!("{}-ca", self.installation.name)
    }
}
