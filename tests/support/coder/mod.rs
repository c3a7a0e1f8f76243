//! A double of Coder's REST API, with its status codes and quirks. It was written from Coder's source, and has
//! never been compared with a live Coder.

mod routes;
mod serve;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::RUNTIME;

pub const WEBHOOK_TOKEN: &str = "webhook001-0123456789abcdefghijkl";
/// An owner's token, for controllers and people. No fault but those on writes applies to it.
pub const OPERATOR_TOKEN: &str = "operator01-0123456789abcdefghijkl";

#[derive(Clone, Debug)]
pub struct Item {
    /// A target type, `organization` or `user`.
    pub of: &'static str,
    pub id: String,
    pub name: String,
    pub organization: String,
    pub owner: String,
    pub deleted: bool,
    /// Merged over its JSON.
    pub extra: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Hang,
    Slow(Duration),
    RateLimit,
    ServerError,
    Html,
    /// A 404 from something in front of Coder.
    ProxyNotFound,
    RouteNotFound,
    Redirect(String),
    Endless,
    BrokenOff,
    Unlicensed,
    /// The 400 that a failed user look-up gives.
    UserLookup,
}

/// What happens to the next create.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    HangBefore,
    HangAfter,
    LoseRequest,
    LoseReply,
}

pub struct Call {
    pub token: String,
    pub method: String,
    pub path: String,
    pub at: Instant,
}

pub struct State {
    pub items: Vec<Item>,
    pub calls: Vec<Call>,
    pub fault: Option<Fault>,
    pub mishap: Option<Mishap>,
    pub webhook_token: String,
    /// RBAC resources that the webhook's token may not read.
    pub hidden: Vec<&'static str>,
    pub version: &'static str,
    /// Calls a minute, for each token and path.
    pub rate_limit: Option<usize>,
}

pub struct Coder {
    pub url: String,
    state: Arc<Mutex<State>>,
    serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Coder {
    /// With the organizations `coder` (the default), `acme` and `globex`, and the users `alice` and `bob`.
    pub fn start() -> Self {
        let mut state = State {
            items: Vec::new(),
            calls: Vec::new(),
            fault: None,
            mishap: None,
            webhook_token: WEBHOOK_TOKEN.into(),
            hidden: Vec::new(),
            version: "v2.35.1",
            rate_limit: Some(512),
        };
        state.add("organization", "coder", "").extra = json!({ "is_default": true });
        for (of, name) in
            [("organization", "acme"), ("organization", "globex"), ("user", "alice"), ("user", "bob")]
        {
            state.add(of, name, "");
        }
        let state = Arc::new(Mutex::new(state));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().fallback(serve::handle).with_state(Arc::clone(&state));
        Self {
            url,
            state,
            serving: AbortOnDropHandle::new(RUNTIME.spawn(axum::serve(listener, router).into_future())),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Gives the ID. `organization` is a name, or empty.
    pub fn add(&self, of: &'static str, name: &str, organization: &str) -> String {
        self.add_with(of, name, organization, |_| {})
    }

    pub fn add_with(
        &self,
        of: &'static str,
        name: &str,
        organization: &str,
        change: impl FnOnce(&mut Item),
    ) -> String {
        let mut state = self.state();
        let item = state.add(of, name, organization);
        change(item);
        item.id.clone()
    }

    pub fn change(&self, id: &str, change: impl FnOnce(&mut Item)) {
        change(self.state().items.iter_mut().find(|item| item.id == id).unwrap());
    }

    /// The ID of the live item with this name.
    pub fn find(&self, of: &str, name: &str) -> Option<String> {
        self.state().live(of).find(|item| item.name == name).map(|item| item.id.clone())
    }

    pub fn has(&self, id: &str) -> bool {
        self.state().items.iter().any(|item| item.id == id && !item.deleted)
    }

    pub fn calls(&self, method: &str, in_path: &str) -> usize {
        self.state().calls.iter().filter(|call| call.method == method && call.path.contains(in_path)).count()
    }
}

impl State {
    /// A workspace belongs to `alice`.
    fn add(&mut self, of: &'static str, name: &str, organization: &str) -> &mut Item {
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
            extra: json!({}),
        })
    }

    fn live<'a>(&'a self, of: &'a str) -> impl Iterator<Item = &'a Item> {
        self.items.iter().filter(move |item| item.of == of && !item.deleted)
    }
}
