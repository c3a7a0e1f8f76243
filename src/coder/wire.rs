//! The few fields of Coder's JSON that identify an object. Everything else, API keys included, is never decoded.

use serde::Deserialize;

use crate::model::{Principal, TargetId, TargetType};

const PREBUILDS_USER: uuid::Uuid = uuid::uuid!("c42fdf75-3097-471c-8c33-fb52454d81c0");

/// An organization or a user.
#[derive(Deserialize)]
pub struct PrincipalJson {
    id: TargetId,
    name: Option<String>,
    username: Option<String>,
    #[serde(default)]
    is_default: bool,
}

impl From<PrincipalJson> for Principal {
    fn from(it: PrincipalJson) -> Self {
        // A user's `name` is the display name.
        Self { id: it.id, name: it.username.or(it.name).unwrap_or_default(), is_default: it.is_default }
    }
}

/// A target of any type.
#[derive(Deserialize)]
pub struct TargetJson {
    pub id: TargetId,
    /// MCP servers have a slug instead.
    name: Option<String>,
    slug: Option<String>,
    pub organization_id: Option<TargetId>,
    pub owner_id: Option<TargetId>,
    owner_name: Option<String>,
    source: Option<String>,
    #[serde(default)]
    pub deleted: bool,
    #[serde(default)]
    is_prebuild: bool,
    latest_build: Option<Build>,
}

#[derive(Deserialize)]
struct Build {
    transition: String,
}

#[derive(Deserialize)]
pub struct Proxies {
    pub regions: Option<Vec<TargetJson>>,
}

impl TargetJson {
    pub fn name(&self) -> &str {
        self.slug.as_deref().or(self.name.as_deref()).unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.latest_build.as_ref().is_some_and(|build| build.transition == "delete")
    }

    /// What it is, if it belongs to Coder itself or to another system.
    pub fn system(&self, target_type: TargetType) -> Option<&'static str> {
        let is_pool_member = |name: &str| {
            name.strip_prefix("kwp-")
                .is_some_and(|hex| hex.len() == 28 && hex.bytes().all(|it| it.is_ascii_hexdigit()))
        };
        let has_system_owner = self.owner_id == Some(TargetId(PREBUILDS_USER))
            || matches!(self.owner_name.as_deref(), Some("prebuilds" | "coder-k8s-operator"));
        Some(match target_type {
            TargetType::Workspace if self.is_prebuild => "a prebuilt workspace",
            TargetType::Workspace if has_system_owner => "a system user's workspace",
            TargetType::Workspace if is_pool_member(self.name()) => "a workspace pool's member",
            TargetType::Group if Some(self.id) == self.organization_id => "the Everyone group",
            TargetType::Group if self.source.as_deref() == Some("oidc") => {
                "a group that identity-provider sync owns"
            }
            TargetType::WorkspaceProxy if self.name() == "primary" => "the built-in proxy",
            _ => return None,
        })
    }
}

/// The provisioner keys that every deployment has and that no list shows.
pub fn reserved_keys() -> impl Iterator<Item = (TargetId, &'static str)> {
    (1..).map(|number| TargetId(uuid::Uuid::from_u128(number))).zip(["built-in", "user-auth", "psk"])
}

/// The RBAC resources that a token must be able to read for "not there" to be believed.
pub fn resources(target_type: TargetType) -> &'static [&'static str] {
    match target_type {
        TargetType::Template => &["template"],
        // By name, a workspace whose template is unreadable is a 404.
        TargetType::Workspace => &["workspace", "template"],
        TargetType::Group => &["group"],
        TargetType::ProvisionerKey => &["provisioner_daemon"],
        TargetType::McpServer => &["mcp_server_config"],
        // Everybody may read proxies, and AI providers answer 403 rather than 404.
        TargetType::WorkspaceProxy | TargetType::AiProvider => &[],
    }
}
