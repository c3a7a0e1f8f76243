//! The forms that Kubernetes allows for names, and for the keys and values of labels.

pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_segment(text)
}

/// The form of most objects' names.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_segment)
}

fn is_dns_segment(text: &str) -> bool {
    is_word(text, "-") && !text.contains(|c: char| c.is_ascii_uppercase())
}

/// The form of a label's key, and of a finalizer.
pub fn is_qualified_name(text: &str) -> bool {
    let (has_valid_prefix, name) =
        text.split_once('/').map_or((true, text), |(it, name)| (is_dns_subdomain(it), name));
    has_valid_prefix && !name.is_empty() && is_label_value(name)
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, "-_."))
}

/// Whether the text is letters and digits, with this punctuation allowed between them.
fn is_word(text: &str, punctuation: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|c| is_alphanumeric(c) || punctuation.contains(c))
}
