//! Reports the kinds whose status nobody in `controllers` may write, because the status guard is off for those.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::metrics::METRICS;
use crate::model::Kind;

/// For each unguarded resource, the namespace in which that was last seen.
static UNGUARDED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub fn unguarded_namespace(kind: &Kind) -> Option<String> {
    UNGUARDED.lock().get(&kind.resource).cloned()
}

pub fn report_status_guard(kind: &Kind, namespace: &str, is_guarded: bool) {
    METRICS.status_unguarded.get_or_create(&[("resource", kind.resource.clone())]).set((!is_guarded).into());
    if is_guarded {
        UNGUARDED.lock().remove(&kind.resource);
    } else if UNGUARDED.lock().insert(kind.resource.clone(), namespace.to_owned()).is_none() {
        tracing::error!(
            resource = kind.resource,
            namespace,
            "nobody in `controllers` may update this kind's status, so the status guard is off for it; \
             list its controller's exact username"
        );
    }
}
