//! A working day in a monorepo, with real package managers, gives the same results inside a run as outside.

use std::path::Path;

use lab::{Cmd, Lab};

use crate::{NODE, PATIENCE, machine};

/// The host has used each tool before. Packages come from files, since the lab has no registry.
const YESTERDAY: &str = r#"
git config --global user.name Dev; git config --global user.email dev@example.com; git config --global init.defaultBranch main
echo "prefix=$HOME/.npm-global" > ~/.npmrc
mkdir -p ~/.config/pip; printf '[global]\nno-index = true\nbreak-system-packages = true\n' > ~/.config/pip/pip.conf
mkdir -p ~/.config/uv; printf 'offline = true\n' > ~/.config/uv/uv.toml
git init -q; mkdir -p vendor packages/web
for name in old new; do
  mkdir package; echo "{\"name\": \"$name-js\", \"version\": \"1.0.0\", \"bin\": \"main.js\"}" > package/package.json
  printf '#!/usr/bin/env node\nconsole.log("%s js")\n' $name > package/main.js; tar czf vendor/$name.tgz package; rm -r package
  mkdir -p wheel/$name-1.dist-info; (cd wheel; echo "def main(): print('$name py')" > $name.py; cd $name-1.dist-info
    printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1\n' $name > METADATA; touch RECORD
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
    printf '[console_scripts]\n%s-py = %s:main\n' $name $name > entry_points.txt
    cd ..; python3 -m zipfile -c ../vendor/$name-1-py3-none-any.whl *); rm -r wheel
  cargo new -q --vcs none crates/$name-rs
done
echo '{"name": "root", "private": true}' > package.json; echo '{"name": "web"}' > packages/web/package.json
echo 'packages: [packages/*]' > pnpm-workspace.yaml; printf 'node_modules\n.venv\ntarget\n' > .gitignore
pnpm add -ws ./vendor/old.tgz; npm i -gs ./vendor/old.tgz; python3 -m pip -q install --user vendor/old-1*
uv -q tool run --from ./vendor/old-1* old-py; cargo install -q --path crates/old-rs
husky; echo 'echo checked >> checks' > .husky/pre-commit; git add -A; git commit -qm First
"#;

const TODAY: &str = r#"
(cd packages/web; pnpm add -s ../../vendor/new.tgz; pnpm exec new-js); pnpm install -s; husky
npm i -gs ./vendor/new.tgz; npm i -gs ./vendor/old.tgz; new-js; old-js
python3 -m pip -q install --user vendor/new-1*; new-py; old-py
uv -q tool run --from ./vendor/new-1* new-py; uv -q venv; uv -q pip install vendor/old-1*; .venv/bin/old-py
cargo install -q --path crates/new-rs; new-rs; old-rs
mvn --version | grep -c 'Apache Maven'
git add -A; git commit -qm Second
"#;

const RESULT: &str = "git status --short; git show --format=%s --name-status; cat checks; ls -A; pnpm install -s; old-js; old-py; old-rs";
const HOSTS_COPIES: &str = "cd; find .npm-global .local .cargo -type f -printf '%p %s\n' | sort";

fn in_project(lab: &Lab, command: Cmd) -> Cmd {
    let folders = [
        ".local/bin",
        ".npm-global/bin",
        ".cargo/bin",
        ".rustup/toolchains/stable/bin",
        &format!("{NODE}/bin"),
    ];
    let own: String = folders.iter().map(|folder| format!("{}:", lab.home.join(folder).display())).collect();
    command
        .env("PATH", format!("{own}{}/bin:/usr/bin", lab.root().display()))
        .dir(lab.home.join("src/app"))
        .timeout(PATIENCE)
}

#[test]
fn a_day_with_pnpm_husky_pip_uv_and_cargo_goes_as_outside() {
    let [outside, inside] = ["sh -ec", "openshell run -- sh -ec"].map(|shell| {
        let lab = machine("standard");
        let toolchain = lab.home.join(".rustup/toolchains/stable");
        [&toolchain, &lab.home.join("src/app")].iter().for_each(|folder| lab.make_folder(folder));
        let ours = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
        lab.host
            .command("cp -r")
            .arg(ours.join("bin"))
            .arg(ours.join("lib"))
            .arg(&toolchain)
            .timeout(PATIENCE)
            .ok();
        // This Node looks for its settings where it was installed, which the lab's user may not read.
        let on_host = |script| {
            in_project(&lab, lab.command("sh -ec").arg(script)).env("OPENSSL_CONF", "/dev/null").ok()
        };
        on_host(YESTERDAY);
        let before = on_host(HOSTS_COPIES);
        let day = in_project(&lab, lab.command(shell).arg(TODAY)).env("OPENSSL_CONF", "/dev/null").exits(0);
        assert!(!day.stderr.contains("held back"), "{day}");
        assert_eq!(on_host(HOSTS_COPIES) == before, shell.starts_with("openshell"));
        [day.stdout, on_host(RESULT)]
    });
    assert_eq!(inside, outside);
}
