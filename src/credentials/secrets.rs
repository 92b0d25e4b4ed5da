//! Takes the secrets out of the user's settings, before a run sees them.

/// How the name of a secret setting ends, ignoring case.
const SECRET_ENDS: [&str; 12] = [
    "token",
    "tokens",
    "password",
    "passwd",
    "pass",
    "passphrase",
    "secret",
    "auth",
    "authident",
    "credential",
    "credentials",
    "authorization",
];
/// How well-known tokens start.
const TOKEN_STARTS: [&str; 16] = [
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "sk-",
    "xox",
    "npm_",
    "pypi-",
    "sk_live_",
    "rk_live_",
    "hf_",
    "AIza",
    "AKIA",
    "ASIA",
];

pub fn is_secret_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_key = lower == "key"
        || name.ends_with("Key")
        || ["_key", "-key", "apikey", "sslkey"].iter().any(|end| lower.ends_with(end));
    // npm's scopes start with `@`.
    !name.starts_with('@')
        && (is_key || lower.starts_with("credential") || SECRET_ENDS.iter().any(|end| lower.ends_with(end)))
}

/// Such as `Bearer ${TOKEN}` or `{env:TOKEN}`, which only name a variable.
pub fn is_reference(text: &str) -> bool {
    let value = text.split_once([' ', '=']).map_or(text, |(_, value)| value);
    let name = value.strip_prefix("{env:").or(value.strip_prefix("${")).or(value.strip_prefix('$'));
    let is_name =
        |name: &str| name.trim_end_matches('}').bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    name.is_some_and(is_name) && !text.contains("://") && !has_known_token(text)
}

pub fn has_token(text: &str) -> bool {
    has_known_token(text) || text.to_ascii_lowercase().contains("authorization:")
}

/// Whether a text has a key itself in it, and does not only name one.
pub fn has_literal_key(text: &str) -> bool {
    has_token_or_private_key(text) || without_userinfo(text) != text
}

pub fn has_token_or_private_key(text: &str) -> bool {
    has_known_token(text) || text.contains("PRIVATE KEY-----")
}

/// Whether a short line gives a secret's name a value that looks random. A long one may be a whole minified program.
pub fn has_named_key(text: &str) -> bool {
    let is_random = |word: &str| {
        word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit()) && word.contains(char::is_alphabetic)
    };
    let mut lines = text.lines().filter(|line| line.len() < 300);
    lines.any(|line| line.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random) && names_secret(line))
}

fn has_known_token(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let is_token = |word: &str| {
        word.len() >= 20
            && word.contains(|c: char| c.is_ascii_digit())
            && TOKEN_STARTS.iter().any(|start| word.starts_with(start))
    };
    words.any(is_token)
}

/// Whether a file's text seems to hold a key, a password or a setting that is named like one.
pub fn has_secret(text: &str) -> bool {
    text.contains("PRIVATE KEY")
        || text.lines().any(|line| names_secret(line) || without_userinfo(line) != line)
}

/// Removes the user and the password from each URL. An SSH URL keeps its user, which it needs.
pub fn without_userinfo(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '\t', '\n']).next().unwrap_or_default();
        let is_login =
            clean.ends_with("ssh") && !authority.split('@').next().is_some_and(|user| user.contains(':'));
        let start = authority.rfind('@').filter(|_| !is_login).map_or(0, |at| at + 1);
        clean = format!("{clean}://{}", &part[start..]);
    }
    clean
}

/// A file of settings in INI, TOML, YAML or XML, less its comments and each setting that names or holds a secret.
pub fn without_secret_lines(text: &str) -> String {
    let mut text = text.to_owned();
    for (start, end) in
        [("<!--", "-->"), ("<servers", "</servers>"), ("<proxies", "</proxies>"), ("\"\"\"", "\"\"\"")]
    {
        while let Some((before, rest)) = text.split_once(start)
            && let Some((_, after)) = rest.split_once(end)
        {
            text = [before, if start == end { "\"\"" } else { "" }, after].concat();
        }
    }
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (mut clean, mut dropping_under) = (String::new(), None);
    for line in text.lines().map(without_userinfo) {
        let is_comment = line.trim_start().starts_with(['#', ';']);
        // A value may go on over the indented lines that follow.
        if is_comment || dropping_under.is_some_and(|outer| indent(&line) > outer) {
            continue;
        }
        dropping_under = names_secret(&line).then(|| indent(&line));
        if dropping_under.is_none() {
            clean += &format!("{line}\n");
        }
    }
    clean
}

/// Whether a word before `=`, `:`, `>` or an opening quote is the name of a secret.
fn names_secret(line: &str) -> bool {
    let ends = line.match_indices(['=', ':', '>', '"', '\'']).map(|(at, _)| line[..at].trim_end());
    let mut names =
        ends.filter_map(|start| start.rsplit(|c: char| !c.is_alphanumeric() && !"-_@".contains(c)).next());
    !line.starts_with('[') && names.any(is_secret_name) || has_token(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_stay_and_secrets_go() {
        let settings = "registry=https://me:S3CRET@packages.example/npm/
//packages.example/:_authToken=S3CRET
@passauth:registry=https://packages.example/
# old token S3CRET
npmAuthToken: >
  S3CRET
[registries.work]
index = \"ssh://git@packages.example/index\"
token = \"S3CRET\"
\"@me\" = { password = \"S3CRET\" }
<servers><server>
<id>S3CRET</id></server></servers><mirrors/>
";
        let kept = "registry=https://packages.example/npm/\n@passauth:registry=https://packages.example/\n[registries.work]\nindex = \"ssh://git@packages.example/index\"\n<mirrors/>\n";
        assert_eq!(without_secret_lines(settings), kept);
    }
}
