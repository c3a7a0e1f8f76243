//! Finds organizations, users and targets, around the traps in Coder's routes.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::json;

use super::endpoint::Call::{Get, GetWithQuery, Post};
use super::wire::{self, Principal, Proxies, Row};
use super::{Session, failed};
use crate::model::{Answer, Declared, Named, Quoted, Reference, Scope, Target, TargetId, TargetType};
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
        of: TargetType,
        id: TargetId,
        organizations: &[Reference],
    ) -> Answer<Option<Target>> {
        Lookup { session: self, deployment }.by_id(of, id, organizations).await
    }
}

impl Session<'_> {
    /// Fails unless the token can see every target of a type in an organization.
    pub async fn check_sight(
        &self,
        deployment: &str,
        of: TargetType,
        organization: Option<&Reference>,
    ) -> Answer<()> {
        let lookup = Lookup { session: self, deployment };
        let scope = lookup.scope(organization, None).await?;
        if let (Some(missing), None) = (organization, &scope.organization) {
            return Err(failed(deployment, format_args!("has no organization {missing}")));
        }
        // A real look-up also meets a missing licence, an absent route and a 403.
        let name = "coder-lifecycle-doctor".to_owned();
        let declared = Declared { target_type: of, name, organization: organization.cloned(), owner: None };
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

    async fn principal(self, directory: Directory, reference: &Reference) -> Answer<Option<Named>> {
        let Some(found) = self.fetch_principal(directory, reference).await? else {
            return self.confirm_sight(&[directory.1], None).await.map(|()| None);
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
    ) -> Answer<Option<Named>> {
        if let Reference::Name(name) = reference {
            self.refuse_uuid_as_name(name)?;
        }
        let found: Option<Principal> =
            self.session.ask(self.deployment, Get(&[collection, &reference.text()])).await?;
        match found.map(Named::from) {
            Some(other) if !reference.names(&other) => Err(self.other_object()),
            found => Ok(found),
        }
    }

    async fn by_name(self, declared: &Declared) -> Answer<Option<Target>> {
        let (of, name) = (declared.target_type, declared.name.as_str());
        let scope = self.scope(declared.organization.as_ref(), declared.owner.as_ref()).await?;
        let is_named = |actual: &str| of.unique_name(actual) == of.unique_name(name);
        if of == TargetType::ProvisionerKey
            && let Some((id, name)) = wire::reserved_keys().find(|(_, name)| is_named(name))
        {
            return Ok(Some(reserved_key(id, name, scope)));
        }
        let organization = scope.organization.as_ref().map(|it| it.id.to_string());
        let owner = scope.owner.as_ref().map(|it| it.id.to_string());
        let listed = |rows: Vec<Row>| rows.into_iter().find(|row| !row.deleted && is_named(row.name()));
        let row = match (of, organization.as_deref(), owner.as_deref()) {
            (TargetType::Template, Some(_), _) if name == "examples" => {
                return Err(failed(
                    self.deployment,
                    "cannot look up a template named \"examples\": choose another name",
                ));
            }
            (TargetType::Template, Some(at), _) => {
                self.row(&["organizations", at, "templates", name]).await?
            }
            (TargetType::Group, Some(at), _) => self.row(&["organizations", at, "groups", name]).await?,
            (TargetType::Workspace, _, Some(owner)) => self.row(&["users", owner, "workspace", name]).await?,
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
                self.row(&["ai", "providers", &name.to_lowercase()]).await?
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
        match row {
            Some(row) if !is_named(row.name()) => Err(self.other_object()),
            Some(row) => self.target(of, &row, &scope).await,
            None => self.confirm_absence(of, &scope).await,
        }
    }

    async fn by_id(
        self,
        of: TargetType,
        id: TargetId,
        organizations: &[Reference],
    ) -> Answer<Option<Target>> {
        let text = id.to_string();
        let row = match of {
            TargetType::Template => self.row(&["templates", &text]).await?,
            TargetType::Workspace => self.row(&["workspaces", &text]).await?,
            TargetType::Group => {
                self.session
                    .ask(self.deployment, GetWithQuery(&["groups", &text], "exclude_members=true"))
                    .await?
            }
            TargetType::WorkspaceProxy => self.row(&["workspaceproxies", &text]).await?,
            TargetType::AiProvider => self.row(&["ai", "providers", &text]).await?,
            TargetType::ProvisionerKey | TargetType::McpServer => {
                return self.search(of, id, organizations).await;
            }
        };
        match row.filter(|row: &Row| !row.deleted) {
            Some(row) if row.id != id => Err(self.other_object()),
            Some(row) => self.target(of, &row, &Scope::default()).await,
            None => {
                let likeliest = organizations.first().filter(|_| of.has_organization());
                self.confirm_absence(of, &self.scope(likeliest, None).await?).await
            }
        }
    }

    /// For the types that can be found by ID only within an organization.
    async fn search(
        self,
        of: TargetType,
        id: TargetId,
        organizations: &[Reference],
    ) -> Answer<Option<Target>> {
        let mut likeliest = None;
        for organization in organizations {
            let scope = self.scope(Some(organization), None).await?;
            let Some(at) = scope.organization.as_ref().map(|it| it.id.to_string()) else { continue };
            let row = if of == TargetType::McpServer {
                self.row(&["organizations", &at, "mcp-servers", &id.to_string()]).await?
            } else if let Some((id, name)) = wire::reserved_keys().find(|(reserved, _)| *reserved == id) {
                return Ok(Some(reserved_key(id, name, scope)));
            } else {
                self.list(&at, "provisionerkeys").await?.into_iter().find(|row| row.id == id)
            };
            match row {
                Some(row) if row.id != id => return Err(self.other_object()),
                Some(row) => return self.target(of, &row, &scope).await,
                None => likeliest.get_or_insert(scope),
            };
        }
        self.confirm_absence(of, &likeliest.unwrap_or_default()).await
    }

    /// `asked` is the scope in the route. Most routes have none, so the row's own is what counts.
    async fn target(self, of: TargetType, row: &Row, asked: &Scope) -> Answer<Option<Target>> {
        let mut scope = Scope::default();
        if of.has_organization() {
            scope.organization = self.live(ORGANIZATIONS, row.organization_id, &asked.organization).await?;
        }
        if of.has_owner() {
            scope.owner = self.live(USERS, row.owner_id, &asked.owner).await?;
        }
        let is_orphaned = (of.has_organization() && scope.organization.is_none())
            || (of.has_owner() && scope.owner.is_none());
        let name = row.name().to_owned();
        Ok((!is_orphaned).then(|| Target {
            id: row.id,
            name,
            scope,
            system: row.system(of),
            deleting: row.is_deleting(),
        }))
    }

    async fn live(
        self,
        directory: Directory,
        id: Option<TargetId>,
        asked: &Option<Named>,
    ) -> Answer<Option<Named>> {
        match (id, asked) {
            (id, Some(asked)) if id.is_none_or(|id| id == asked.id) => Ok(Some(asked.clone())),
            (Some(id), _) => self.principal(directory, &Reference::Id(id)).await,
            (None, _) => Err(failed(self.deployment, format_args!("answered without the {}", directory.1))),
        }
    }

    async fn row(self, path: &[&str]) -> Answer<Option<Row>> {
        self.session.ask(self.deployment, Get(path)).await
    }

    async fn list(self, organization: &str, collection: &str) -> Answer<Vec<Row>> {
        let path = ["organizations", organization, collection];
        let rows: Option<Option<Vec<Row>>> = self.session.ask(self.deployment, Get(&path)).await?;
        Ok(rows.ok_or_else(|| self.hidden_list())?.unwrap_or_default())
    }

    /// A 404 also means "not permitted", and lists hide rows silently. So ask whether the token would have seen it.
    async fn confirm_absence(self, of: TargetType, scope: &Scope) -> Answer<Option<Target>> {
        self.confirm_sight(wire::resources(of), scope.organization.as_ref()).await.map(|()| None)
    }

    async fn confirm_sight(self, resources: &[&str], organization: Option<&Named>) -> Answer<()> {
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
