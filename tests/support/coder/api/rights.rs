//! Coder's roles and token scopes, as far as they decide what the webhook can see.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Member,
    Auditor,
    TemplateAdmin,
    Owner,
}

#[derive(Clone, Debug)]
pub struct Rights {
    pub site_role: Role,
    /// Roles that hold in one organization, by its name.
    pub organization_roles: Vec<(&'static str, Role)>,
    /// Such as `template:read`. A scope narrows the roles and never widens them. `None` is an unscoped token.
    pub scopes: Option<&'static [&'static str]>,
}

impl Rights {
    pub const OWNER: Self = Self::of(Role::Owner);

    pub const fn of(site_role: Role) -> Self {
        Self { site_role, organization_roles: Vec::new(), scopes: None }
    }

    /// `organization` is a name, or empty for the whole deployment.
    pub fn allow(&self, action: &str, resource: &str, organization: &str) -> bool {
        let here =
            self.organization_roles.iter().filter(|(name, _)| *name == organization).map(|(_, role)| role);
        self.scopes.is_none_or(|scopes| scopes.contains(&format!("{resource}:{action}").as_str()))
            && here.chain([&self.site_role]).any(|role| role.allows(action, resource))
    }
}

impl Role {
    fn allows(self, action: &str, resource: &str) -> bool {
        let readable: &[&str] = match self {
            Self::Owner => return true,
            Self::Member => &[],
            Self::Auditor => &["user", "group", "template", "audit_log"],
            Self::TemplateAdmin => {
                &["user", "group", "template", "workspace", "workspace_dormant", "provisioner_daemon"]
            }
        };
        action == "read"
            && (readable.contains(&resource) || ["organization", "workspace_proxy"].contains(&resource))
    }
}
