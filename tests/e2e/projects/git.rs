//! Everyday git does inside what it does outside.

use super::Developer;

const DAY: &str = r#"
git init -q --bare .remote.git; echo .remote.git >> .git/info/exclude
git remote add origin ./.remote.git; git push --no-verify -qu origin main
git checkout -qb topic origin/main; git branch -m feature
git config user.email other@example.com
mkdir docs; echo text > docs/page; echo KEY=1 > .env; git add -A; git commit -qm Second
git lfs track '*.bin' > /dev/null; echo large > data.bin; git add -A; git commit -qm Large
(cd lib; echo second > code; git stash -q; git stash pop -q; git commit -qam Third)
git rebase -q main; git tag -am Release v1
git clone -q .remote.git .library; echo .library >> .git/info/exclude
git submodule -q add "$PWD/.library" vendor; git config -f .gitmodules submodule.vendor.url ./.library; git commit -qam Vendor
git submodule -q deinit vendor; git config submodule.vendor.url "$PWD/.library"; git submodule -q update --init
git worktree add -q .trees/fix -b fix; echo .trees >> .git/info/exclude; (cd .trees/fix; git commit -qm Fix --allow-empty)
git sparse-checkout set lib; git sparse-checkout disable
git remote rename origin upstream; git gc -q
"#;

const STATE: &str = r#"
git status --short --branch; git log --all --format='%s %ae %D' | sort; git ls-files; git lfs ls-files -n
git config --local --list | sed "s|$PWD||" | sort; git config --worktree --list; git submodule status | cut -c1
git worktree list | wc -l; git -C vendor status --short --branch; git fsck --no-dangling
"#;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_day_of_git_leaves_the_same_repository_as_outside() {
    let [outside, inside] = [Developer::outside, Developer::inside].map(|place| {
        let developer = Developer::new();
        developer.write(developer.home.join(".config/git/ignore"), ".env\n");
        developer
            .outside(
                "git config --global protocol.file.allow always; git lfs install --skip-repo; git lfs update",
            )
            .ok();
        place(&developer, DAY).ok();
        let on_host = developer.outside(STATE).ok();
        assert_eq!(developer.inside(STATE).ok(), on_host);
        on_host
    });
    assert_eq!(inside, outside);
    assert!(inside.contains("branch.feature.remote=upstream") && !inside.contains(".env"), "{inside}");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_linked_worktree_commits_and_shares_the_projects_home() {
    let developer = Developer::new();
    developer.outside("git worktree add -q ../one; git worktree add -q ../two").ok();
    developer.inside("echo shared > ~/notes; git worktree prune").ok();
    let script = "git commit -qm Linked --allow-empty; git config branch.one.rebase true; git worktree prune; git gc -q; \
        test ! -e ../../app/lib; cat ~/notes";
    assert_eq!(developer.inside(script).dir(developer.home.join("src/one/lib")).ok(), "shared");
    let state =
        "git log -1 --format=%s one; git config branch.one.rebase; git -C ../two status --short --branch";
    assert_eq!(developer.outside(state).ok(), "Linked\ntrue\n## two");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn settings_are_resolved_as_on_the_host_and_show_no_token() {
    let developer = Developer::new();
    developer.host.write_etc("gitconfig", "[pull]\nff = only\n");
    developer.write(
        developer.home.join("dotfiles/common"),
        "[alias]\nlast = \"log -1 --format=\\\"%s\\\"\"\n[github]\ntoken = S3CRET\n",
    );
    developer.write(
        developer.home.join("dotfiles/work"),
        "[user]\nemail = work@example.com\n[core]\nexcludesFile = ~/dotfiles/ignore\n",
    );
    developer.write(developer.home.join("dotfiles/ignore"), "*.log\n");
    let settings = r#"git config --global include.path dotfiles/common
        git config --global 'includeIf.gitdir:~/src/.path' dotfiles/work
        git config --global url.https://me:S3CRET@example.com/.insteadOf https://example.com/
        git config --global http.extraHeader 'Authorization: Bearer S3CRET'
        git remote add origin https://me:S3CRET@example.com/app; touch debug.log
        echo '# was S3CRET' >> .git/config"#;
    developer.outside(settings).ok();
    let decide = "git config pull.ff; git config user.email; git config --global user.name; git last; git status --short";
    // The distribution's git is the one that reads /etc/gitconfig.
    let path = format!("/usr/bin:{}/bin", developer.root().display());
    assert_eq!(developer.inside(decide).env("PATH", path).ok(), "only\nwork@example.com\nDev\nFirst");

    let seen = developer.inside("git config --list; git config user.name Other; cat .git/config ~/.gitconfig; grep -rs S3CRET /.openshell* || true").ok();
    assert!(seen.contains("remote.origin.url=https://example.com/app") && !seen.contains("S3CRET"), "{seen}");
    assert_eq!(
        developer.outside("git config remote.origin.url; git config user.name").ok(),
        "https://me:S3CRET@example.com/app\nOther"
    );
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn the_host_and_a_run_change_settings_side_by_side() {
    let developer = Developer::new();
    let mut shell = developer.shell();
    for round in 0..3 {
        developer.outside(&format!("git remote add host{round} https://example.com/{round}")).ok();
        lab::eventually("the run sees it", || {
            shell.ask(&format!("test -L .git/config && git remote | grep host{round}")).ends_with(" 0")
        });
        assert_eq!(shell.ask(&format!("git remote add run{round} https://example.com/{round}")), "0");
        lab::eventually("the host sees it", || {
            developer.read(".git/config").contains(&format!("remotes/run{round}/"))
        });
    }
    assert!(!shell.wait().stderr.contains("held back"));
    assert_eq!(developer.outside("git remote | wc -l").ok(), "6");
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn git_stashes_and_rebases_across_an_agents_tracked_files() {
    let developer = Developer::new();
    let history =
        "mkdir .claude; echo 1 | tee .claude/settings.json > .mcp.json; git add .; git commit -qm Settings
        git switch -qc theirs; echo 2 | tee .claude/settings.json > .mcp.json; git commit -qam Theirs
        git switch -q main; echo second > lib/code; git commit -qam Mine";
    developer.outside(history).ok();
    let script =
        "echo new > new; git stash -qu; git clean -fdq; git rebase -q theirs; git stash pop -q > /dev/null
        sleep 0.2; cat .mcp.json .claude/settings.json lib/code; git status --short";
    assert_eq!(developer.inside(script).ok(), "2\n2\nsecond\n?? new");
    assert_eq!([developer.read(".mcp.json"), developer.read(".claude/settings.json")], ["1\n", "1\n"]);

    developer.put(".mcp.json", "edited since");
    let said = developer.here("accept --yes").exits(0).stderr;
    let kept = said.lines().find_map(|line| line.split_once(".mcp.json is kept in ")).expect(&said).1;
    assert_eq!(std::fs::read_to_string(kept).unwrap(), "edited since");
    assert_eq!(developer.outside("git status --short").ok(), "?? new");
}
