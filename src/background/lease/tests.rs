//! When the Lease is written and when it is stale, on a paused clock.

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::json;

use super::*;
use crate::cluster::Installation;
use crate::cluster::tests::fake_api::{FakeApi, seconds, start};
use crate::coder::Coder;

/// The probe is a dry run on this resource.
const PROBED: &str = "lifecyclestatuses";

/// Runs one replica's election, and nothing else, until just after its first write.
async fn start_election() -> FakeApi {
    let (api, config, cluster) =
        start(json!({ "deployments": { "prod": { "url": "http://127.0.0.1:1" } } })).await;
    let coder = Arc::new(Coder::new(&config, None).unwrap());
    let installation = Installation { name: "release".into(), namespace: "ours".into() };
    let background = Background { config, cluster, coder, installation, leading: Default::default() };
    tokio::spawn(async move {
        Election::new(&background, &Progress::default()).run().await;
    });
    seconds(1).await;
    api
}

/// Waits, and returns how often the Lease was written meanwhile and whether it was renewed.
async fn watch_for(api: &FakeApi, count: u64) -> (usize, bool) {
    let renewed = || api.lock().get("leases", "release")["spec"]["renewTime"].take();
    let writes = || api.lock().calls("PUT", "leases");
    let before = (writes(), renewed());
    seconds(count).await;
    (writes() - before.0, renewed() != before.1)
}

#[tokio::test(start_paused = true)]
async fn the_leader_renews_every_10_seconds() {
    let api = start_election().await;
    for _ in 0..10 {
        assert_eq!(watch_for(&api, 8).await, (0, false));
        assert_eq!(watch_for(&api, 2).await, (1, true));
    }
}

#[tokio::test(start_paused = true)]
async fn while_the_probe_fails_only_the_heartbeat_goes_on_and_a_repair_shows_within_2_seconds() {
    let api = start_election().await;
    api.lock().failing = vec![PROBED];
    for _ in 0..10 {
        assert_eq!(watch_for(&api, 10).await, (1, false));
    }
    api.lock().failing.clear();
    assert_eq!(watch_for(&api, 2).await, (1, true));
}

#[test]
fn the_lease_is_stale_60_seconds_after_its_last_renewal() {
    let renewed = Timestamp::constant(1_800_000_000, 0);
    let mut lease = Lease::default();
    assert!(!is_fresh(&lease, renewed));
    lease.spec.get_or_insert_default().renew_time = Some(MicroTime(renewed));
    assert_eq!([59, 60].map(|age| is_fresh(&lease, renewed + SignedDuration::from_secs(age))), [true, false]);
}
