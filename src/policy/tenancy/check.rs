//! The tenant check, and finding a target by ID inside a tenant.

use std::iter::once;

use serde_json::json;

use super::{Tenancy, control_plane};
use crate::model::{
    Answer, Code, Declared, Labels, Object, Quoted, Requester, Target, TargetId, UNKNOWN_NAMESPACE,
    Unavailable, base_url,
};
use crate::policy::{Access, Checked, Facts, Failure, Freshness, Verdict};

/// The target that an object declares, together with the tenant in which to look for it.
pub struct Lookup<'a> {
    facts: Facts<'a>,
    pub tenancy: Tenancy<'a>,
    pub declared: Declared,
}

impl<'a> Lookup<'a> {
    /// `None` if the object declares no target, or has no tenant.
    pub async fn of(facts: Facts<'a>, object: &Object) -> Answer<Option<Self>> {
        let tenancy = super::tenancy(facts, object, Freshness::Fresh).await?;
        Ok(tenancy.zip(object.declared()).map(|(tenancy, declared)| Self { facts, tenancy, declared }))
    }

    /// The target that has the declared name, which may be another tenant's.
    pub async fn by_name(&self) -> Answer<Option<Target>> {
        self.facts.coder.target_by_name(&self.tenancy.deployment, &self.declared).await
    }

    /// The live target with this ID, which may be another tenant's.
    pub async fn by_id(&self, id: TargetId) -> Answer<Option<Target>> {
        let Self { facts, tenancy, declared } = self;
        let organizations =
            Vec::from_iter(declared.organization.iter().chain(tenancy.organizations()).cloned());
        let target = facts.coder.target_by_id(&tenancy.deployment, declared.target_type, id, &organizations);
        Ok(target.await?.filter(|target| !target.deleting))
    }

    pub fn covers(&self, target: &Target) -> bool {
        self.tenancy.covers(self.declared.target_type, &target.scope)
    }
}

/// A check that passes may still have a warning, which is the verdict that comes with the look-up.
pub async fn check_tenant<'a>(
    facts: Facts<'a>,
    object: &Object,
    declared: Declared,
) -> Checked<(Lookup<'a>, Verdict)> {
    let (tenancy, surely) = check_declared_tenant(facts, object, &declared).await?;
    let unknown_url = control_plane::check_control_plane(facts, object, &tenancy.deployment).await?;
    if surely
        || tenancy.covers(declared.target_type, &facts.coder.scope(&tenancy.deployment, &declared).await?)
    {
        return Ok((
            Lookup { facts, tenancy, declared },
            Verdict::warning(unknown_url.map(|finding| finding.text)),
        ));
    }
    Err(outside_tenant(object, &declared, &tenancy))
}

/// As much of the check as the configuration decides, and whether that was all of it.
pub async fn check_declared_tenant<'a>(
    facts: Facts<'a>,
    object: &Object,
    declared: &Declared,
) -> Checked<(Tenancy<'a>, bool)> {
    if object.namespace == UNKNOWN_NAMESPACE {
        return Err(Unavailable::Offline(UNKNOWN_NAMESPACE).into());
    }
    let Some(tenancy) = super::tenancy(facts, object, Freshness::Fresh).await? else {
        let labels = super::labels(facts, &object.namespace, Freshness::Fresh).await?;
        return Err(no_tenancy(facts, object, &labels));
    };
    if declared.target_type.has_owner() && declared.owner.is_none() {
        let text = "the workspace's owner must be named, since \"me\" and no owner both depend on whose token is \
                    used; write a username or a UUID";
        return Err(Code::Tenant.because(text).into());
    }
    match tenancy.covers_declared(declared) {
        Some(false) => Err(outside_tenant(object, declared, &tenancy)),
        covered => Ok((tenancy, covered.is_some())),
    }
}

