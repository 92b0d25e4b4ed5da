//! `openshell request`: a question that a run raises by itself, for a host or a file.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::Runtime;
use crate::{
    audit::{Event, Notice},
    authorize::{About, Question},
    net::Target,
    policy::{Action, Builtin, Outcome, Probe, Reason, is_metadata_service},
    workload::Workload,
};

/// How often a request that waits is checked for having been given up.
const POLL: Duration = Duration::from_millis(100);

impl Runtime {
    /// Blocks until a person has answered, and fails unless with a yes. A host is then allowed; a file is the run's to mount.
    pub fn request(
        &self,
        run: &str,
        about: About,
        reason: String,
        has_left: impl Fn() -> bool,
    ) -> Result<()> {
        let workload = self.runs.workload(run)?;
        let mut question =
            Question::new(about.clone(), &workload.info, "openshell request".into(), String::new());
        question.reason = Some(reason);
        if let About::Connection(target) = &about {
            let is_ours =
                target.host.is_loopback() && self.proxy.authorizer.local.is_gateway_port(target.port);
            ensure!(!is_ours, "no rule opens the gateway's own ports");
            let policy = workload.policy();
            let decision = policy.network.probe(&Probe::new(target.clone()), workload.info.audit);
            if let Some(rule) = policy.denying_rule(target) {
                bail!("its owner has denied it, by {}", rule.label());
            } else if decision.outcome.passes() {
                return Ok(());
            }
            ensure!(!is_metadata_service(&target.host), "a cloud's metadata service is never asked for");
            question.rule = match decision.reason {
                Reason::Rule(rule) if rule.action == Action::Ask => Some(rule),
                _ => None,
            };
        }
        ensure!(!workload.info.is_unattended, "a run with --policy has nobody to ask");
        let answer = self
            .approvals()
            .standing_answer(&question)
            .unwrap_or_else(|| self.wait(&workload, question, has_left));
        let outcome = answer.map_or_else(|why| why.explanation, |()| Builtin::APPROVED.explanation);
        let event = Event::notice(Notice::Edit, format!("run {run} asked for {about}: {outcome}"));
        self.audit.throttled((run, &about, outcome), || event.in_run(run, &workload.info.sandbox));
        match (answer, &about) {
            (Err(why), _) => bail!(why.explanation),
            (Ok(()), About::Connection(target)) => self.grant(&workload, target),
            (Ok(()), _) => Ok(()),
        }
    }

    fn wait(
        &self,
        workload: &Workload,
        question: Question,
        has_left: impl Fn() -> bool,
    ) -> Result<(), Builtin> {
        let mut ticket = self.approvals().join(question, workload.policy().network.ask_timeout)?;
        workload.workers.listener().block_on(async {
            while !has_left() {
                if let Ok(answer) = tokio::time::timeout(POLL, ticket.wait()).await {
                    return answer;
                }
            }
            Err(Builtin::WITHDRAWN)
        })
    }

    /// For the rest of the run, unless the answer has written a rule.
    fn grant(&self, workload: &Workload, target: &Target) -> Result<()> {
        let decide = || workload.policy().network.probe(&Probe::new(target.clone()), false);
        let _hold = self.policies.hold();
        if decide().outcome != Outcome::Allow {
            workload.granted_hosts.lock().push(target.clone());
            let in_force = self.policies.in_force();
            self.runs.enforce(&in_force.set, &in_force.folder);
        }
        let decision = decide();
        ensure!(
            decision.outcome == Outcome::Allow,
            "a person allowed it, but {} still decides",
            decision.reason.label()
        );
        Ok(())
    }
}
