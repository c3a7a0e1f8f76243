//! The routes through which controllers change Coder.

use serde_json::{Value, json};

use super::Data;
use super::routes::{Reply, View, error, not_found};

pub fn write(data: &mut Data, method: &str, path: &[&str], body: &Value) -> Result<Reply, Reply> {
    let view = View::of_owner(data);
    let (organization, collection, key) = match *path {
        ["organizations", at, "members", _, "workspaces"] => {
            (Some(view.organization(at)?), "workspaces", None)
        }
        ["organizations", at, collection, ref key @ ..] if key.len() < 2 => {
            (Some(view.organization(at)?), collection, key.first())
        }
        ["workspaces", ref id, "builds"] => (None, "workspaces", Some(id)),
        ["ai" | "ai-gateway", collection, ref key @ ..] | [collection, ref key @ ..] if key.len() < 2 => {
            (None, collection, key.first())
        }
        _ => return Err(error(404, "Route not found.")),
    };
    let of = match collection {
        "templates" => "template",
        "workspaces" => "workspace",
        "provisionerkeys" => "provisioner-key",
        "workspaceproxies" => "workspace-proxy",
        "providers" => "ai-provider",
        "keys" => "ai-gateway-key",
        "mcp-servers" => "mcp-server",
        _ => return Err(error(404, "Route not found.")),
    };
    let named = |name: &str| {
        let mut here = view.live(of).filter(|it| organization.is_none_or(|at| it.organization == at.id));
        here.find(|it| it.name.eq_ignore_ascii_case(name))
    };
    let Some(key) = key else {
        let name = body["name"].as_str().or(body["slug"].as_str()).unwrap_or_default();
        if named(name).is_some() {
            return Err(error(409, "An object with this name already exists."));
        }
        let organization = organization.map(|it| it.name.clone()).unwrap_or_default();
        let item = data.add(of, name, &organization);
        return Ok((201, json!({ "id": item.id, "name": name, "organization": item.organization })));
    };
    // A provisioner key is deleted by its name, and everything else by its ID.
    let id = if of == "provisioner-key" { named(key).ok_or_else(not_found)? } else { view.by_id(of, key)? }
        .id
        .clone();
    let item = data.items.iter_mut().find(|item| item.id == id).ok_or_else(not_found)?;
    match method {
        "PATCH" if body["regenerate_token"] == true => item.regenerated += 1,
        "PATCH" => json_patch::merge(&mut item.extra, body),
        _ => item.deleted = true,
    }
    Ok((200, json!({ "id": id })))
}
