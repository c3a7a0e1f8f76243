//! The URL of a Coder deployment.

use url::Url;

use super::Quoted;

/// Parses the URL and normalizes it, so that two spellings of one address compare as equal.
pub fn base_url(text: &str) -> Result<Url, String> {
    let example = "write one like https://coder.example.com";
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| format!("{} is not an http or https URL; {example}", Quoted(text)))?;
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err(format!("the URL has credentials, a query or a fragment; {example}"));
    }
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(&path);
    Ok(url)
}
