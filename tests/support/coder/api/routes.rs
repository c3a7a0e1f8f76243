//! Coder's routes, each with its own idea of case, deletion and permission.

use serde_json::{Value, json};
use uuid::Uuid;

use super::rights::Rights;
use super::writes::write;
use super::{Data, Item};

pub type Reply = (u16, Value);

pub const NO_SUCH_USER: &str = "\"user\" must be an existing uuid or username.";

pub fn error(status: u16, message: &str) -> Reply {
    (status, json!({ "message": message }))
}

pub fn not_found() -> Reply {
    error(404, "Resource not found or you do not have access to this resource")
}

/// What one token sees.
pub struct View<'a> {
    state: &'a Data,
    rights: &'a Rights,
    hidden: &'a [&'static str],
}

static OWNER: Rights = Rights::OWNER;

pub fn route(state: &mut Data, is_operator: bool, method: &str, path: &str, body: &Value) -> Reply {
    let decode = |segment: &str| {
        url::form_urlencoded::parse(format!("_={segment}").as_bytes()).next().unwrap().1.into_owned()
    };
    // Repeated slashes are collapsed before routing.
    let segments: Vec<String> = path.split('/').filter(|it| !it.is_empty()).map(decode).collect();
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let view = if is_operator {
        View::of_owner(state)
    } else {
        View { state, rights: &state.rights, hidden: &state.hidden }
    };
    let outcome = match (method, &segments[..]) {
        ("GET", ["api", "v2", path @ ..]) => view.get(path).map(|body| (200, body)),
        ("POST", ["api", "v2", "authcheck"]) => {
            let is_granted = |check: &Value| {
                let text = |it: &Value| it.as_str().unwrap_or_default().to_owned();
                let object = &check["object"];
                view.can(
                    &text(&check["action"]),
                    &text(&object["resource_type"]),
                    &text(&object["organization_id"]),
                )
            };
            let checks = body["checks"].as_object().into_iter().flatten();
            Ok((200, checks.map(|(name, check)| (name.clone(), Value::from(is_granted(check)))).collect()))
        }
        (_, ["api", "v2", path @ ..]) if is_operator => write(state, method, path, body),
        _ => Err(error(403, "Forbidden.")),
    };
    outcome.unwrap_or_else(|refusal| refusal)
}

impl<'a> View<'a> {
    pub fn of_owner(state: &'a Data) -> Self {
        Self { state, rights: &OWNER, hidden: &[] }
    }

    fn can(&self, action: &str, resource: &str, organization_id: &str) -> bool {
        // A search asks this of every item, so the organization is looked for only if a role depends on it.
        let items = if self.rights.organization_roles.is_empty() { &[][..] } else { &self.state.items };
        let organization = items.iter().find(|it| it.of == "organization" && it.id == organization_id);
        // Reading the audit log shows MCP servers too, so hiding them has to hide it.
        let is_hidden = self.hidden.contains(&resource)
            || (resource == "audit_log" && self.hidden.contains(&"mcp_server_config"));
        !is_hidden && self.rights.allow(action, resource, organization.map_or("", |it| &it.name))
    }

    fn can_see(&self, item: &Item) -> bool {
        let can = |action, resource| self.can(action, resource, &item.organization);
        match item.of {
            "provisioner-key" => can("read", "provisioner_daemon"),
            "workspace-proxy" => can("read", "workspace_proxy"),
            "ai-provider" => can("read", "ai_provider"),
            "workspace" if item.extra["dormant_at"].is_string() => can("read", "workspace_dormant"),
            "mcp-server" if item.extra["enabled"] == false => {
                (can("read", "mcp_server_config") && can("update", "mcp_server_config"))
                    || can("read", "audit_log")
            }
            "mcp-server" => can("read", "mcp_server_config") || can("read", "audit_log"),
            other => can("read", other),
        }
    }

    fn get(&self, path: &[&str]) -> Result<Value, Reply> {
        let any_case = |name: &str| {
            let name = name.to_lowercase();
            move |it: &&Item| it.name.to_lowercase() == name
        };
        let item = match *path {
            ["organizations", organization] => Some(self.organization(organization)?),
            ["buildinfo"] => {
                return Ok(
                    json!({ "deployment_id": self.state.deployment_id, "dashboard_url": self.state.access_url }),
                );
            }
            ["users", user] => Some(self.user(user)?),
            ["templates", id] => Some(self.by_id("template", id)?),
            ["groups", id] => Some(self.by_id("group", id)?),
            ["workspaces", id] => Some(self.workspace(id)?),
            ["organizations", _, "templates", "examples"] => return Ok(json!([])),
            ["organizations", at, "templates", name] => {
                self.within("template", self.organization(at)?).find(any_case(name))
            }
            ["organizations", at, "groups", name] => {
                self.within("group", self.organization(at)?).find(|it| it.name == name)
            }
            ["organizations", at, "provisionerkeys"] => {
                return Ok(self.list(self.within("provisioner-key", self.organization(at)?)));
            }
            ["organizations", at, "mcp-servers"] => {
                return Ok(self.list(self.within("mcp-server", self.organization(at)?)));
            }
            ["organizations", at, "mcp-servers", id] => {
                self.within("mcp-server", self.organization(at)?).find(|it| it.id == id)
            }
            ["users", user, "workspace", name] => {
                let owner = &self.user(user)?.id;
                self.state
                    .live("workspace")
                    .filter(|it| {
                        it.owner == *owner
                            && self.can_see(it)
                            && self.can("read", "template", &it.organization)
                    })
                    .find(any_case(name))
            }
            ["ai-gateway", "keys"] => return Ok(self.list(self.live("ai-gateway-key"))),
            ["workspaceproxies"] => return Ok(json!({ "regions": self.list(self.live("workspace-proxy")) })),
            ["workspaceproxies", key] => self.by_key("workspace-proxy", key, |name| name == key),
            ["ai", "providers", _] if !self.can("read", "ai_provider", "") => {
                return Err(error(403, "Forbidden."));
            }
            ["ai", "providers", key] if key != key.to_lowercase() => {
                return Err(error(400, "Invalid provider id or name."));
            }
            ["ai", "providers", key] => {
                self.by_key("ai-provider", key, |name| name == key).filter(|it| !it.deleted)
            }
            _ => return Err(error(404, "Route not found.")),
        };
        item.map(|item| self.json(item)).ok_or_else(not_found)
    }

