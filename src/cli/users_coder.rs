//! The Coder that a command asks with its user's own token.

use std::time::Duration;

use anyhow::{Context, anyhow};
use secrecy::SecretString;
use url::Url;

use super::notice;
use crate::coder::{Coder, Session};
use crate::model::base_url;

/// Its name as a deployment, which is how messages call it.
pub const DEPLOYMENT: &str = "CODER_URL";

pub struct UsersCoder {
    pub url: Url,
    pub token: SecretString,
    client: Coder,
}

impl UsersCoder {
    /// The variables are those of Coder's own command line.
    pub fn from_environment() -> anyhow::Result<Self> {
        let variable = |name| {
            let value = std::env::var(name).unwrap_or_default().trim().to_owned();
            Some(value).filter(|value| !value.is_empty()).with_context(|| format!("set {name}"))
        };
        let url = base_url(&variable("CODER_URL")?).map_err(|problem| anyhow!("CODER_URL: {problem}"))?;
        let token = SecretString::from(variable("CODER_SESSION_TOKEN")?);
        let announce =
            |wait: Duration| notice(&format!("Coder is rate-limiting; waiting {} s", wait.as_secs()));
        Ok(Self { client: Coder::interactive(DEPLOYMENT, &url, token.clone(), announce)?, url, token })
    }

    /// Its look-ups have no deadline beyond that of each call.
    pub fn session(&self) -> Session<'_> {
        self.client.session(Duration::from_secs(24 * 3600))
    }
}
