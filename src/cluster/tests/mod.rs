//! The watches and the cache, on a paused clock, and the records that they read.

pub mod fake_api;

use fake_api::{seconds, start, template};
use serde_json::{Value, json};

use super::{Cluster, Stored};
use crate::model::{Answer, Left, TargetKey, TargetKeys, TargetType};
use crate::policy::{ClusterFacts, Freshness};

/// The names of the objects that a rule would get as candidates for the same target as `name`.
async fn candidates(cluster: &Cluster, name: &str) -> Answer<Vec<String>> {
    let object = cluster.cache.all_objects().into_iter().find(|it| it.name == name).unwrap();
    let (live, mut names) = (cluster.live(), Vec::new());
    for keys in TargetKeys::of(&object).name.into_iter().flat_map(TargetKey::possible_aliases) {
        names.extend(live.candidates(TargetType::Template, keys).await?.iter().map(|it| it.name.clone()));
    }
    names.sort();
    Ok(names)
}

fn names(cluster: &Cluster) -> Vec<String> {
    cluster.cache.all_objects().iter().map(|it| it.name.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_noticed_within_30_seconds_and_resumes_without_a_list() {
    for quiet_for in [600, 603, 606, 609] {
        let (api, _, cluster) = start(json!({})).await;
        api.lock().put("templates", template("team-a", "first"));
        seconds(quiet_for).await;
        assert_eq!(cluster.cache.unready_reason(), None, "a quiet watch is not a silent one");

        api.lock().silent = vec!["templates"];
        api.lock().put("templates", template("team-a", "second"));
        seconds(21).await;
        assert_eq!(cluster.cache.unready_reason(), Some("the API server has stopped answering a watch"));
        assert!(candidates(&cluster, "first").await.unwrap_err().to_string().contains("not synced"));

        api.lock().silent.clear();
        assert_eq!(candidates(&cluster, "first").await.unwrap(), ["first"]);
        assert_eq!(
            (names(&cluster), cluster.cache.unready_reason()),
            (vec!["first".into(), "second".into()], None)
        );
        assert_eq!(api.lock().calls("LIST", "templates"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_watch_leaves_the_replica_ready_and_lists_again_only_if_it_cannot_resume() {
    for (is_compacted, lists) in [(false, 1), (true, 2)] {
        let (api, _, cluster) = start(json!({})).await;
        for name in ["gone", "stays"] {
            api.lock().put("templates", template("team-a", name));
        }
        seconds(1).await;
        api.lock().failing = vec!["templates"];
        seconds(60).await;
        api.lock().remove("templates", "gone");
        if is_compacted {
            api.lock().compact();
        }
        assert_eq!(cluster.cache.unready_reason(), None);
        assert!(candidates(&cluster, "stays").await.is_err());

        api.lock().failing.clear();
        cluster.cache.wait_until_synced(Some(TargetType::Template)).await;
        assert_eq!((names(&cluster), cluster.cache.was_deleted("gone")), (vec!["stays".into()], true));
        assert_eq!(api.lock().calls("LIST", "templates"), lists);
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_is_not_read_from_a_cache_that_is_behind() {
    let (api, _, cluster) = start(json!({})).await;
    api.lock().failing = vec!["namespaces"];
    seconds(1).await;
    api.lock().put(
        "namespaces",
        json!({ "metadata": { "name": "team-a", "annotations": { "coder.com/deletion-policy": "retain" } } }),
    );
    api.lock().failing.clear();
    assert!(cluster.live().namespace("team-a", Freshness::Cached).await.unwrap().annotations.retains());
}

#[tokio::test(start_paused = true)]
async fn a_deeply_nested_object_is_cached_like_any_other() {
    let (api, _, cluster) = start(json!({})).await;
    let mut deep = template("team-a", "deep");
    deep["spec"]["values"] = (0..200).fold(json!(1), |inner, _| json!([inner]));
    api.lock().put("templates", deep);
    seconds(1).await;
    assert_eq!(candidates(&cluster, "deep").await.unwrap(), ["deep"]);
}

#[tokio::test(start_paused = true)]
async fn candidates_leave_out_the_same_name_in_an_organization_that_is_surely_another() {
    let (api, _, cluster) = start(json!({})).await;
    let uuid = "00000000-0000-0000-0000-0000000000a1";
    for (name, organization) in [("a", "acme"), ("b", "ACME"), ("c", "globex"), ("d", "default"), ("e", uuid)]
    {
        let mut object = template("team-a", name);
        object["spec"] = json!({ "name": "python", "organization": organization });
        api.lock().put("templates", object);
    }
    seconds(1).await;
    assert_eq!(candidates(&cluster, "a").await.unwrap(), ["a", "b", "d", "e"]);
    api.lock().remove("templates", "b");
    seconds(1).await;
    assert_eq!(candidates(&cluster, "e").await.unwrap(), ["a", "c", "d", "e"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_accepted_and_then_stalls_stays_silent() {
    let (api, _, cluster) = start(json!({})).await;
    api.lock().stalling = vec!["templates"];
    seconds(21).await;
    for _ in 0..60 {
        assert!(cluster.cache.unready_reason().is_some());
        seconds(1).await;
    }
    api.lock().stalling.clear();
    seconds(20).await;
    assert!(cluster.cache.is_synced("templates.example.com"));
}

#[test]
fn the_ownerships_of_earlier_versions_open_whole() {
    let records: Vec<Value> = serde_saphyr::from_str(include_str!("ownerships.yaml")).unwrap();
    let open = |record: &Value| {
        let ownership = Stored::encode(record).unwrap().as_ownership().unwrap();
        assert_eq!(json!([ownership.spec, ownership.status]), json!([record["spec"], record["status"]]));
        ownership.left()
    };
    assert_eq!(Vec::from_iter(records.iter().map(open)), [Left::Leaked, Left::Retained]);
}