    fn visible(&self, of: &'static str) -> impl Iterator<Item = &'a Item> {
        self.state.items.iter().filter(move |item| item.of == of && self.can_see(item))
    }

    pub fn live(&self, of: &'static str) -> impl Iterator<Item = &'a Item> {
        self.visible(of).filter(|item| !item.deleted)
    }

    pub fn within(&self, of: &'static str, organization: &'a Item) -> impl Iterator<Item = &'a Item> {
        self.live(of).filter(move |item| item.organization == organization.id)
    }

    /// The UUID parser goes first, and a look-up by ID finds deleted rows too.
    fn by_key(&self, of: &'static str, key: &str, is_name: impl Fn(&str) -> bool) -> Option<&'a Item> {
        match Uuid::parse_str(key) {
            Ok(id) => {
                let id = id.to_string();
                self.visible(of).find(|item| item.id == id)
            }
            Err(_) => self.live(of).find(|item| is_name(&item.name)),
        }
    }

    pub fn by_id(&self, of: &'static str, id: &str) -> Result<&'a Item, Reply> {
        Uuid::parse_str(id).map_err(|_| error(400, &format!("Invalid UUID {id:?}.")))?;
        self.by_key(of, id, |_| false).filter(|item| !item.deleted).ok_or_else(not_found)
    }

    pub fn organization(&self, key: &str) -> Result<&'a Item, Reply> {
        let found = match key == "default" || Uuid::parse_str(key).is_ok_and(|id| id.is_nil()) {
            true => self.live("organization").find(|it| it.extra["is_default"] == true),
            false => self.by_key("organization", key, |name| name.eq_ignore_ascii_case(key)),
        };
        found.ok_or_else(not_found)
    }

    fn user(&self, key: &str) -> Result<&'a Item, Reply> {
        let key = if key == "me" { "alice" } else { key };
        let missing = || if self.state.version < "v2.31" { error(400, NO_SUCH_USER) } else { not_found() };
        self.by_key("user", key, |name| name.eq_ignore_ascii_case(key)).ok_or_else(missing)
    }

    fn workspace(&self, id: &str) -> Result<&'a Item, Reply> {
        match self.by_key("workspace", id, |_| false).ok_or_else(not_found)? {
            it if it.deleted => Err(error(
                410,
                &format!("Workspace \"{id}\" was deleted, you can view it by specifying a query parameter."),
            )),
            it if !self.can("read", "template", &it.organization) => Err(error(403, "Forbidden.")),
            it => Ok(it),
        }
    }

    /// Go encodes an empty list as `null`.
    fn list(&self, items: impl Iterator<Item = &'a Item>) -> Value {
        let items: Vec<Value> = items.map(|item| self.json(item)).collect();
        if items.is_empty() { Value::Null } else { items.into() }
    }

    fn json(&self, item: &Item) -> Value {
        let Item { id, name, organization, owner, .. } = item;
        let mut json = match item.of {
            "organization" => json!({ "id": id, "name": name, "is_default": false }),
            "user" => json!({ "id": id, "username": name, "name": "A Display Name", "status": "dormant" }),
            "provisioner-key" => json!({ "id": id, "name": name, "organization": organization, "tags": {} }),
            "workspace-proxy" => json!({ "id": id, "name": name, "deleted": item.deleted }),
            "ai-provider" => json!({ "id": id, "name": name, "api_keys": [{ "masked": "sk-...masked" }] }),
            "mcp-server" => json!({ "id": id, "slug": name, "organization_id": organization }),
            "group" => {
                json!({ "id": id, "name": name, "organization_id": organization, "source": "user", "members": null })
            }
            "workspace" => json!({
                "id": id, "name": name, "organization_id": organization, "owner_id": owner,
                "owner_name": self.state.items.iter().find(|it| it.id == *owner).map(|it| &it.name),
                "is_prebuild": false, "latest_build": { "transition": "start", "status": "running" },
            }),
            _ => json!({ "id": id, "name": name, "organization_id": organization, "description": "" }),
        };
        json_patch::merge(&mut json, &item.extra);
        json
    }
}
