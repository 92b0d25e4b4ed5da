//! The policy that an import builds, and its text.

use super::input::Input;
use crate::{
    net::PortSet,
    policy::{Access, Action, CallPatterns, Folder, HostPattern, MAIN, NewRule},
    yaml::{Problems, quote},
};

#[derive(Default)]
pub struct Draft {
    pub rules: Vec<Rule>,
    pub files: Vec<(String, Access)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Rule {
    pub action: Action,
    pub host: HostPattern,
    /// In the original, the leading `*.` stands for exactly one label.
    pub one_label: bool,
    pub ports: PortSet,
    pub process: Vec<String>,
    pub methods: Vec<String>,
    pub paths: Vec<String>,
    pub calls: CallPatterns,
    pub private: bool,
    pub any_protocol: bool,
    pub comment: Option<String>,
    /// Where the original has it.
    pub line: u32,
}

impl Rule {
    pub fn new(action: Action, host: HostPattern, ports: PortSet, line: u32) -> Self {
        Self {
            action,
            host,
            one_label: false,
            ports,
            process: Vec::new(),
            methods: Vec::new(),
            paths: Vec::new(),
            calls: CallPatterns::default(),
            private: false,
            any_protocol: false,
            comment: None,
            line,
        }
    }

    pub fn denial(&self) -> Self {
        Self { action: Action::Deny, private: false, any_protocol: false, ..self.clone() }
    }

    fn render(&self) -> String {
        let Self {
            action, host, ports, process, methods, paths, calls, private, any_protocol, comment, ..
        } = self.clone();
        let rule = NewRule {
            process,
            methods,
            paths,
            calls,
            private,
            any_protocol,
            comment,
            ..NewRule::new(action, host, ports)
        };
        rule.item().block(4)
    }
}

impl Draft {
    /// Adds a rule if our own parser takes it. Losing a denial would widen access, so that is an error.
    pub fn add(&mut self, input: &mut Input, rule: Rule) {
        let Some(why) = refusal(&format!("network:\n  {}:\n{}", rule.action, rule.render())) else {
            return self.merge(rule);
        };
        if rule.action == Action::Deny {
            let at = crate::yaml::Node { line: rule.line, ..Default::default() };
            input.reader.error::<()>(&at, format!("this denial can't be kept: {why}"), "correct it");
        } else {
            input.leave_out::<()>(rule.line, &format!("a rule for {}", rule.host), &why);
        }
    }

    /// Adds a path if our own parser takes it, and otherwise says why not.
    pub fn add_path(&mut self, path: &str, access: Access) -> Result<(), String> {
        refusal(&format!("filesystem:\n  deny:\n    - path: {}\n", quote(path))).map_or(Ok(()), Err)?;
        self.files.push((path.into(), access));
        Ok(())
    }

    /// Neighbours that differ only in their methods become one rule.
    fn merge(&mut self, rule: Rule) {
        let twin = self.rules.last_mut().filter(|last| {
            !last.methods.is_empty()
                && !rule.methods.is_empty()
                && **last == Rule { methods: last.methods.clone(), line: last.line, ..rule.clone() }
        });
        match twin {
            Some(last) => last.methods.extend(rule.methods),
            None => self.rules.push(rule),
        }
    }

    pub fn render(&self, title: &str, sandbox: &str) -> String {
        let list =
            |key: &str, items: String| if items.is_empty() { items } else { format!("  {key}:\n{items}") };
        let rules =
            |action| self.rules.iter().filter(|rule| rule.action == action).map(Rule::render).collect();
        let paths = |denied: bool| {
            let files = self.files.iter().filter(|(_, access)| (*access == Access::Deny) == denied);
            let line = |(path, access): &(String, Access)| match access {
                Access::Deny => format!("    - {{ path: {}, optional: true }}\n", quote(path)),
                _ => format!("    - {{ path: {}, mode: {access}, optional: true }}\n", quote(path)),
            };
            files.map(line).collect()
        };
        format!(
            "# Imported from {title}.\nversion: \"1\"\nsandbox: {sandbox}\n\n\
             network:\n  default: deny\n{}{}\nfilesystem:\n  default: deny\n{}{}",
            list("allow", rules(Action::Allow)),
            list("deny", rules(Action::Deny)),
            list("allow", paths(false)),
            list("deny", paths(true)),
        )
    }
}

/// Loads a text as `policy validate` would.
pub fn load(text: &str) -> Result<(), Problems> {
    let texts = [(MAIN.to_owned(), text.to_owned())].into();
    let folder = Folder { texts, frozen: true, ..Folder::new("/dev/null".as_ref()) };
    folder.load_now().valid().map(drop)
}

fn refusal(text: &str) -> Option<String> {
    Some(load(text).err()?.first_error()?.message.clone())
}
