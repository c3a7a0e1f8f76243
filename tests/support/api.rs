//! One user's way to the API server: real kubectl, and plain HTTP where a test makes thousands of calls.

use std::path::PathBuf;
use std::process::Command;

use reqwest::Method;
use serde_json::Value;

use super::objects::{Manifest, plural};
use super::run::Run;
use super::tool;

pub const ADMIN_TOKEN: &str = "admin-token";

#[derive(Clone)]
pub struct Api {
    pub(super) http: reqwest::blocking::Client,
    pub(super) server: String,
    pub kubeconfig: PathBuf,
    /// `None` is the cluster's administrator.
    pub user: Option<String>,
    pub namespace: String,
}

impl Api {
    pub fn by(&self, user: &str) -> Self {
        Self { user: Some(user.to_owned()), ..self.clone() }
    }

    pub fn by_admin(&self) -> Self {
        Self { user: None, ..self.clone() }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    pub fn kubectl_command(&self) -> Command {
        let mut command = Command::new(tool("kubectl"));
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.kubeconfig.with_file_name("cache"));
        command
    }

    /// `words` are split at spaces.
    pub fn kubectl(&self, words: &str) -> Run {
        self.kubectl_with(words, "")
    }

    /// With `input` as the manifest, unless it is empty.
    pub fn kubectl_with(&self, words: &str, input: impl ToString) -> Run {
        let (mut command, input) = (self.kubectl_command(), input.to_string());
        command
            .args(["--namespace", &self.namespace])
            .args(self.user.iter().map(|user| format!("--as={user}")));
        command.args(words.split(' ')).args((!input.is_empty()).then_some("--filename=-"));
        Run::of(&mut command, input.as_bytes())
    }

    pub fn apply(&self, manifest: impl ToString) -> Run {
        self.kubectl_with("apply", manifest)
    }

    pub fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Run {
        let content =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let mut request =
            self.http.request(method, format!("{}{path}", self.server)).bearer_auth(ADMIN_TOKEN);
        if let Some(user) = &self.user {
            request = request.header("Impersonate-User", user);
        }
        if let Some(body) = body {
            request = request.header("Content-Type", content).body(body.to_string());
        }
        let response = match request.send() {
            Ok(response) => response,
            Err(error) => return Run { status: -1, out: String::new(), err: format!("{error:?}") },
        };
        let warnings = response.headers().get_all("Warning").iter();
        let mut err: String =
            warnings.map(|it| it.to_str().unwrap_or_default().replace("\\\"", "\"") + "\n").collect();
        let status = if response.status().is_success() { 0 } else { response.status().as_u16().into() };
        let out = response.text().unwrap_or_default();
        if status != 0 {
            err += serde_json::from_str::<Value>(&out).unwrap_or_default().text("message");
        }
        Run { status, out, err }
    }

    /// The path of a kind's collection.
    pub fn path(&self, kind: &str) -> String {
        let (root, is_namespaced) = match kind {
            "Namespace" => ("api/v1", false),
            "Secret" | "ConfigMap" | "Service" | "Pod" | "ResourceQuota" => ("api/v1", true),
            "Application" => ("apis/argoproj.io/v1alpha1", true),
            "PodDisruptionBudget" => ("apis/policy/v1", true),
            "Lease" => ("apis/coordination.k8s.io/v1", true),
            "Deployment" => ("apis/apps/v1", true),
            "CoderOwnership" => ("apis/lifecycle.coder.com/v1alpha1", false),
            "LifecycleStatus" => ("apis/lifecycle.coder.com/v1alpha1", true),
            "CustomResourceDefinition" => ("apis/apiextensions.k8s.io/v1", false),
            _ if kind.ends_with("WebhookConfiguration") => ("apis/admissionregistration.k8s.io/v1", false),
            _ if kind.starts_with("Coder") => ("apis/coder.com/v1alpha1", true),
            _ => ("apis/example.com/v1", true),
        };
        let scope = if is_namespaced { format!("/namespaces/{}", self.namespace) } else { String::new() };
        format!("/{root}{scope}/{}", plural(kind))
    }

    pub fn create(&self, object: &Value) -> Run {
        self.call(Method::POST, &self.path(object.text("kind")), Some(object))
    }

    pub fn dry_run(&self, object: &Value) -> Run {
        self.call(Method::POST, &(self.path(object.text("kind")) + "?dryRun=All"), Some(object))
    }

    /// `null` if it is not there.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        let run = self.by_admin().call(Method::GET, &format!("{}/{name}", self.path(kind)), None);
        if run.status == 404 { Value::Null } else { run.ok().json() }
    }

    /// A merge patch. `name` may end in a subresource.
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Run {
        self.call(Method::PATCH, &format!("{}/{name}", self.path(kind)), Some(&patch))
    }

    pub fn annotate(&self, kind: &str, name: &str, key: &str, value: impl Into<Value>) -> Run {
        self.patch(kind, name, serde_json::json!({ "metadata": { "annotations": { key: value.into() } } }))
    }

    pub fn set_status(&self, kind: &str, name: &str, status: Value) -> Run {
        self.patch(kind, &format!("{name}/status"), serde_json::json!({ "status": status }))
    }

    pub fn delete(&self, kind: &str, name: &str) -> Run {
        self.call(Method::DELETE, &format!("{}/{name}", self.path(kind)), None)
    }
}
