//! What the Coder double holds, and how its routes read and change that. It does no I/O, so the model test uses it too.

pub mod rights;
pub mod routes;
mod writes;

use rights::Rights;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Item {
    /// A target type, `organization` or `user`.
    pub of: &'static str,
    pub id: String,
    pub name: String,
    pub organization: String,
    pub owner: String,
    pub deleted: bool,
    /// How often a proxy's token was generated again, which cuts off whoever had the old one.
    pub regenerated: usize,
    /// Merged over its JSON.
    pub extra: Value,
}

pub struct Data {
    pub items: Vec<Item>,
    /// The roles and scopes of the webhook's token.
    pub rights: Rights,
    /// RBAC resources that the webhook's token may not read, whatever its roles.
    pub hidden: Vec<&'static str>,
    pub version: &'static str,
    /// A new database has another.
    pub deployment_id: String,
    pub access_url: String,
}

impl Data {
    /// With the organizations `coder` (the default), `acme` and `globex`, and the users `alice` and `bob`.
    pub fn new() -> Self {
        let mut data = Self {
            items: Vec::new(),
            rights: Rights::OWNER,
            hidden: Vec::new(),
            version: "v2.35.1",
            deployment_id: uuid::Uuid::new_v4().to_string(),
            access_url: "https://coder.example.com".into(),
        };
        data.add("organization", "coder", "").extra = json!({ "is_default": true });
        for (of, name) in
            [("organization", "acme"), ("organization", "globex"), ("user", "alice"), ("user", "bob")]
        {
            data.add(of, name, "");
        }
        data
    }

    /// A workspace belongs to `alice`.
    pub fn add(&mut self, of: &'static str, name: &str, organization: &str) -> &mut Item {
        let id_of = |of, name: &str| {
            self.live(of).find(|it| it.name == name).map(|it| it.id.clone()).unwrap_or_default()
        };
        let (organization, owner) = (id_of("organization", organization), id_of("user", "alice"));
        let id = uuid::Uuid::new_v4().to_string();
        self.items.push_mut(Item {
            of,
            id,
            name: name.to_owned(),
            organization,
            owner,
            deleted: false,
            regenerated: 0,
            extra: json!({}),
        })
    }

    pub fn live<'a>(&'a self, of: &'a str) -> impl Iterator<Item = &'a Item> {
        self.items.iter().filter(move |item| item.of == of && !item.deleted)
    }
}
