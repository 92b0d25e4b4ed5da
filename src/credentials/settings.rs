//! Takes the secrets out of an agent's settings, which have been parsed.

use serde_json::Value;

use super::{
    Redactor,
    secrets::{has_literal_key, is_secret_name},
};

/// The keys of maps whose values are given to an MCP server, and so are likely to be its keys.
const FOR_SERVERS: [&str; 4] = ["env", "environment", "headers", "http_headers"];
/// In the name of a value of such a map.
const SECRET_PARTS: [&str; 8] = ["KEY", "CREDENTIAL", "TOKEN", "SECRET", "PASS", "AUTH", "COOKIE", "_PAT"];

/// Returns the keys, joined by dots, of the values that were removed or changed.
pub fn remove_secrets(settings: &mut Value) -> Vec<String> {
    let mut withheld = Vec::new();
    clean(settings, "", &mut withheld);
    withheld
}

fn clean(value: &mut Value, path: &str, withheld: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.retain(|key, value| {
            let inner = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            let is_for_server = FOR_SERVERS.iter().any(|name| path.rsplit('.').next() == Some(name));
            let is_secret = match value {
                Value::String(text) if is_reference(text) => false,
                Value::String(text) if is_for_server => may_be_key(key, text),
                Value::String(_) => is_secret_name(key),
                // As aider's `api-key: [openai=…]`.
                Value::Array(items) => is_secret_name(key) && items.iter().any(Value::is_string),
                _ => false,
            };
            if is_secret {
                withheld.push(inner)
            } else {
                clean(value, &inner, withheld)
            }
            !is_secret
        }),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            let words: Vec<_> = items.iter().filter_map(|item| item.as_str().map(String::from)).collect();
            // A permission such as `Bash(gh auth:*)` looks like a name with its secret.
            let is_command = ["args", "command", "set-env"].iter().any(|name| path.ends_with(name));
            let cleaned = Redactor::default().words(&words);
            for ((item, word), cleaned) in items.iter_mut().zip(words).zip(cleaned) {
                if word != cleaned && !is_reference(&word) && (is_command || has_literal_key(&word)) {
                    *item = cleaned.into();
                    withheld.push(path.into());
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| clean(item, path, withheld)),
        Value::String(text) if has_literal_key(text) || (text.contains("://") && !is_reference(text)) => {
            let cleaned =
                if text.contains("PRIVATE KEY") { String::new() } else { Redactor::default().line(text) };
            withheld.extend((cleaned != *text).then(|| path.into()));
            *text = cleaned;
        }
        _ => {}
    }
}

/// Such as `Bearer ${TOKEN}` or `{env:TOKEN}`, which only name a variable.
fn is_reference(text: &str) -> bool {
    let last = text.rsplit([' ', '=']).next().unwrap_or(text);
    let name = last.strip_prefix("{env:").or(last.strip_prefix("${")).or(last.strip_prefix('$'));
    let is_name =
        |name: &str| name.trim_end_matches('}').bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    name.is_some_and(is_name) && !has_literal_key(text)
}

fn may_be_key(name: &str, value: &str) -> bool {
    let is_opaque = value.len() >= 20
        && value.contains(|c: char| c.is_ascii_digit())
        && !value.starts_with(['/', '~', '.'])
        && !value.contains("://");
    let name = name.to_ascii_uppercase();
    // `MAX_THINKING_TOKENS` is a number, and `NODE_PATH` no key.
    let is_named = SECRET_PARTS.iter().any(|part| name.contains(part)) && !name.ends_with("_PATH");
    (is_opaque && !name.contains("MODEL"))
        || (is_named && !(name.ends_with("TOKENS") && value.parse::<u32>().is_ok()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_go_and_the_rest_stays() {
        let mut secret = json!({
            "apiKey": "S3CRET", "api-key": ["openai=S3CRET"], "experimental_bearer_token": "S3CRET",
            "mcpServers": {"a": {
                "args": ["--token", "S3CRET", "postgres://me:S3CRET@db/"],
                "env": {"MY_PAT": "S3CRET", "WORKSPACE": "S3CRET-0123456789-0123456789", "DB": "mysql://a:S3CRET@b"},
                "headers": {"Authorization": "Bearer S3CRET"},
                "url": "https://a.example/mcp?api_key=S3CRET",
            }},
            "hooks": [{"command": "notify ghp_S3CRET0123456789abcdef"}],
        });
        assert!(remove_secrets(&mut secret).contains(&"mcpServers.a.env.MY_PAT".into()));
        assert!(!secret.to_string().contains("S3CRET"), "{secret}");

        let plain = json!({
            "model": "opus", "permissions": {"allow": ["Bash(gh auth:*)"]}, "security": {"auth": {"selectedType": "oauth"}},
            "env": {"MAX_THINKING_TOKENS": "9000", "NODE_PATH": "/x", "A_MODEL": "claude-sonnet-4-5-20250929"},
            "mcp": {"url": "https://a.example/mcp", "headers": {"Authorization": "Bearer ${MY_TOKEN}"}, "args": ["-y", "server"]},
        });
        let mut cleaned = plain.clone();
        assert_eq!((remove_secrets(&mut cleaned), cleaned), (Vec::new(), plain));
    }
}
