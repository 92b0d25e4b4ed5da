//! The words of one command, as a policy or `policy check` writes it.

use std::{borrow::Cow, sync::LazyLock};

/// Splits one command as a shell would. There is at least one word.
pub fn command_words(text: &str) -> Result<Vec<String>, String> {
    let words = shlex::split(text).ok_or("a quote is not closed")?;
    match unquoted_operator(text) {
        Some(operator) => Err(format!("`{operator}` is the shell's, and each command is checked on its own")),
        None if words.first().is_none_or(|first| base_name(first).is_empty()) => {
            Err("it names no program".into())
        }
        None if words[0].contains('=') => {
            Err("it has to start with a program's name, and not with a variable".into())
        }
        None => Ok(words),
    }
}

fn unquoted_operator(text: &str) -> Option<char> {
    let (mut quote, mut is_escaped) = (None, false);
    text.chars().find(|c| {
        match (*c, quote) {
            _ if std::mem::take(&mut is_escaped) => {}
            ('\\', None | Some('"')) => is_escaped = true,
            ('\'' | '"', None) => quote = Some(*c),
            (c, Some(open)) if c == open => quote = None,
            (c, None) => return "|&;<>".contains(c),
            _ => {}
        }
        false
    })
}

/// One spelling for `.git`, `./.git` and `.git/`, and one for the home's path, `$HOME` and `~`.
pub fn plain_path(word: &str) -> Cow<'_, str> {
    static HOME: LazyLock<Option<String>> =
        LazyLock::new(|| std::env::home_dir()?.into_os_string().into_string().ok());
    let trimmed = Some(word.trim_start_matches("./").trim_end_matches('/')).filter(|rest| !rest.is_empty());
    let word = trimmed.unwrap_or(word.get(..1).unwrap_or(word));
    let mut in_home =
        HOME.as_deref().into_iter().chain(["$HOME", "${HOME}"]).filter_map(|home| word.strip_prefix(home));
    in_home
        .find(|rest| rest.is_empty() || rest.starts_with('/'))
        .map_or(word.into(), |rest| format!("~{rest}").into())
}

pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
