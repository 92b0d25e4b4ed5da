//! What can change in the policy of a run that is under way, and what was fixed when it started.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Action, Files, Layer, Listed, Policy, Probe, Reason, Rule};
use crate::{
    net::{PortSet, Target},
    os::fingerprint,
    yaml::Source,
};

const SECTIONS: [&str; 6] = ["filesystem", "env", "commands.allow", "limits", "providers", "ssh"];

/// The parts of a policy that went into building a run. Line numbers move without the meaning changing, so no source is here.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Fixed {
    /// A fingerprint of each of `SECTIONS`, less the rules on files.
    sections: [u64; 6],
    /// Each path as it is written, with its mode.
    pub file_rules: BTreeSet<(String, String)>,
    pub trusts_authority: bool,
}

impl Fixed {
    /// The parts in which `policy` differs.
    pub fn differences(&self, policy: &Policy) -> Vec<&'static str> {
        let new = policy.fixed();
        let differs = |index: usize| {
            self.sections[index] != new.sections[index] || (index == 0 && self.file_rules != new.file_rules)
        };
        let sections = (0..SECTIONS.len()).filter(|index| differs(*index)).map(|index| SECTIONS[index]);
        let trust = (new.trusts_authority && !self.trusts_authority).then_some("the trusted certificates");
        sections.chain(trust).filter(|_| policy.is_defined).collect()
    }
}

impl Policy {
    pub fn fixed(&self) -> Fixed {
        let names = |list: &[Listed]| list.iter().map(|item| item.name.clone()).collect::<BTreeSet<_>>();
        let Files { show_host, home, in_project, setup, rules } = &self.filesystem;
        let variables: Vec<_> =
            self.env.rules.iter().map(|rule| (rule.action, &rule.pattern.written)).collect();
        Fixed {
            sections: [
                fingerprint(format!("{show_host} {home:?} {in_project} {setup:?}")),
                fingerprint(variables),
                fingerprint(self.commands.as_deref().map(names)),
                fingerprint(format!("{:?}", self.limits)),
                fingerprint(names(&self.providers)),
                fingerprint(&self.ssh),
            ],
            file_rules: rules.iter().map(|rule| (rule.path.clone(), rule.mode())).collect(),
            trusts_authority: self.network.inspects,
        }
    }

    /// Of a rule that holds for one run, and is in no file.
    pub fn source_of_answers() -> Source {
        Source { file: "an answer to `openshell request`".into(), line: 0 }
    }

    /// With hosts that a person has allowed for one run. A deny that has been written since still wins.
    pub fn with_grants(&self, grants: &[Target]) -> Self {
        let mut policy = self.clone();
        for target in grants.iter().filter(|target| self.denying_rule(target).is_none()) {
            let source = Self::source_of_answers();
            let rule =
                Rule::new(Action::Allow, target.host.clone().into(), PortSet::single(target.port), source);
            policy.network.rules.push(Arc::new(Rule { approved: true, ..rule }));
        }
        policy.network.compile();
        policy
    }

    /// The user's or the project's own rule that denies a target, if one does.
    pub fn denying_rule(&self, target: &Target) -> Option<Arc<Rule>> {
        match self.network.probe(&Probe::new(target.clone()), false).reason {
            Reason::Rule(rule) if rule.action == Action::Deny && rule.layer != Layer::Preset => Some(rule),
            _ => None,
        }
    }
}
