//! Looks up organizations, users and targets in Coder. It allows for the quirks of Coder's routes, such as a 404 that
//! can mean "not permitted" and deleted objects that are still returned by ID.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::json;
use tokio::time::timeout_at;
use uuid::Uuid;

use super::endpoint::Call::{Get, Post};
use super::wire::{PrincipalJson, Regions, TargetJson, TargetList};
use super::{Session, failed, misconfigured, unaskable};
use crate::model::{
    Answer, BuildInfo, ControlPlane, Declared, Principal, Quoted, Reference, Right, Route, Scope, Target,
    TargetId, TargetType,
};
use crate::policy::{CoderFacts, Freshness};

#[derive(Clone, Copy)]
struct Lookup<'a> {
    session: &'a Session<'a>,
    deployment: &'a str,
}

/// The URL path segment of organizations or of users, and the name of their resource in Coder's RBAC.
type Directory = (&'static str, &'static str);
const ORGANIZATIONS: Directory = ("organizations", "organization");
const USERS: Directory = ("users", "user");

#[async_trait]
impl CoderFacts for Session<'_> {
    async fn scope(&self, deployment: &str, declared: &Declared) -> Answer<Scope> {
        Lookup { session: self, deployment }
            .scope(declared.organization.as_ref(), declared.owner.as_ref())
            .await
    }

    async fn target_by_name(&self, deployment: &str, declared: &Declared) -> Answer<Option<Target>> {
        Lookup { session: self, deployment }.by_name(declared).await
    }

    async fn target_by_id(
        &self,
        deployment: &str,
        target_type: TargetType,
        id: TargetId,
        organizations: &[Reference],
    ) -> Answer<Option<Target>> {
        Lookup { session: self, deployment }.by_id(target_type, id, organizations).await
    }

    async fn build_info(&self, deployment: &str, freshness: Freshness) -> Answer<BuildInfo> {
        let call = Get(&["buildinfo"], None);
        let info = match freshness {
            Freshness::Fresh => self.ask(deployment, call).await?,
            Freshness::Cached => self.ask_or_recall(deployment, call, |_| true).await?,
        };
        info.ok_or_else(|| failed(deployment, "does not say which deployment it is"))
    }

    async fn is_starting(&self, deployment: &str) -> bool {
        let Some((all, (namespace, name))) =
            self.coder.control_planes.as_ref().zip(ControlPlane::of_deployment(deployment))
        else {
            return false;
        };
        timeout_at(self.deadline, all.cluster.is_starting(namespace, name)).await.unwrap_or(false)
    }
}

