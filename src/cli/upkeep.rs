//! `doctor` and `cleanup`.

use anyhow::Result;
use serde_json::json;

use super::{Context, confirm, say, table};
use crate::{
    os::{Traced, text::counted},
    tools::{
        cleanup::{Item, Plan},
        doctor::{self, Grade},
    },
};

/// Exits with 1 if runs can't work.
pub fn doctor(context: &Context) -> Result<u8> {
    let checks = doctor::examine(&context.home, context.folder());
    let healthy = checks.iter().all(|check| check.status != Grade::Failed);
    context.print(&json!({ "ok": healthy, "checks": checks }), || {
        let rows = checks.iter().flat_map(|check| {
            let lines = check
                .detail
                .lines()
                .map(String::from)
                .chain(check.fix.as_ref().map(|fix| format!("fix: {fix}")));
            let mut head = Some([format!("{:?}", check.status).to_lowercase(), check.name.into()]);
            lines.map(move |line| {
                head.take().map_or([String::new(), String::new(), line.clone()], |[status, name]| {
                    [status, name, line]
                })
            })
        });
        table("", rows)
    })?;
    Ok(u8::from(!healthy))
}

pub fn cleanup(context: &Context, dry_run: bool, yes: bool) -> Result<u8> {
    let jailer = context.enter_with_jailer()?;
    let history = context.history()?;
    if !dry_run {
        history.prune().traced("pruning the history");
    }
    let plan = Plan::make(&context.home).with_history(&history);
    let list = |title: &str, items: &[Item]| match items {
        [] => String::new(),
        items => format!(
            "{title}\n{}",
            table("  ", items.iter().map(|item| [item.path.display().to_string(), item.what.clone()]))
        ),
    };
    let text = list("In use or recent, and so left alone:", &plan.keep) + &list("To remove:", &plan.remove);
    if dry_run || plan.remove.is_empty() {
        return context.print(&plan, || text + if plan.remove.is_empty() { "nothing to remove" } else { "" });
    }
    if !context.json {
        say!("{}", text.trim_end());
    }
    confirm(yes, &format!("Remove {}?", counted(plan.remove.len(), "item")), "nothing was removed")?;
    let removed = plan.carry_out(&context.home, jailer)?;
    context.print(&json!({ "removed": removed, "keep": plan.keep }), || {
        format!("removed {}; `openshell logs policy --all` has the receipt", counted(removed.len(), "item"))
    })
}
