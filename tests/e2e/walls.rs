//! What the tests of files, commands and isolation share.

use lab::{Lab, Process};

/// The rule that grants the work folder.
pub const WORK: &str = "{path: \".\", mode: rw}";

/// Runs a test as root, and then as an ordinary user.
pub fn both(test: impl Fn(&Lab)) {
    for (who, make) in [("root", crate::lab as fn(&[&str]) -> Lab), ("an ordinary user", crate::user_lab)] {
        eprintln!("--- as {who}");
        test(&make(&[]));
    }
}

/// Writes a policy whose line 3 is a `filesystem` section with these fields.
pub fn files(lab: &Lab, fields: &str) {
    lab.policy(&format!("version: \"1\"\nsandbox: lab\nfilesystem: {{{fields}}}"));
}

/// Writes a policy that grants the work folder, with one more section.
pub fn section(lab: &Lab, text: &str) {
    files(lab, &format!("allow: [{WORK}]}}\n{}", text.strip_suffix('}').expect("a mapping in braces")));
}

/// Tries each line of shell in one run, and gives those that worked.
#[track_caller]
pub fn try_to(lab: &Lab, lines: &[&str]) -> String {
    let script = r#"for line; do if (eval "$line") >&2; then echo "$line"; fi; done"#;
    lines.iter().fold(lab.sh(script).arg("sh"), |command, line| command.arg(line)).ok()
}

/// Demands what an agent answers to a Python expression.
#[track_caller]
pub fn prints(agent: &mut Process, expression: &str, expected: &str) {
    assert_eq!(agent.ask(expression), expected, "{expression}");
}
