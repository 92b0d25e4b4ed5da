//! Takes the secrets out of an agent's settings, which have been parsed.

use serde_json::Value;

use super::{
    Redactor,
    redact::HIDDEN,
    secrets::{has_literal_key, is_reference, is_secret_name},
};

/// The keys of maps whose values are given to an MCP server, and so are likely to be its keys.
const FOR_SERVERS: [&str; 4] = ["env", "environment", "headers", "http_headers"];
/// In the name of a value of such a map.
const SECRET_PARTS: [&str; 9] =
    ["_PWD", "KEY", "CREDENTIAL", "TOKEN", "SECRET", "PASS", "AUTH", "COOKIE", "_PAT"];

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
            // Codex's `env_key` and `env_http_headers` name variables.
            if key.starts_with("env_") {
                return true;
            }
            let is_secret = match value {
                Value::String(text) if is_reference(text) || is_amount_or_switch(key, text) => false,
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
        Value::Array(items) if items.iter().all(|item| !item.is_object() && !item.is_array()) => {
            let word = |item: &Value| item.as_str().map_or_else(|| item.to_string(), String::from);
            let words: Vec<_> = items.iter().map(word).collect();
            let cleaned = Redactor::default().words(&words);
            for ((item, word), cleaned) in items.iter_mut().zip(words).zip(cleaned) {
                let cleaned = without_path_tokens(&cleaned);
                if word != cleaned && !is_reference(&word) {
                    *item = cleaned.into();
                    withheld.push(path.into());
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| clean(item, path, withheld)),
        Value::String(text)
            if has_literal_key(text)
                || ((path.ends_with("command") || text.contains("://")) && !is_reference(text)) =>
        {
            let cleaned = if text.contains("PRIVATE KEY") {
                String::new()
            } else {
                without_path_tokens(&Redactor::default().line(text))
            };
            withheld.extend((cleaned != *text).then(|| path.into()));
            *text = cleaned;
        }
        _ => {}
    }
}

fn may_be_key(name: &str, value: &str) -> bool {
    let is_opaque = value.len() >= 20
        && value.contains(|c: char| c.is_ascii_digit())
        && !value.starts_with(['/', '~', '.'])
        && !value.contains("://");
    let name = name.to_ascii_uppercase().replace("AUTHOR_", "");
    let is_named = SECRET_PARTS.iter().any(|part| name.contains(part)) && !name.ends_with("_PATH");
    (is_opaque && !name.contains("MODEL")) || is_named
}

/// As `thinking-tokens: 8k` and `TOKENIZERS_PARALLELISM=false` are.
fn is_amount_or_switch(name: &str, value: &str) -> bool {
    let counts = ["tokens", "_ms"].iter().any(|end| name.to_ascii_lowercase().ends_with(end));
    ["true", "false"].contains(&value)
        || (counts && value.trim_end_matches(['k', 'M']).parse::<f32>().is_ok())
}

/// The URL of a webhook or of a hosted MCP server often has its key in the path.
fn without_path_tokens(text: &str) -> String {
    let is_token = |part: &str| {
        let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        part.len() >= 20 && kinds.iter().all(|is_kind| part.as_bytes().iter().any(is_kind))
    };
    let in_url = |word: &str| {
        let parts = word.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
        parts.filter(|part| is_token(part)).fold(word.to_owned(), |word, token| word.replace(token, HIDDEN))
    };
    text.split_inclusive(' ')
        .map(|word| if word.contains("://") { in_url(word) } else { word.into() })
        .collect()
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
            "hooks": [
                {"command": "notify ghp_S3CRET0123456789abcdef"}, {"command": "API_KEY=S3CRET ./hook"},
                {"command": "curl -H 'Authorization: Bearer S3CRET' https://a.example -d $FILE"},
                {"command": "curl https://hooks.example/services/T0/S3CRETabcdef0123456789"},
                {"allow": ["Bash(PGPASSWORD=S3CRET psql:*)"], "env": {"MYSQL_PWD": "S3CRET"}},
                {"args": ["--port", 8080, "--token", "S3CRET"]},
            ],
        });
        assert!(remove_secrets(&mut secret).contains(&"mcpServers.a.env.MY_PAT".into()));
        assert!(!secret.to_string().contains("S3CRET"), "{secret}");

        let plain = json!({
            "env_key": "AZURE_API_KEY", "command": "curl -H \"Authorization: Bearer $TOKEN\" https://a.example",
            "args": ["--max-tokens", "4000", "--no-auth", "/srv"], "thinking-tokens": "8k",
            "environment": {"GIT_AUTHOR_NAME": "Me", "TOKENIZERS_PARALLELISM": "false", "KEY_HELPER_TTL_MS": "5"},
            "model": "opus", "permissions": {"allow": ["Bash(gh auth:*)"]}, "security": {"auth": {"selectedType": "oauth"}},
            "env": {"MAX_THINKING_TOKENS": "9000", "NODE_PATH": "/x", "A_MODEL": "claude-sonnet-4-5-20250929"},
            "mcp": {"url": "https://a.example/mcp", "headers": {"Authorization": "Bearer ${MY_TOKEN}"}, "args": ["-y", "server"]},
        });
        let mut cleaned = plain.clone();
        assert_eq!((remove_secrets(&mut cleaned), cleaned), (Vec::new(), plain));
    }
}