impl Lookup<'_> {
    async fn scope(self, organization: Option<&Reference>, owner: Option<&Reference>) -> Answer<Scope> {
        let mut scope = Scope::default();
        if let Some(organization) = organization {
            scope.organization = self.principal(ORGANIZATIONS, organization).await?;
        }
        if let Some(owner) = owner {
            scope.owner = self.principal(USERS, owner).await?;
        }
        Ok(scope)
    }

    async fn principal(self, directory: Directory, reference: &Reference) -> Answer<Option<Principal>> {
        let Some(found) = self.fetch_principal(directory, reference).await? else {
            return self.confirm_readable(&[&[("read", directory.1)]], None).await.map(|()| None);
        };
        if !matches!(reference, Reference::Id(_)) || found.is_default {
            return Ok(Some(found));
        }
        // Fetched by ID, a deleted organization or user looks like a live one. Only a live one is also found by name.
        let by_name = self.fetch_principal(directory, &Reference::Name(found.name.clone())).await?;
        Ok(by_name.filter(|live| live.id == found.id))
    }

    async fn fetch_principal(
        self,
        directory @ (collection, _): Directory,
        reference: &Reference,
    ) -> Answer<Option<Principal>> {
        if let Reference::Name(name) = reference {
            self.refuse_uuid_as_name(name)?;
        }
        let path = [collection, &reference.text()];
        let found: Option<PrincipalJson> = match directory {
            ORGANIZATIONS => self.session.ask_or_recall(self.deployment, Get(&path, None), |_| true).await?,
            _ => self.session.ask(self.deployment, Get(&path, None)).await?,
        };
        match found.map(Principal::from) {
            Some(other) if !reference.names(&other) => Err(self.other_object()),
            found => Ok(found),
        }
    }

    async fn by_name(self, declared: &Declared) -> Answer<Option<Target>> {
        let (target_type, descriptor) = (declared.target_type, declared.target_type.descriptor());
        let scope = self.scope(declared.organization.as_ref(), declared.owner.as_ref()).await?;
        let is_named =
            |actual: &str| target_type.unique_name(actual) == target_type.unique_name(&declared.name);
        let name = match descriptor.by_name {
            _ if descriptor.shadowed_names.contains(&declared.name.as_str()) => {
                let name = Quoted(&declared.name);
                return Err(unaskable(
                    self.deployment,
                    format_args!("cannot look up a {target_type} named {name}"),
                ));
            }
            Route::GetByIdOrName(_) => {
                self.refuse_uuid_as_name(&declared.name)?;
                Some(declared.name.to_lowercase()).filter(|name| is_lower_case_name(name))
            }
            Route::Get(_) | Route::List(_) => Some(declared.name.clone()),
        };
        let found = match name {
            Some(name) => {
                self.fetch(target_type, descriptor.by_name, &scope, &name, |_, name| is_named(name)).await?
            }
            None => None,
        };
        match found {
            Some(target) => Ok(Some(target)),
            None => self.confirm_absence(target_type, &scope).await.map(|()| None),
        }
    }

    async fn by_id(
        self,
        target_type: TargetType,
        id: TargetId,
        organizations: &[Reference],
    ) -> Answer<Option<Target>> {
        let (route, text) = (target_type.descriptor().by_id, id.to_string());
        let fetch = async |scope: &Scope| {
            self.fetch(target_type, route, scope, &text, |actual, _| actual == id).await
        };
        if route.path().contains("{organization}") {
            for organization in organizations {
                if let Some(target) = fetch(&self.scope(Some(organization), None).await?).await? {
                    return Ok(Some(target));
                }
            }
        } else if let Some(target) = fetch(&Scope::default()).await? {
            return Ok(Some(target));
        }
        // Roles differ by organization, so the token has to be able to see into each one.
        if target_type.has_organization() && !organizations.is_empty() {
            for organization in organizations {
                self.confirm_absence(target_type, &self.scope(Some(organization), None).await?).await?;
            }
        } else {
            self.confirm_absence(target_type, &Scope::default()).await?;
        }
        Ok(None)
    }

    /// Calls a route with `key` as its name or ID, and returns the live target that `is_wanted` accepts.
    async fn fetch(
        self,
        target_type: TargetType,
        route: Route,
        scope: &Scope,
        key: &str,
        is_wanted: impl Fn(TargetId, &str) -> bool,
    ) -> Answer<Option<Target>> {
        let (path, query) =
            route.path().split_once('?').map_or((route.path(), None), |(it, query)| (it, Some(query)));
        let id_of = |principal: &Option<Principal>| principal.as_ref().map(|it| it.id.to_string());
        let (organization, owner) = (id_of(&scope.organization), id_of(&scope.owner));
        let segments = path.split('/').map(|segment| match segment {
            "{organization}" => organization.as_deref(),
            "{owner}" => owner.as_deref(),
            "{name}" | "{id}" => Some(key),
            fixed => Some(fixed),
        });
        // An organization or owner that does not exist holds nothing.
        let Some(segments) = segments.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let mut unlisted = target_type
            .descriptor()
            .unlisted
            .iter()
            .map(|(name, id)| (TargetId(Uuid::from_u128(*id)), *name));
        if let Some((id, name)) = unlisted.find(|(id, name)| is_wanted(*id, name)) {
            let (name, scope) = (name.to_owned(), scope.clone());
            return Ok(Some(Target { id, name, scope, system: Some("a built-in key"), deleting: false }));
        }
        let call = Get(&segments, query);
        let found = if let Route::List(_) = route {
            let list: Option<TargetList> = match target_type {
                TargetType::WorkspaceProxy => {
                    self.session.ask(self.deployment, call).await?.map(|list: Regions| list.regions)
                }
                _ => self.session.ask(self.deployment, call).await?,
            };
            let list =
                list.ok_or_else(|| misconfigured(self.deployment, "does not let the token list this type"))?;
            list.into_iter().flatten().find(|it| !it.deleted && is_wanted(it.id, it.name()))
        } else {
            self.session.ask::<TargetJson>(self.deployment, call).await?.filter(|it| !it.deleted)
        };
        match found {
            Some(json) if !is_wanted(json.id, json.name()) => Err(self.other_object()),
            Some(json) => self.target(target_type, &json, scope).await,
            None => Ok(None),
        }
    }

    /// Builds a target from Coder's JSON, or returns `None` if its organization or owner no longer exists. `asked` is
    /// the scope used for the look-up. Most routes ignore it, so the IDs in the JSON take precedence.
    async fn target(
        self,
        target_type: TargetType,
        json: &TargetJson,
        asked: &Scope,
    ) -> Answer<Option<Target>> {
        let mut scope = Scope::default();
        if target_type.has_organization() {
            scope.organization = self.live(ORGANIZATIONS, json.organization_id, &asked.organization).await?;
        }
        if target_type.has_owner() {
            scope.owner = self.live(USERS, json.owner_id, &asked.owner).await?;
        }
        let is_orphaned = (target_type.has_organization() && scope.organization.is_none())
            || (target_type.has_owner() && scope.owner.is_none());
        let name = json.name().to_owned();
        Ok((!is_orphaned).then(|| Target {
            id: json.id,
            name,
            scope,
            system: json.system(target_type),
            deleting: json.is_deleting(),
        }))
    }

    /// Resolves a target's organization or owner, reusing `asked` unless `id` names a different one.
    async fn live(
        self,
        directory: Directory,
        id: Option<TargetId>,
        asked: &Option<Principal>,
    ) -> Answer<Option<Principal>> {
        match (id, asked) {
            (id, Some(asked)) if id.is_none_or(|id| id == asked.id) => Ok(Some(asked.clone())),
            (Some(id), _) => self.principal(directory, &Reference::Id(id)).await,
            (None, _) => Err(failed(self.deployment, format_args!("answered without the {}", directory.1))),
        }
    }

    /// Fails unless the token may read every target of this type. A 404 can also mean "not permitted", and lists
    /// silently omit what the token may not see, so "not found" can be believed only after this check.
    async fn confirm_absence(self, target_type: TargetType, scope: &Scope) -> Answer<()> {
        self.confirm_readable(target_type.descriptor().required_rights, scope.organization.as_ref()).await
    }

    async fn confirm_readable(
        self,
        alternatives: &[&[Right]],
        organization: Option<&Principal>,
    ) -> Answer<()> {
        let label = |(action, resource): &Right| format!("{action} every {resource}");
        let check = |right @ (action, resource): &Right| {
            let mut object = json!({ "resource_type": resource });
            if let Some(organization) = organization {
                object["organization_id"] = json!(organization.id);
            }
            (label(right), json!({ "object": object, "action": action }))
        };
        let checks: BTreeMap<_, _> = alternatives.iter().copied().flatten().map(check).collect();
        if checks.is_empty() {
            return Ok(());
        }
        let call = Post(&["authcheck"], json!({ "checks": checks }).to_string());
        let missing = |granted: &BTreeMap<String, bool>| {
            let first_missing =
                |rights: &&[Right]| rights.iter().map(label).find(|it| granted.get(it) != Some(&true));
            alternatives.iter().map(first_missing).collect::<Option<Vec<_>>>()
        };
        let granted =
            self.session.ask_or_recall(self.deployment, call, |granted| missing(granted).is_none()).await?;
        let Some(missing) = missing(&granted.unwrap_or_default()) else { return Ok(()) };
        let place =
            organization.map(|it| format!(" in organization {}", Quoted(&it.name))).unwrap_or_default();
        Err(misconfigured(
            self.deployment,
            format_args!(
                "does not let the token {}{place}, so it cannot tell what exists: give its user a role that can, and \
                 the token no scopes",
                missing.join(" or ")
            ),
        ))
    }

    /// Fails for a name that parses as a UUID, because Coder would look it up as an ID.
    fn refuse_uuid_as_name(self, name: &str) -> Answer<()> {
        match Uuid::try_parse(name) {
            Ok(_) => {
                Err(unaskable(self.deployment, format_args!("would read the name {} as an ID", Quoted(name))))
            }
            Err(_) => Ok(()),
        }
    }

    fn other_object(self) -> crate::model::Unavailable {
        failed(self.deployment, "answered with another object than the one asked for")
    }
}

fn is_lower_case_name(name: &str) -> bool {
    name.split('-')
        .all(|word| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit()))
}
