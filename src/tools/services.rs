//! Ready-made includes, one for each service.

use anyhow::{Result, bail};

use crate::{
    os::text::short_hash,
    policy::{Draft, Ecosystem, Folder, MAIN, NewRule},
    yaml::nearest,
};

pub const ALL: &[(&str, &str)] = embed!["policies/services", ".yaml":
    "anthropic" "brave" "deepseek" "discord" "gemini" "github" "gmail" "groq" "mistral" "ollama" "openai" "openrouter"
    "perplexity" "slack" "telegram" "whatsapp" "xai"
];

/// The include of a package ecosystem. Its first line has a hash of the rest, to tell whether the user has changed it.
pub fn learned(rules: &str) -> String {
    format!(
        "# Downloads only. `openshell policy add` wrote this from your own tool's settings ({}).\n{rules}",
        short_hash(rules.as_bytes())
    )
}

fn is_as_learned(text: &str) -> bool {
    text.split_once('\n').is_some_and(|(_, rules)| learned(rules) == text)
}

/// A file of that name that is there already is listed as it is, unless we have written it from the user's settings.
pub fn add(draft: &mut Draft, name: &str, text: &str) -> Result<()> {
    if draft.original(&file(name)).is_some_and(|old| is_as_learned(&old) && old != text) {
        draft.rewrite(&file(name), |_| Some(text.into()))?;
    }
    draft.include(&file(name), text)
}

/// Those of an include, for a file that can have none.
pub fn rules_in(text: &str) -> Result<Vec<NewRule>> {
    let texts = [(MAIN, "network: {include: [service.yaml]}"), ("service.yaml", text)];
    let texts = texts.map(|(file, text)| (file.into(), text.into())).into();
    let loaded = Folder { texts, frozen: true, ..Folder::new("/".as_ref()) }.load();
    Ok(loaded.valid()?.get(None)?.network.rules.iter().map(|rule| (&**rule).into()).collect())
}

pub fn text_of(name: &str) -> Result<&'static str> {
    let names = || ALL.iter().map(|(name, _)| *name).chain(Ecosystem::ALL.map(|(name, _)| name));
    match (text(name), nearest(name, names())) {
        (Some(text), _) => Ok(text),
        (_, Some(meant)) => bail!("there is no service {name:?}; did you mean `{meant}`?"),
        _ => bail!("there is no service {name:?}; there are {}", names().collect::<Vec<_>>().join(", ")),
    }
}

/// On each rule of a package ecosystem.
pub fn comment(ecosystem: &str) -> String {
    format!("{ecosystem} downloads")
}

pub fn is_listed(draft: &Draft, name: &str) -> bool {
    draft.lists(&file(name))
}

pub fn remove(draft: &mut Draft, name: &str) -> Result<()> {
    let learned = draft.original(&file(name)).filter(|old| is_as_learned(old));
    draft.exclude(&file(name), learned.as_deref().or(text(name)))
}

fn file(name: &str) -> String {
    format!("includes/{name}.yaml")
}

fn text(name: &str) -> Option<&'static str> {
    ALL.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

#[cfg(test)]
mod tests {
    use crate::policy::{MAIN, tests::folder};

    #[test]
    fn each_service_loads_without_a_warning() {
        for (name, text) in super::ALL {
            let loaded = folder(&[(MAIN, "network: {include: [s.yaml]}"), ("s.yaml", text)]).load();
            assert_eq!(loaded.problems.to_string(), "", "{name}");
            assert!(!loaded.valid().unwrap().get(None).unwrap().network.rules.is_empty());
        }
    }
}
