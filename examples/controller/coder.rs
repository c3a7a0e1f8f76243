//! Just enough of Coder's API for the example. A real template also needs an uploaded version, which the
//! Coder double does without.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, Url, redirect};
use serde_json::{Value, json};

pub struct Coder {
    http: reqwest::Client,
    url: Url,
    token: String,
}

pub enum Created {
    As(String),
    /// Coder said no, so nothing was created. Any other failure leaves that open.
    Refused(String),
}

impl Coder {
    pub fn new(url: &str, token: String) -> Result<Self> {
        let http =
            reqwest::Client::builder().redirect(redirect::Policy::none()).timeout(Duration::from_secs(30));
        Ok(Self { http: http.build()?, url: url.parse()?, token })
    }

    pub async fn find(&self, organization: &str, name: &str) -> Result<Option<String>> {
        self.field(Method::GET, &["organizations", organization, "templates", name], None, "id").await
    }

    /// The template's description, if the template is there.
    pub async fn read(&self, id: &str) -> Result<Option<String>> {
        self.field(Method::GET, &["templates", id], None, "description").await
    }

    pub async fn describe(&self, id: &str, description: &str) -> Result<()> {
        self.field(Method::PATCH, &["templates", id], Some(json!({ "description": description })), "id")
            .await
            .map(drop)
    }

    pub async fn delete(&self, id: &str) -> Result<()> {
        self.field(Method::DELETE, &["templates", id], None, "message").await.map(drop)
    }

    pub async fn create(&self, organization: &str, name: &str) -> Result<Created> {
        match self
            .call(Method::POST, &["organizations", organization, "templates"], Some(json!({ "name": name })))
            .await?
        {
            (201, body) => Ok(Created::As(body["id"].as_str().context("Coder gave no ID")?.to_owned())),
            (400..500, body) => Ok(Created::Refused(body["message"].to_string())),
            (status, _) => bail!("Coder answered {status}"),
        }
    }

    async fn field(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
        field: &str,
    ) -> Result<Option<String>> {
        match self.call(method, path, body).await? {
            (200, body) => Ok(Some(body[field].as_str().unwrap_or_default().to_owned())),
            // Any other 404, such as a proxy's, says nothing about the template.
            (404, body)
                if body["message"].as_str().is_some_and(|it| it.starts_with("Resource not found")) =>
            {
                Ok(None)
            }
            (status, _) => bail!("Coder answered {status}"),
        }
    }

    async fn call(&self, method: Method, path: &[&str], body: Option<Value>) -> Result<(u16, Value)> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("CODER_URL has no path"))?
            .pop_if_empty()
            .extend(["api", "v2"])
            .extend(path);
        let request = self.http.request(method, url).header("Coder-Session-Token", &self.token);
        let response = if let Some(body) = body { request.json(&body) } else { request }.send().await?;
        Ok((response.status().as_u16(), response.json().await?))
    }
}
