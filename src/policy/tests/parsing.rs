use super::*;

fn errors(files: &[(&str, &str)]) -> Vec<String> {
    let loaded = folder(files).load();
    assert!(loaded.set.is_none(), "{files:?} loaded");
    loaded.problems.0.iter().map(|problem| format!("{} | {}", problem.summary(), problem.fix)).collect()
}

#[test]
fn files_as_people_save_them_load_like_clean_ones() {
    for text in [
        "\u{feff}---\r\nversion: 1\r\nnetwork:\r\n  allow:\r\n    - host: a.example\r\n      ports: 8443\r\n",
        "network:\n  deny:\n  allow:\n  - {host: A.Example., port: \"8443\"}\n...\n",
        "network:\n  allow:\n    - &base {host: b.example, ports: &p [8443]}\n    - {<<: *base, host: a.example}\n  ask: []\n",
        "network:\n  default: Deny\n  allow: a.example:8443\n",
    ] {
        let policy = policy(text);
        assert_eq!(
            (outcome(&policy, "a.example:8443"), outcome(&policy, "a.example")),
            (Outcome::Allow, Outcome::Deny)
        );
    }
}

#[test]
fn one_pass_finds_every_error_with_its_line_and_fix() {
    let main = "netwrok: {}\nnetwork:\n  allow:\n    - host: *.a.example\n    - host: https://b.example/x\n    - host: \"*.com\"\n    \
        - host: c.example\n      host: d.example\n    - {host: e.example, ports: [0]}\n  include: [includes/a.yaml, gone.yaml]\n";
    let found = errors(&[(MAIN, main), ("includes/a.yaml", "include: [includes/a.yaml]")]);
    let expected = [
        ("includes/a.yaml:1:", "circular"),
        ("main.yaml:1:", "did you mean `network`"),
        ("main.yaml:4:", "\"*.a.example\""),
        ("main.yaml:5:", "`host: \"b.example\"`"),
        ("main.yaml:6:", "public suffix"),
        ("main.yaml:8:", "duplicate key"),
        ("main.yaml:9:", "not a port"),
        ("main.yaml:10:", "can't read gone.yaml"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, (place, words)) in found.iter().zip(expected) {
        assert!(found.starts_with(place) && found.contains(words), "{found}");
    }
    assert!(errors(&[(MAIN, "network:\n\tallow: []\n")])[0].contains("main.yaml:2: a tab"));
}

#[test]
fn warns_of_shared_hosting_unlisted_files_and_dead_rules() {
    let main = "network:\n  allow: [\"*.github.io\", a.example]\n  deny: [a.example]\n";
    let loaded = folder(&[(MAIN, main), ("includes/x.yaml", "- host: x.example")]).load();
    assert_eq!(outcome(loaded.valid().unwrap().get(None).unwrap(), "x.example"), Outcome::Deny);
    let text = loaded.problems.to_string();
    assert!(
        ["anyone can get", "nothing lists includes/x.yaml", "never win"]
            .iter()
            .all(|words| text.contains(words)),
        "{text}"
    );
}

#[test]
fn a_failing_test_is_an_error() {
    let found =
        errors(&[(MAIN, "network: {allow: [a.example]}\ntests:\n  allow: [a.example]\n  deny: [a.example]")]);
    assert!(found.len() == 1 && found[0].starts_with("main.yaml:4: test failed"), "{found:?}");
}

#[test]
fn bombs_and_deep_nesting_are_refused() {
    let levels = (1..30).map(|n| format!("k{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(", ")));
    let bomb = format!("k0: &a0 [x]\n{}", levels.collect::<String>());
    assert!(errors(&[(MAIN, &bomb)])[0].contains("aliases written out"));
    let chain: String = (1..9999).map(|n| format!("k{n}: &a{n} {{<<: *a{}}}\n", n - 1)).collect();
    assert!(errors(&[(MAIN, &format!("k0: &a0 {{}}\n{chain}"))])[0].contains("levels deep"));
    assert!(errors(&[(MAIN, &"[".repeat(100_000))])[0].starts_with("main.yaml:1:"));
}

#[test]
fn damaged_files_give_printable_problems_and_never_panic() {
    let clean = "version: \"1\"\nnetwork:\n  allow:\n    - &r {host: \"*.bücher.example\", ports: [1, \"2-3\"], paths: /a/**}\n    - *r\n\
        filesystem:\n  allow:\n    - {path: ~, mode: rw}\nenv: {deny: [\"*_KEY\"]}\nlimits: {memory: 1.5GiB}\n";
    assert_eq!(policy(clean).filesystem.rules[0].path, "~");
    let mut rng = fastrand::Rng::with_seed(3);
    let marks: Vec<_> = "\"'*&:-[]{},#\n\t\r \x1b\0!|>é\u{202e}".chars().collect();
    for _ in 0..1500 {
        let mut text: Vec<_> = clean.chars().collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..text.len());
            text.splice(at..at + rng.usize(..2), rng.bool().then(|| marks[rng.usize(..marks.len())]));
        }
        let report = folder(&[(MAIN, &String::from_iter(text))]).load().problems.to_string();
        assert!(!report.contains(|c| c != '\n' && crate::os::text::is_unsafe(c)), "{report:?}");
    }
}

#[test]
fn a_file_that_is_open_for_writing_or_empty_is_not_read() {
    let home = tempfile::tempdir().unwrap();
    let mut file = std::fs::File::create(home.path().join(MAIN)).unwrap();
    std::io::Write::write_all(&mut file, b"network: {default: allow}\n").unwrap();
    let loaded = Folder::new(home.path()).load_now();
    assert!(loaded.busy && loaded.set.is_none());
    file.set_len(0).unwrap();
    drop(file);
    assert!(Folder::new(home.path()).load().problems.to_string().contains("it is empty"));
}

#[test]
fn a_rule_that_cannot_do_what_it_seems_to_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("npm");
    std::fs::write(&script, "#!/usr/bin/env node\n").unwrap();
    let rule = |fields: &str| format!("network:\n  deny:\n  - host: a.example\n    {fields}\n");
    for (text, expected) in [
        ("filesystem:\n  deny: /x/a, /x/b".to_owned(), "several paths"),
        ("filesystem:\n  deny:\n  - .env, secrets".into(), "several paths"),
        ("filesystem:\n  deny:\n  - path: ~/.ssh ~/.aws".into(), "several paths"),
        ("filesystem:\n  allow: ['~/{.ssh,.aws}']".into(), "no wildcards"),
        (rule("paths: /a, /b"), "several paths"),
        (rule("process: /a,/b"), "several paths"),
        (rule("methods: [DELTE]"), "did you mean `DELETE`"),
        (rule("methods: [ALL]"), "leave `methods` out"),
        (rule("paths: ['/u/{id}']"), "`*` matches"),
        (rule("paths: ['/u/:id/keys']"), "`*` matches"),
        (rule(&format!("process: {}", script.display())), "name node by its full path"),
    ] {
        let found = errors(&[(MAIN, &text)]);
        assert!(found[0].contains(expected), "{text}: {found:?}");
    }
    policy("filesystem: {deny: [{path: '/srv/Smith, John'}]}");
    policy(&rule("methods: [PROPFIND, FROBNICATE]\n    paths: ['/{a,b}', '/v1/m:run']"));
}

#[test]
fn a_request_that_looks_like_a_mistake_can_still_be_allowed() {
    for path in ["/u/:id", "/u/{id}", "/<id>", "/a,/b", "/a,%20b", "/a%20/b"] {
        let rule = NewRule::parse(Action::Allow, "a.example").unwrap().for_request("GET", path);
        let policy = policy(&format!("network:\n  allow:\n{}", rule.item().block(4)));
        let request = Probe { path: Some(path.into()), ..probe("a.example") };
        assert_eq!(policy.network.probe(&request, false).outcome, Outcome::Allow, "{path}");
    }
}
