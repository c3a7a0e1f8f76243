//! The findings that somebody who may see only one namespace cannot work out, and gets from its LifecycleStatus.

use crate::cluster::crds::Summary;
use crate::model::{Code, Finding, Object};

/// These depend on ownerships, on Secrets, on objects in other namespaces, or on whether other namespaces have tenants.
const NEED_THE_WHOLE_CLUSTER: [Code; 6] =
    [Code::AlreadyOwned, Code::Exists, Code::NotFound, Code::Stuck, Code::Tenant, Code::Unverified];

pub fn add_published(status: Option<&Summary>, object: &Object, findings: &mut Vec<Finding>) {
    let published = status.iter().flat_map(|it| &it.findings);
    for it in published.filter(|it| it.kind == object.kind.name && it.name == object.name) {
        let code = Code::parse(&it.code).filter(|code| NEED_THE_WHOLE_CLUSTER.contains(code));
        let code = code.filter(|code| findings.iter().all(|own| own.code != *code));
        findings.extend(code.map(|code| code.because(&it.message)));
    }
}
