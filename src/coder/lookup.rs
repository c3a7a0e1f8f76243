//! Finds organizations, users and targets, around the traps in Coder's routes.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::json;

use super::endpoint::Call::{Get, GetWithQuery, Post};
use super::wire::{self, PrincipalJson, Proxies, TargetJson};
use super::{Session, failed};
use crate::model::{Answer, Declared, Principal, Quoted, Reference, Scope, Target, TargetId, TargetType};
use crate::policy::CoderFacts;

#[derive(Clone, Copy)]
struct Lookup<'a> {
    session: &'a Session<'a>,
    deployment: &'a str,
}

/// A collection of organizations or users, and its RBAC resource.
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
}

impl Session<'_> {
    /// Fails unless the token can see every target of a type in an organization.
    pub async fn check_token_access(
        &self,
        deployment: &str,
        target_type: TargetType,
        organization: Option<&Reference>,
    ) -> Answer<()> {
        let lookup = Lookup { session: self, deployment };
        let scope = lookup.scope(organization, None).await?;
        if let (Some(missing), None) = (organization, &scope.organization) {
            return Err(failed(deployment, format_args!("has no organization {missing}")));
        }
        // A real look-up also meets a missing licence, an absent route and a 403.
        let name = "coder-lifecycle-doctor".to_owned();
        let declared = Declared { target_type, name, organization: organization.cloned(), owner: None };
        lookup.by_name(&declared).await.map(drop)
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
            return self.confirm_readable(&[directory.1], None).await.map(|()| None);
        };
        if !matches!(reference, Reference::Id(_)) || found.is_default {
            return Ok(Some(found));
        }
        // By ID, a deleted organization or user looks just like a live one. Only a live one still has its name.
        let by_name = self.fetch_principal(directory, &Reference::Name(found.name.clone())).await?;
        Ok(by_name.filter(|live| live.id == found.id))
    }

    async fn fetch_principal(
        self,
        (collection, _): Directory,
        reference: &Reference,
    ) -> Answer<Option<Principal>> {
        if let Reference::Name(name) = reference {
            self.refuse_uuid_as_name(name)?;
        }
        let found: Option<PrincipalJson> =
            self.session.ask(self.deployment, Get(&[collection, &reference.text()])).await?;
        match found.map(Principal::from) {
            Some(other) if !reference.names(&other) => Err(self.other_object()),
            found => Ok(found),
        }
    }

    async fn by_name(self, declared: &Declared) -> Answer<Option<Target>> {
        let (target_type, name) = (declared.target_type, declared.name.as_str());
        let scope = self.scope(declared.organization.as_ref(), declared.owner.as_ref()).await?;
        let is_named = |actual: &str| target_type.unique_name(actual) == target_type.unique_name(name);
        if target_type == TargetType::ProvisionerKey
            && let Some((id, name)) = wire::reserved_keys().find(|(_, name)| is_named(name))
        {
            return Ok(Some(reserved_key(id, name, scope)));
        }
        let organization = scope.organization.as_ref().map(|it| it.id.to_string());
        let owner = scope.owner.as_ref().map(|it| it.id.to_string());
        let listed =
            |list: Vec<TargetJson>| list.into_iter().find(|json| !json.deleted && is_named(json.name()));
        let json = match (target_type, organization.as_deref(), owner.as_deref()) {
            (TargetType::Template, Some(_), _) if name == "examples" => {
                return Err(failed(
                    self.deployment,
                    "cannot look up a template named \"examples\": choose another name",
                ));
            }
            (TargetType::Template, Some(at), _) => {
                self.json(&["organizations", at, "templates", name]).await?
            }
            (TargetType::Group, Some(at), _) => self.json(&["organizations", at, "groups", name]).await?,
            (TargetType::Workspace, _, Some(owner)) => {
                self.json(&["users", owner, "workspace", name]).await?
            }
            (TargetType::ProvisionerKey, Some(at), _) => listed(self.list(at, "provisionerkeys").await?),
            (TargetType::McpServer, Some(at), _) => listed(self.list(at, "mcp-servers").await?),
            // The route by name wants the exact case, but names are unique in any case.
            (TargetType::WorkspaceProxy, ..) => {
                let proxies: Option<Proxies> =
                    self.session.ask(self.deployment, Get(&["workspaceproxies"])).await?;
                listed(proxies.ok_or_else(|| self.hidden_list())?.regions.unwrap_or_default())
            }
            // Coder answers 400 for a name that no provider can have.
            (TargetType::AiProvider, ..) if is_provider_name(&name.to_lowercase()) => {
                self.refuse_uuid_as_name(name)?;
                self.json(&["ai", "providers", &name.to_lowercase()]).await?
            }
            // Nothing can have the name, or its organization or owner does not exist.
            (TargetType::AiProvider, ..)
            | (TargetType::Workspace, _, None)
            | (
                TargetType::Template | TargetType::Group | TargetType::ProvisionerKey | TargetType::McpServer,
                None,
                _,
            ) => None,
        };
        match json {
            Some(json) if !is_named(json.name()) => Err(self.other_object()),
            Some(json) => self.target(target_type, &json, &scope).await,
            None => self.confirm_absence(target_type, &scope).await,
        }
    }

    async fn by_id(
        self,
        target_type: TargetType,
        id: TargetId,
        organizations: &[Reference],
    ) -> Answer<Option<Target>> {
        let text = id.to_string();
        let json = match target_type {
            TargetType::Template => self.json(&["templates", &text]).await?,
            TargetType::Workspace => self.json(&["workspaces", &text]).await?,
            TargetType::Group => {
                self.session
                    .ask(self.deployment, GetWithQuery(&["groups", &text], "exclude_members=true"))
                    .await?
            }
            TargetType::WorkspaceProxy => self.json(&["workspaceproxies", &text]).await?,
            TargetType::AiProvider => self.json(&["ai", "providers", &text]).await?,
            TargetType::ProvisionerKey | TargetType::McpServer => {
                return self.search(target_type, id, organizations).await;
            }
        };
        match json.filter(|json: &TargetJson| !json.deleted) {
            Some(json) if json.id != id => Err(self.other_object()),
            Some(json) => self.target(target_type, &json, &Scope::default()).await,
            None => {
                let likeliest = organizations.first().filter(|_| target_type.has_organization());
                self.confirm_absence(target_type, &self.scope(likeliest, None).await?).await
            }
        }
    }

    /// For the types that can be found by ID only within an organization.
    async fn search(
        self,
        target_type: TargetType,
        id: TargetId,
        organizations: &[Reference],
    ) -> Answer<Option<Target>> {
        let mut likeliest = None;
        for organization in organizations {
            let scope = self.scope(Some(organization), None).await?;
            let Some(at) = scope.organization.as_ref().map(|it| it.id.to_string()) else { continue };
            let json = if target_type == TargetType::McpServer {
                self.json(&["organizations", &at, "mcp-servers", &id.to_string()]).await?
            } else if let Some((id, name)) = wire::reserved_keys().find(|(reserved, _)| *reserved == id) {
                return Ok(Some(reserved_key(id, name, scope)));
            } else {
                self.list(&at, "provisionerkeys").await?.into_iter().find(|json| json.id == id)
            };
            match json {
                Some(json) if json.id != id => return Err(self.other_object()),
                Some(json) => return self.target(target_type, &json, &scope).await,
                None => likeliest.get_or_insert(scope),
            };
        }
        self.confirm_absence(target_type, &likeliest.unwrap_or_default()).await
    }

    /// `asked` is the scope in the route. Most routes have none, so the row's own is what counts.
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

    async fn json(self, path: &[&str]) -> Answer<Option<TargetJson>> {
        self.session.ask(self.deployment, Get(path)).await
    }

    async fn list(self, organization: &str, collection: &str) -> Answer<Vec<TargetJson>> {
        let path = ["organizations", organization, collection];
        let list: Option<Option<Vec<TargetJson>>> = self.session.ask(self.deployment, Get(&path)).await?;
        Ok(list.ok_or_else(|| self.hidden_list())?.unwrap_or_default())
    }

    /// A 404 also means "not permitted", and lists hide rows silently. So ask whether the token would have seen it.
    async fn confirm_absence(self, target_type: TargetType, scope: &Scope) -> Answer<Option<Target>> {
        self.confirm_readable(wire::resources(target_type), scope.organization.as_ref()).await.map(|()| None)
    }

    async fn confirm_readable(self, resources: &[&str], organization: Option<&Principal>) -> Answer<()> {
        if resources.is_empty() {
            return Ok(());
        }
        let check = |resource: &str| {
            let mut object = json!({ "resource_type": resource });
            if let Some(organization) = organization {
                object["organization_id"] = json!(organization.id);
            }
            json!({ "object": object, "action": "read" })
        };
        let checks: BTreeMap<_, _> = resources.iter().map(|resource| (resource, check(resource))).collect();
        let call = Post(&["authcheck"], json!({ "checks": checks }).to_string());
        let granted: BTreeMap<String, bool> =
            self.session.ask(self.deployment, call).await?.unwrap_or_default();
        match resources.iter().find(|resource| granted.get(**resource) != Some(&true)) {
            Some(resource) => Err(failed(
                self.deployment,
                format_args!(
                    "does not let the token read every {resource}, so it cannot tell what exists: give its user a role that can"
                ),
            )),
            None => Ok(()),
        }
    }

    /// Coder tries its UUID parser first, so such a name would be looked up as an ID.
    fn refuse_uuid_as_name(self, name: &str) -> Answer<()> {
        match uuid::Uuid::try_parse(name) {
            Ok(_) => {
                Err(failed(self.deployment, format_args!("would read the name {} as an ID", Quoted(name))))
            }
            Err(_) => Ok(()),
        }
    }

    fn other_object(self) -> crate::model::Unavailable {
        failed(self.deployment, "answered with another object than the one asked for")
    }

    fn hidden_list(self) -> crate::model::Unavailable {
        failed(self.deployment, "does not let the token list this type")
    }
}

fn reserved_key(id: TargetId, name: &str, scope: Scope) -> Target {
    Target { id, name: name.to_owned(), scope, system: Some("a built-in key"), deleting: false }
}

fn is_provider_name(name: &str) -> bool {
    name.split('-')
        .all(|word| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit()))
}
