//! The only code that writes to Coder. It is private to `purge`, so the server cannot reach it.

use anyhow::anyhow;
use reqwest::header::CONTENT_TYPE;
use secrecy::ExposeSecret;

use crate::cli::users_coder::UsersCoder;
use crate::model::{Target, TargetType, describe};

pub enum Failure {
    /// Coder has not deleted the target.
    Refused(anyhow::Error),
    /// It may yet do so.
    Unanswered(anyhow::Error),
}

pub fn can_erase(target_type: TargetType) -> bool {
    matches!(target_type, TargetType::ProvisionerKey | TargetType::WorkspaceProxy)
}

/// Coder deletes a key by its name, so `target` must have been looked up by its ID a moment ago.
pub async fn erase(
    http: &reqwest::Client,
    coder: &UsersCoder,
    target_type: TargetType,
    target: &Target,
) -> Result<(), Failure> {
    let path = match (target_type, &target.scope.organization) {
        (TargetType::ProvisionerKey, Some(organization)) => {
            vec![
                "organizations".into(),
                organization.id.to_string(),
                "provisionerkeys".into(),
                target.name.clone(),
            ]
        }
        (TargetType::WorkspaceProxy, _) => vec!["workspaceproxies".into(), target.id.to_string()],
        _ => return Err(Failure::Refused(anyhow!("only keys and proxies can be purged"))),
    };
    let mut url = coder.url.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(["api", "v2"]).extend(path);
    }
    let request = http.delete(url).header("Coder-Session-Token", coder.token.expose_secret());
    let response = request.send().await.map_err(|error| {
        Failure::Unanswered(anyhow!("Coder did not answer the DELETE: {}", describe(&error.without_url())))
    })?;
    let is_json =
        response.headers().get(CONTENT_TYPE).is_some_and(|of| of.as_bytes().starts_with(b"application/json"));
    match response.status().as_u16() {
        204 => Ok(()),
        200 if is_json => Ok(()),
        status @ 300..500 => Err(Failure::Refused(anyhow!(
            "Coder refused the DELETE with HTTP {status}; use a token that may delete it"
        ))),
        status => Err(Failure::Unanswered(anyhow!("Coder answered the DELETE with HTTP {status}"))),
    }
}
