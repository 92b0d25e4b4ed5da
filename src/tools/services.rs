//! Ready-made includes, one for each service.

use anyhow::{Result, bail};

use crate::{
    policy::{Draft, Folder, MAIN},
    yaml::nearest,
};

pub const ALL: &[(&str, &str)] = embed!["policies/services", ".yaml":
    "anthropic" "brave" "deepseek" "discord" "gemini" "github" "gmail" "groq" "mistral" "ollama" "openai" "openrouter"
    "perplexity" "slack" "telegram" "whatsapp" "xai"
];

/// A file of that name that is there already is listed as it is.
pub fn add(draft: &mut Draft, name: &str) -> Result<()> {
    draft.include(&file(name), known_text(name)?)
}

/// Adds the rules themselves, for a file that can have no includes.
pub fn add_inline(draft: &mut Draft, name: &str) -> Result<()> {
    let texts = [(MAIN, "network: {include: [service.yaml]}"), ("service.yaml", known_text(name)?)];
    let texts = texts.map(|(file, text)| (file.into(), text.into())).into();
    let loaded = Folder { texts, frozen: true, ..Folder::new("/".as_ref()) }.load();
    loaded.valid()?.get(None)?.network.rules.iter().try_for_each(|rule| draft.add_rule(&(&**rule).into()))
}

fn known_text(name: &str) -> Result<&'static str> {
    let names = || ALL.iter().map(|(name, _)| *name);
    match (text(name), nearest(name, names())) {
        (Some(text), _) => Ok(text),
        (_, Some(meant)) => bail!("there is no service {name:?}; did you mean `{meant}`?"),
        _ => bail!("there is no service {name:?}; there are {}", names().collect::<Vec<_>>().join(", ")),
    }
}

pub fn remove(draft: &mut Draft, name: &str) -> Result<()> {
    draft.exclude(&file(name), text(name))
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
