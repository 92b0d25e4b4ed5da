//! Ready-made includes, one for each service.

use anyhow::{Result, bail};

use crate::{policy::Draft, yaml::nearest};

pub const ALL: &[(&str, &str)] = embed!["policies/services", ".yaml":
    "anthropic" "brave" "deepseek" "discord" "gemini" "github" "gmail" "groq" "mistral" "ollama" "openai" "openrouter"
    "perplexity" "slack" "telegram" "whatsapp" "xai"
];

/// A file of that name that is there already is listed as it is.
pub fn add(draft: &mut Draft, name: &str) -> Result<()> {
    let Some(text) = text(name) else {
        let names = || ALL.iter().map(|(name, _)| *name);
        match nearest(name, names()) {
            Some(meant) => bail!("there is no service {name:?}; did you mean `{meant}`?"),
            None => {
                bail!("there is no service {name:?}; there are {}", names().collect::<Vec<_>>().join(", "))
            }
        }
    };
    draft.include(&file(name), text)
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
