//! The background work, on a paused clock.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::cluster::tests::fake_api::{FakeApi, now, seconds, start, template};
use crate::coder::fake::FakeCoder;
use crate::model::{
    AUTO_DETACHED, Answer, BuildInfo, Declared, LINGER_FINALIZER, Reference, Scope, Target, TargetId,
    TargetType, Unavailable,
};
use crate::policy::{CoderFacts, Freshness};

const OWNERSHIPS: &str = "coderownerships";

async fn start_background(changes: Value) -> FakeApi {
    let (api, config, cluster) = start(changes).await;
    tokio::spawn(spawn_reconciler(&config, &cluster).run(CancellationToken::new()));
    seconds(1).await;
    api
}

/// A replica that does not lead.
fn spawn_reconciler(config: &Arc<Config>, cluster: &Arc<Cluster>) -> Arc<Background> {
    let background = Arc::new(Background {
        config: Arc::clone(config),
        cluster: Arc::clone(cluster),
        coder: Arc::new(Coder::new(config, None).unwrap()),
        installation: Installation { name: "release".into(), namespace: "ours".into() },
        leading: Default::default(),
    });
    let shared = Arc::clone(&background);
    tokio::spawn(async move { reconciler::run(&shared).await });
    background
}

/// A configuration whose client needs no CA certificates. It has no token, so it calls nothing.
fn local_coder() -> Value {
    json!({ "deployments": { "prod": { "url": "http://127.0.0.1:1" } } })
}

fn holder(namespace: &str, id: &str) -> Value {
    let mut object = template(namespace, id);
    object["status"]["id"] = id.into();
    object
}

/// A verified adoption by [`holder`].
fn adoption(deployment: &str, namespace: &str, id: &str) -> Value {
    let condition = |name| json!({ "type": name, "status": "True", "reason": "Checked", "lastTransitionTime": Timestamp::now() });
    json!({
        "metadata": { "name": format!("{deployment}.template.{id}") },
        "spec": {
            "target": { "deployment": deployment, "deploymentID": "00000000-0000-0000-0000-00000000db00", "type": "template", "id": id, "name": id },
            "holder": { "group": "example.com", "kind": "Template", "namespace": namespace, "name": id, "uid": id },
            "origin": "Adopted", "requestedBy": "",
        },
        "status": { "conditions": [condition("Bound"), condition("Verified")] },
    })
}

