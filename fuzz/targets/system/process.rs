//! A process chooses its arguments and its name, and can't use them to forge a log line or a parent.

use openshell::{
    audit::Event,
    capture::{Process, process::parent_in},
    os::text::is_unsafe,
};

/// Neither a URL's query nor a program that is given on the command line becomes part of a label.
pub fn check_arguments(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let mut words: Vec<_> = text.split('\0').filter(|word| !word.is_empty()).map(String::from).collect();
    let exe = words.pop().unwrap_or_default();
    let label = |words: &[String]| Process::new(1, exe.clone(), words, || None);
    let process = label(&words);
    assert!(process.trigger.chars().count() <= 64 && process.command.chars().count() <= 400);
    let event: Event =
        serde_json::from_value(serde_json::json!({ "decision": "deny", "trigger": process.trigger }))
            .unwrap();
    let line = event.to_string();
    assert!(!line.contains(is_unsafe) && line.matches('—').count() <= 1);

    let with_query = |query: &str| label(&[&words[..], &[format!("https://a.example/?{query}")]].concat());
    assert_eq!(with_query("one").command, with_query("two").command);
    let with_code = |code: &str| label(&[&["python3".into(), "-c".into(), code.into()], &words[..]].concat());
    assert_eq!(with_code(&text).trigger, with_code("pass").trigger);
}

pub fn check_stat(name: &[u8]) {
    let name = String::from_utf8_lossy(name);
    parent_in(&name);
    assert_eq!(parent_in(&format!("7 ({name}) S 42 7 7 0 -1 4194560\n")), Some(42));
}

/// A neighbour whose name starts as ours does is no member.
pub fn check_cgroup(name: &[u8]) {
    let name = String::from_utf8_lossy(name);
    openshell::os::cgroup::is_member(&name, "/run");
    // The kernel allows neither in a cgroup's name.
    if !name.is_empty() && !name.contains(['\n', '/']) {
        assert!(openshell::os::cgroup::is_member(&format!("1:cpu:/\n0::/run/{name}\n"), "/run"));
        assert!(!openshell::os::cgroup::is_member(&format!("1:cpu:/run\n0::/run{name}\n"), "/run"));
    }
}
