//! Whatever can bear a reason in `allow-loss` for an edit: a governed object, a Secret or a control plane.

use super::{ControlPlane, Object, Secret};

/// It has no UID, because one that is created anew under its name is the same bearer.
#[derive(Clone, Copy)]
pub struct Bearer<'a> {
    pub resource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Bearer<'a> {
    pub fn object(Object { kind, namespace, name, .. }: &'a Object) -> Self {
        Self { resource: &kind.resource, namespace, name }
    }

    pub fn secret(Secret { namespace, name, .. }: &'a Secret) -> Self {
        Self { resource: "secrets", namespace, name }
    }

    pub fn control_plane(namespace: &'a str, name: &'a str) -> Self {
        Self { resource: ControlPlane::PLURAL, namespace, name }
    }

    /// The key under which its used reasons are stored.
    pub fn key(self) -> String {
        super::digest(&[self.resource, self.namespace, self.name].join("\n"))
    }
}