fn condition(api: &FakeApi, deployment: &str, id: &str, position: usize) -> Value {
    api.lock().get(OWNERSHIPS, &format!("{deployment}.template.{id}"))["status"]["conditions"][position]["status"].clone()
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_ownership_stays_and_the_others_are_made_retried_and_released() {
    let api = start_background(local_coder()).await;
    let [broken, id] = [(); 2].map(|()| uuid::Uuid::new_v4().to_string());
    let mut unreadable = adoption("prod", "team-a", &broken);
    unreadable["spec"]["origin"] = "FromTheFuture".into();
    let unreadable = api.lock().put(OWNERSHIPS, unreadable);
    api.lock().put("templates", holder("team-a", &broken));
    seconds(1).await;

    api.lock().failing = vec!["templates"];
    api.lock().put("templates", holder("team-a", &id));
    seconds(10).await;
    api.lock().failing.clear();
    seconds(5).await;
    assert_eq!(condition(&api, "prod", &id, 0), "True");

    api.lock().failing = vec![OWNERSHIPS];
    api.lock().remove("templates", &id);
    seconds(10).await;
    api.lock().failing.clear();
    seconds(5).await;
    assert_eq!(condition(&api, "prod", &id, 0), "False");
    assert_eq!(api.lock().get(OWNERSHIPS, &format!("prod.template.{broken}")), unreadable);
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_stale_once_verification_has_stalled_for_the_tolerance() {
    let api = start_background(local_coder()).await;
    let renewed = || api.lock().get("leases", "release")["spec"]["renewTime"].take();
    let is_renewed_within = async |count| {
        let before = renewed();
        seconds(count).await;
        renewed() != before
    };
    api.lock().silent = vec![OWNERSHIPS];
    seconds(500).await;
    assert!(is_renewed_within(12).await);
    seconds(600 - 512 - u64::from(LEASE_DURATION.unsigned_abs())).await;
    let writes = api.lock().calls("PUT", "leases");
    assert!(!is_renewed_within(120).await);
    assert!(api.lock().calls("PUT", "leases") > writes + 10, "the leader has to go on leading");

    api.lock().silent.clear();
    assert!(is_renewed_within(12).await);
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_clock_differs_is_followed_while_it_writes_and_replaced_once_it_stops() {
    for skew in [-3600, 3600] {
        let api = start_background(local_coder()).await;
        let leader = || api.lock().get("leases", "release")["spec"]["holderIdentity"].take();
        for beat in 0..6 {
            let heartbeat = Timestamp::now() + jiff::SignedDuration::from_secs(skew + beat);
            let metadata = json!({ "name": "release", "annotations": { "lifecycle.coder.com/leader-heartbeat": heartbeat } });
            api.lock().put("leases", json!({ "metadata": metadata, "spec": { "holderIdentity": "other" } }));
            seconds(10).await;
            assert_eq!(leader(), "other");
        }
        seconds(20).await;
        assert_ne!(leader(), "other");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_cluster_is_not_written_to_and_a_burst_is_one_status_write() {
    let api = start_background(local_coder()).await;
    seconds(4).await;
    (0..50).for_each(|n| drop(api.lock().put("templates", template("team-a", &format!("t{n}")))));
    seconds(4).await;
    assert_eq!(api.lock().get("lifecyclestatuses", "default")["status"]["objects"]["total"], 50);
    seconds(300).await;
    assert_eq!(api.lock().calls("PUT", "lifecyclestatuses"), 0, "the first write already had all of them");
}

#[tokio::test(start_paused = true)]
async fn a_detach_is_undone_after_20_seconds_and_a_deletion_lingers_for_4() {
    let api = start_background(local_coder()).await;
    for name in ["refused", "deleted"] {
        let mut object = template("team-a", name);
        object["metadata"]["finalizers"] = json!([LINGER_FINALIZER]);
        object["metadata"]["annotations"] =
            json!({ "coder.com/detach": "true", AUTO_DETACHED: "example.com/cleanup" });
        api.lock().put("templates", object);
    }
    let finalizers = || {
        ["refused", "deleted"]
            .map(|name| api.lock().get("templates", name)["metadata"]["finalizers"][0].clone())
    };
    seconds(5).await;
    let mut deleted = api.lock().get("templates", "deleted");
    deleted["metadata"]["deletionTimestamp"] = json!(now());
    api.lock().put("templates", deleted);
    for (wait, expected) in [
        (3, json!([LINGER_FINALIZER, LINGER_FINALIZER])),
        (2, json!([LINGER_FINALIZER, null])),
        (9, json!([LINGER_FINALIZER, null])),
        (2, json!(["example.com/cleanup", null])),
    ] {
        seconds(wait).await;
        assert_eq!(json!(finalizers()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn undos_that_hang_delay_no_deletion() {
    let api = start_background(local_coder()).await;
    let lingering = |name: &str| {
        let mut object = template("team-a", name);
        object["metadata"]["finalizers"] = json!([LINGER_FINALIZER]);
        object["metadata"]["annotations"] =
            json!({ "coder.com/detach": "true", AUTO_DETACHED: "example.com/cleanup" });
        object
    };
    (0..20).for_each(|n| drop(api.lock().put("templates", lingering(&format!("refused-{n}")))));
    seconds(19).await;
    api.lock().hanging = vec!["refused"];
    seconds(3).await;
    let mut deleted = lingering("deleted");
    deleted["metadata"]["deletionTimestamp"] = json!(now());
    api.lock().put("templates", deleted);
    seconds(5).await;
    let finalizers = |name| api.lock().get("templates", name)["metadata"]["finalizers"].take();
    assert_eq!([finalizers("deleted"), finalizers("refused-0")], [json!([]), json!([LINGER_FINALIZER])]);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_written_back_makes_every_replica_linger_again() {
    let (api, config, cluster) =
        start(json!({ "kinds": { "templates.example.com": { "cleanupRecord": "record-" } } })).await;
    let mut object = template("team-a", "deleted");
    object["metadata"]["finalizers"] = json!([LINGER_FINALIZER]);
    object["metadata"]["annotations"] =
        json!({ "coder.com/detach": "true", "coder.com/deletion-policy": "retain" });
    object["metadata"]["deletionTimestamp"] = json!(now());
    api.lock().put("templates", object);
    // The second replica is one second behind the first.
    for _ in 0..2 {
        spawn_reconciler(&config, &cluster);
        seconds(1).await;
    }
    seconds(1).await;
    api.lock().put("configmaps", json!({ "metadata": { "name": "record-deleted" } }));
    let state = || {
        let api = api.lock();
        (
            api.get("configmaps", "record-deleted").is_null(),
            api.get("templates", "deleted")["metadata"]["finalizers"].clone(),
        )
    };
    // A replica finds the record when the first grace ends, one second from now.
    seconds(4).await;
    assert_eq!(state(), (true, json!([LINGER_FINALIZER])));
    seconds(2).await;
    assert_eq!(state(), (true, json!([])));
}

/// A Coder in which the deployment `slow` can be made to hang until the session's deadline.
#[derive(Clone)]
struct Hanging(Arc<(FakeCoder, AtomicBool)>);

#[async_trait]
impl CoderFacts for Hanging {
    async fn scope(&self, _: &str, _: &Declared) -> Answer<Scope> {
        pending().await
    }

    async fn target_by_name(&self, _: &str, _: &Declared) -> Answer<Option<Target>> {
        pending().await
    }

    async fn target_by_id(
        &self,
        deployment: &str,
        of: TargetType,
        id: TargetId,
        within: &[Reference],
    ) -> Answer<Option<Target>> {
        let (coder, hangs) = &*self.0;
        if deployment == "slow" && hangs.load(Ordering::SeqCst) {
            seconds(10).await;
            return Err(Unavailable::Failed("it hangs".into()));
        }
        coder.target_by_id(deployment, of, id, within).await
    }

    async fn build_info(&self, deployment: &str, freshness: Freshness) -> Answer<BuildInfo> {
        self.0.0.build_info(deployment, freshness).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_hanging_deployment_lapses_on_time_and_unverifies_nothing_in_another() {
    let tenant = |namespace, deployment| json!({ "namespaces": [namespace], "deployment": deployment, "organizations": ["acme"] });
    let (api, config, cluster) = start(json!({
        "adoptionTolerance": "60s",
        "deployments": { "slow": { "url": "http://127.0.0.1:1" } },
        "tenants": [tenant("team-a", "prod"), tenant("team-b", "slow")],
    }))
    .await;
    let mut coder = FakeCoder::default();
    let [healthy, slow] = [("prod", "team-a"), ("slow", "team-b")].map(|(deployment, namespace)| {
        let ids: Vec<String> = (0..80).map(|_| coder.template("any")).collect();
        for id in &ids {
            api.lock().put("templates", holder(namespace, id));
            api.lock().put(OWNERSHIPS, adoption(deployment, namespace, id));
        }
        ids
    });
    let coder = Hanging(Arc::new((coder, true.into())));
    let session = coder.clone();
    tokio::spawn(
        async move { verifier::run(&config, &cluster, &Progress::default(), || session.clone()).await },
    );
    let all = |deployment, ids: &[String], status| {
        ids.iter().all(|id| condition(&api, deployment, id, 1) == status)
    };

    seconds(55).await;
    assert!(all("slow", &slow, "True"));
    seconds(10).await;
    assert!(all("slow", &slow, "Unknown"));
    seconds(300).await;
    assert!(all("prod", &healthy, "True"));
    assert_eq!(api.lock().calls("PUT", OWNERSHIPS), slow.len());

    coder.0.1.store(false, Ordering::SeqCst);
    seconds(60).await;
    assert!(all("slow", &slow, "True"));
}

#[tokio::test(start_paused = true)]
async fn keys_that_keep_failing_delay_no_other() {
    let api = start_background(local_coder()).await;
    api.lock().failing = vec!["customresourcedefinitions"];
    for id in [(); 40].map(|()| uuid::Uuid::new_v4().to_string()) {
        let mut ownership = adoption("prod", "team-a", &id);
        ownership["spec"]["holder"]["kind"] = "Workspace".into();
        api.lock().put(OWNERSHIPS, ownership);
    }
    seconds(30).await;
    let id = uuid::Uuid::new_v4().to_string();
    api.lock().put("templates", holder("team-a", &id));
    seconds(2).await;
    assert_eq!(condition(&api, "prod", &id, 0), "True");
}
