//! What a client is told about a denial.

use std::{fmt, sync::Arc};

use crate::{
    net::Target,
    policy::{Policy, Reason},
};

/// A denial that has been logged. It displays as the body of a 403.
pub struct Refusal {
    pub(super) target: Option<Target>,
    /// The method and the path.
    pub(super) request: Option<Box<(String, String)>>,
    pub(super) reason: Reason,
    pub(super) policy: Arc<Policy>,
    /// The policy has no name once its sandbox has been removed.
    pub(super) sandbox: Arc<str>,
}

impl Refusal {
    pub fn rule(&self) -> String {
        self.reason.label()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target.as_ref().map_or("this request".into(), Target::to_string);
        writeln!(f, "OpenShell denied {target} in sandbox {}.\nRule: {}", self.sandbox, self.reason)?;
        let request = self.request.as_deref().map(|(method, path)| (method.as_str(), path.as_str()));
        match self.policy.hint(self.target.as_ref(), request, &self.reason) {
            hint if matches!(self.reason, Reason::Builtin(builtin) if builtin.explanation == hint) => Ok(()),
            hint => writeln!(f, "Its owner can allow it, outside the sandbox: {hint}"),
        }
    }
}
