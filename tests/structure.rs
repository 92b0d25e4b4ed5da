//! The rules of the source tree that docs/architecture.md states.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

fn root() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

/// Each source file beneath a path, by its name under `src/`, with its text less comments and tests.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let name = path.strip_prefix(root().join("src")).unwrap();
    if path.extension().is_none_or(|end| end != "rs")
        || name.iter().any(|part| part == "tests" || part == "tests.rs")
    {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text
        .split("#[cfg(test)]\nmod tests {")
        .next()
        .unwrap()
        .lines()
        .filter(|line| !line.trim().starts_with("//"));
    vec![(name.into(), code.collect::<Vec<_>>().join("\n"))]
}

/// The names that follow `prefix`, as in `crate::os::paths` and `crate::{net::Name, os}`.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let word = |text: &str| {
        text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect::<String>()
    };
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        names.insert(word(rest));
        let mut depth = 0;
        for (position, c) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => _ = names.insert(word(&rest[position + 1..])),
                _ => {}
            }
        }
    }
    names
}

/// A module's `mod` lines in groups, which blank lines divide.
fn rows(module_file: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(root().join("src").join(module_file)).unwrap();
    let name = |line: &str| {
        Some(line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')?.to_owned())
    };
    text.split("\n\n")
        .map(|group| group.lines().filter_map(name).collect())
        .filter(|row: &Vec<_>| !row.is_empty())
        .collect()
}

/// Demands that each child of `folder` uses only the children in later rows.
fn assert_rows(folder: &str, module_file: &str) {
    let rows = rows(module_file);
    let row_of = |name: &str| rows.iter().position(|row| row.iter().any(|module| module == name));
    let absolute = Path::new(folder)
        .iter()
        .fold("crate::".to_owned(), |path, part| format!("{path}{}::", part.display()));
    let mut imports = 0;
    for (file, code) in sources(&root().join("src").join(folder)) {
        let inner = file.strip_prefix(folder).unwrap();
        let module = Path::new(inner.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        let Some(own_row) = row_of(module) else { continue };
        let mut used = names_after(&absolute, &code);
        // In a nested `use`, the path starts at the folder's own name.
        used.extend(
            names_after(&format!(" {}", &absolute["crate::".len()..]), &code)
                .into_iter()
                .filter(|_| !folder.is_empty()),
        );
        if inner.iter().count() == 1 || inner == Path::new(module).join("mod.rs") {
            used.extend(names_after("super::", &code));
        }
        for (name, row) in
            used.iter().filter(|name| *name != module).filter_map(|name| Some((name, row_of(name)?)))
        {
            assert!(
                row > own_row,
                "{} imports {name}, which is not in a row below it in {module_file}",
                file.display()
            );
            imports += 1;
        }
    }
    assert!(imports > rows.len(), "the imports of {module_file} were not found");
}

#[test]
fn a_row_imports_only_the_rows_below_it() {
    assert_rows("", "lib.rs");
}

#[test]
fn a_connection_passes_through_the_proxy_in_one_direction() {
    assert_rows("proxy", "proxy/mod.rs");
    assert_rows("proxy/http", "proxy/http/mod.rs");
}

#[test]
fn the_jailer_imports_only_os_and_the_proxy_knows_nothing_of_capture() {
    for (file, code) in sources(&root().join("src")) {
        let used = names_after("crate::", &code);
        if file.starts_with("jailer") {
            assert!(
                used.iter().all(|name| ["", "jailer", "os"].contains(&&**name)),
                "{}: {used:?}",
                file.display()
            );
        } else if file.starts_with("proxy") {
            assert!(!used.contains("capture") && !used.contains("jailer"), "{}", file.display());
        }
    }
}

#[test]
fn nix_and_libc_stay_in_os_and_no_result_is_thrown_away() {
    for (file, code) in sources(&root().join("src")) {
        let mut paths = code.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let is_raw = paths.any(|path| path.starts_with("nix::") || path.starts_with("libc::"));
        assert!(!is_raw || file.starts_with("os"), "{} uses nix or libc", file.display());
        assert!(!code.contains("let _ ="), "{} throws a result away; use `traced`", file.display());
    }
}
