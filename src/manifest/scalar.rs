//! Gives a YAML scalar the type that kubectl and Helm give it. They follow YAML 1.1, so `yes` and `0x1F` are no strings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Number, Value};
use serde_saphyr::granit_parser::Tag;

pub fn typed(text: &str, is_plain: bool, tag: Option<&Tag>) -> Value {
    let is_tagged = |name| tag.is_some_and(|tag| tag.is_yaml_core_schema_tag(name));
    if tag.is_some_and(|tag| tag.suffix() == "binary") {
        let bytes = STANDARD.decode(text.split_whitespace().collect::<String>()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into()
    } else if (is_plain && tag.is_none()) || ["null", "bool", "int", "float"].into_iter().any(is_tagged) {
        plain(text)
    } else {
        text.into()
    }
}

fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => false.into(),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            number(&text.replace('_', "")).map_or_else(|| text.into(), Value::Number)
        }
        _ => text.into(),
    }
}

fn number(text: &str) -> Option<Number> {
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let digits = digits.to_ascii_lowercase();
    let mut radixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter();
    let integer = radixes.find_map(|(prefix, radix)| {
        let digits = digits.strip_prefix(prefix).filter(|it| !it.starts_with(['+', '-']))?;
        i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()
    });
    // JSON has one type of number, so `1.0` reaches the API server as `1`.
    let float = || text.parse::<f64>().ok().filter(|it| it.is_finite())?.to_string().parse().ok();
    integer.map(Number::from).or_else(float)
}
