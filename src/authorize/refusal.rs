//! What a client is told about a denial.

use std::{fmt, sync::Arc};

use crate::{
    calls::Call,
    net::Target,
    os::text::shell_word,
    policy::{Ecosystem, Policy, Reason},
};

/// A denial that has been logged. It displays as the body of a 403.
pub struct Refusal {
    pub(super) target: Option<Target>,
    pub(super) request: Option<Box<RefusedRequest>>,
    pub(super) reason: Reason,
    pub(super) policy: Arc<Policy>,
    /// The policy has no name once its sandbox has been removed.
    pub(super) sandbox: Arc<str>,
    /// Set if the program that was refused is a package manager.
    pub(super) ecosystem: Option<Ecosystem>,
    /// Whether `openshell request` works where that program is.
    pub(super) can_request: bool,
}

pub(super) struct RefusedRequest {
    pub method: String,
    pub path: String,
    pub call: Option<Call>,
    /// What in it a guard has objected to.
    pub detail: String,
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
        let (request, call) =
            (self.request.as_deref(), self.request.as_ref().and_then(|request| request.call.as_ref()));
        if let Some(call) = call.filter(|call| call.is_named()) {
            writeln!(f, "Call: {call}")?;
        }
        if let Some(request) = request.filter(|request| !request.detail.is_empty()) {
            writeln!(f, "Cause: {}", request.detail)?;
        }
        let line = request.map(|request| (request.method.as_str(), request.path.as_str()));
        let is_unlisted = |target: &&Target| {
            matches!(self.reason, Reason::Default(..)) && !self.policy.reads_requests(target)
        };
        let for_packages = self
            .target
            .as_ref()
            .and_then(|target| self.policy.ecosystem_hint(self.ecosystem?, target, &self.reason));
        if let Some(target) = self.target.as_ref().filter(is_unlisted).filter(|_| self.can_request) {
            writeln!(
                f,
                "To ask its owner, from inside: openshell request {} REASON",
                shell_word(&target.to_string())
            )?;
        }
        match for_packages.unwrap_or_else(|| self.policy.hint(self.target.as_ref(), line, call, &self.reason))
        {
            hint if matches!(self.reason, Reason::Builtin(builtin) if builtin.explanation == hint) => Ok(()),
            hint => writeln!(f, "Its owner can allow it, outside the sandbox: {hint}"),
        }
    }
}