fn no_tenancy(facts: Facts<'_>, object: &Object, labels: &Labels) -> Failure {
    let (namespace, identity) = (Quoted(&object.namespace), &object.identity);
    let text = if facts.config.tenants_of(&object.namespace, labels).next().is_none() {
        let has_selector = facts.config.reads_labels_of(&object.namespace);
        let label = if has_selector { "give it a tenant's label, or " } else { "" };
        format!(
            "no tenant entry covers namespace {namespace}; ask an administrator to {label}add one under `tenants`"
        )
    } else if facts.config.tenants_of(&object.namespace, labels).all(|tenant| tenant.deployment.is_none()) {
        let kind = &object.kind;
        match (&kind.url, &kind.control_plane) {
            (Some(_), _) => format!(
                "{} leads to no control plane that this namespace may use, and the webhook calls no address that an \
                 object names. Correct the URL, or {}",
                Quoted(&identity.url),
                values_that_cover(facts, object, &identity.url, "")
            ),
            (None, Some(field)) => format!(
                "{field} is {}, which is no control plane that this namespace may use; correct it, or ask an \
                 administrator to change `tenants`",
                Quoted(&identity.control_plane)
            ),
            (None, None) => format!(
                "a {} names no control plane, so its Coder is unknown; {}",
                kind.name,
                values_that_cover(facts, object, "", "")
            ),
        }
    } else {
        match object.kind.url {
            Some(_) => format!(
                "{} is not the URL of a Coder that namespace {namespace} may use. Correct the URL, or ask an administrator to add \
                 it to the deployment's `aliases`",
                Quoted(&identity.url)
            ),
            None => format!(
                "the webhook cannot tell which Coder this object belongs to, because the tenant entries of namespace {namespace} \
                 name none for it, or several. Check the name of its control plane, or ask an administrator to change `tenants`"
            ),
        }
    };
    Code::Tenant.because(text).into()
}

/// The end of a sentence, with the chart values that put the object into a configured deployment at `url`.
pub fn values_that_cover(facts: Facts<'_>, object: &Object, url: &str, control_plane: &str) -> String {
    let (name, url) =
        (&object.namespace, base_url(url).map_or("https://coder.example.com/".into(), String::from));
    let mut entry = json!({ "namespaces": [name], "deployment": name });
    match object.declared().and_then(|declared| declared.organization) {
        Some(organization) => entry["organizations"] = json!([organization.text()]),
        None => entry["deploymentWide"] = true.into(),
    }
    // The empty name selects the objects that name no control plane, so that the others keep their own.
    entry["controlPlane"] = control_plane.into();
    // Setting `tenants` ends the default entry, which the other namespaces still need.
    let default =
        facts.config.has_default_tenants.then(|| json!({ "namespaces": ["*"], "deploymentWide": true }));
    let config = json!({ "deployments": { name: { "url": url } }, "tenants": Vec::from_iter(once(entry).chain(default)) });
    let values = json!({ "config": config, "tokens": { name: { "secretName": format!("{name}-token") } } });
    format!(
        "ask an administrator to put a Coder token into a Secret, and to add this to the chart's values: {values}"
    )
}

fn outside_tenant(object: &Object, declared: &Declared, tenancy: &Tenancy<'_>) -> Failure {
    let remedy = if declared.target_type.has_organization() {
        let own: Vec<String> = tenancy.organizations().take(8).map(ToString::to_string).collect();
        let and_owner = if declared.target_type.has_owner() { " and one of its owners" } else { "" };
        match own.is_empty() {
            true => "ask an administrator to allow that in `tenants`".to_owned(),
            false => format!(
                "use one of its organizations ({}){and_owner}, or ask an administrator to change `tenants`",
                own.join(", ")
            ),
        }
    } else {
        "it has no organization, so an administrator must set deploymentWide: true on the tenant entry"
            .to_owned()
    };
    Code::Tenant
        .because(format!("namespace {} may not hold {declared}; {remedy}", Quoted(&object.namespace)))
        .into()
}

/// A write of a Namespace whose labels choose another tenant. Only a cluster-wide binding gives the right to that, or
/// whoever has every verb in their own namespace could choose its tenant.
pub async fn check_assigner(facts: Facts<'_>, name: &str, requester: &Requester) -> Checked<Verdict> {
    let access = Access { verb: "assign-tenant", resource: "namespaces", name, ..Access::default() };
    if facts.cluster.allows(requester, access).await? {
        let warning =
            "these labels change the namespace's tenant, and with it the Coder objects that it may hold";
        return Ok(Verdict::warning([warning.to_owned()]));
    }
    let text = format!(
        "these labels change the namespace's tenant, which {} may not do: that takes the verb \"assign-tenant\" on \
         namespaces; ask for a ClusterRoleBinding to the ClusterRole {}-tenant-assigner",
        Quoted(&requester.username),
        facts.config.release
    );
    Err(Code::Tenant.because(text).into())
}
