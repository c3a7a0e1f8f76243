//! coder-k8s's CoderControlPlane, which runs the Coder deployment that the objects in its namespace refer to.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Annotations, Key, base_url};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ControlPlane {
    pub uid: String,
    /// Where the operator calls Coder. It is empty until the control plane runs.
    pub url: String,
    /// Where people reach Coder, if the spec says so in plain text.
    pub access_url: Option<String>,
    /// Whether the operator has a token for it, with which the aggregated API can serve its namespace.
    pub is_ready: bool,
    /// Its status says that none of its pods is ready. The operator's token comes before the pods do.
    pub lacks_pods: bool,
    /// The name of the Secret with the operator's token, and the token's key in it.
    pub token: Option<(String, String)>,
    /// `spec.operatorAccess.disabled`, under which the operator never has a token.
    pub is_access_disabled: bool,
    /// `spec.templateTests.allowRetain`.
    pub allows_retain: bool,
    /// `spec.mcpServers.organizations`, in which it lets MCP servers be managed.
    pub mcp_organizations: Vec<String>,
    /// The scheme and the port that its spec will give `url`.
    pub endpoint: (&'static str, u64),
    /// Only `allow-loss` means anything here.
    pub annotations: Annotations,
}

/// Control planes by namespace and name.
pub type ControlPlanes = BTreeMap<(String, String), ControlPlane>;

impl ControlPlane {
    pub const GROUP: &str = "coder.com";
    pub const KIND: &str = "CoderControlPlane";
    pub const PLURAL: &str = "codercontrolplanes";

    pub fn from_json(json: &Value) -> Self {
        let (spec, status) = (&json["spec"], &json["status"]);
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let mut variables = spec["extraEnv"].as_array().into_iter().flatten();
        let access_url = variables.rfind(|variable| variable["name"] == "CODER_ACCESS_URL");
        let mut annotations = Annotations::default();
        annotations.set(Key::AllowLoss, json["metadata"]["annotations"][Key::AllowLoss.as_str()].as_str());
        let token = &status["operatorTokenSecretRef"];
        Self {
            uid: text(&json["metadata"]["uid"]).unwrap_or_default(),
            url: text(&status["url"]).unwrap_or_default(),
            access_url: access_url.and_then(|variable| text(&variable["value"])),
            is_ready: status["operatorAccessReady"] == true,
            lacks_pods: text(&status["phase"]).is_some_and(|phase| phase != "Ready"),
            token: text(&token["name"]).map(|name| (name, text(&token["key"]).unwrap_or("token".into()))),
            is_access_disabled: spec["operatorAccess"]["disabled"] == true,
            allows_retain: spec["templateTests"]["allowRetain"] == true,
            mcp_organizations: serde_json::from_value(spec["mcpServers"]["organizations"].clone())
                .unwrap_or_default(),
            endpoint: match spec["tls"]["secretNames"][0].is_null() {
                true => ("http", spec["service"]["port"].as_u64().filter(|port| *port != 0).unwrap_or(80)),
                false => ("https", 443),
            },
            annotations,
        }
    }

    /// Whether its Coder can be asked with the operator's token.
    pub fn is_up(&self) -> bool {
        self.is_ready && !self.lacks_pods && !self.url.is_empty() && self.token.is_some()
    }

    /// Whether `url` has the scheme and the port that its spec asks for. After an edit of those, the controller has to catch up.
    pub fn has_url_of_spec(&self) -> bool {
        base_url(&self.url).is_ok_and(|url| {
            (url.scheme(), url.port_or_known_default().map(u64::from))
                == (self.endpoint.0, Some(self.endpoint.1))
        })
    }

    /// Whether `url` is its access URL, or leads to its Service.
    pub fn is_at(&self, key: (&str, &str), url: &str) -> bool {
        let is_own = |own: &String| base_url(own).is_ok_and(|own| base_url(url) == Ok(own));
        Self::is_service_url(key, url) || self.access_url.iter().chain([&self.url]).any(is_own)
    }

    /// A control plane's Service has its namespace and its name.
    pub fn is_service_url((namespace, name): (&str, &str), url: &str) -> bool {
        base_url(url).is_ok_and(|url| {
            let suffix = url.host_str().and_then(|host| host.strip_prefix(&format!("{name}.{namespace}")));
            matches!(suffix, Some("" | ".svc" | ".svc.cluster.local"))
        })
    }

    /// The name that a control plane has as a deployment. That of a configured deployment never has a dot.
    pub fn deployment(namespace: &str, name: &str) -> String {
        format!("{name}.{namespace}")
    }

    /// The namespace and the name of the control plane that a deployment is, unless it is a configured one.
    pub fn of_deployment(deployment: &str) -> Option<(&str, &str)> {
        deployment.split_once('.').map(|(name, namespace)| (namespace, name))
    }
}
