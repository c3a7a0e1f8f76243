//! The few fields of Coder's JSON that identify an object. Everything else, API keys included, is never decoded.

use serde::Deserialize;

use crate::model::{Principal, SystemTarget, TargetId, TargetType};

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
        // A user's `name` is only a display name, so `username` comes first.
        Self { id: it.id, name: it.username.or(it.name).unwrap_or_default(), is_default: it.is_default }
    }
}

/// A target of any type.
#[derive(Deserialize)]
pub struct TargetJson {
    pub id: TargetId,
    /// It is absent for an MCP server, which has a `slug` instead.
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

/// A list of targets. Go encodes an empty one as `null`.
pub type TargetList = Option<Vec<TargetJson>>;

/// The list of proxies, which has a field around it.
#[derive(Deserialize)]
pub struct Regions {
    // This attribute makes `regions` required. Without it, any JSON object would parse as an empty list.
    #[serde(deserialize_with = "Option::deserialize")]
    pub regions: TargetList,
}

impl TargetJson {
    pub fn name(&self) -> &str {
        self.slug.as_deref().or(self.name.as_deref()).unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.latest_build.as_ref().is_some_and(|build| build.transition == "delete")
    }

    /// Describes the target if it belongs to Coder itself or to another system.
    pub fn system(&self, target_type: TargetType) -> Option<&'static str> {
        target_type.descriptor().system_targets.iter().find_map(|mark| match *mark {
            SystemTarget::Prebuild => self.is_prebuild.then_some("a prebuilt workspace"),
            SystemTarget::SystemOwner => (self.owner_id == Some(TargetId(PREBUILDS_USER))
                || matches!(self.owner_name.as_deref(), Some("prebuilds" | "coder-k8s-operator")))
            .then_some("a system user's workspace"),
            SystemTarget::GeneratedName(prefix, description) => {
                let hex = self.name().strip_prefix(prefix)?;
                (hex.len() == 28 && hex.bytes().all(|it| it.is_ascii_hexdigit())).then_some(description)
            }
            SystemTarget::EveryoneGroup => {
                (Some(self.id) == self.organization_id).then_some("the Everyone group")
            }
            SystemTarget::SyncedGroup => {
                (self.source.as_deref() == Some("oidc")).then_some("a group that identity-provider sync owns")
            }
            SystemTarget::PrimaryProxy => (self.name() == "primary").then_some("the built-in proxy"),
        })
    }
}
