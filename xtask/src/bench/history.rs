//! What snapshots and the record of commands cost, without root and under the default policy.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use lab::Cmd;

use super::Bench;
use super::rounds::{attempt, column, interleave, time};
use super::table::{Better, Table};
use super::world::World;

const FILES_A_FOLDER: usize = 10;
const LONG: Duration = Duration::from_secs(600);

pub fn snapshots(bench: &Bench) -> Result<Vec<Table>> {
    let world = developer(bench, "")?;
    let mut tables = Vec::new();
    for (files, size) in bench.size([(40_000, 10_000), (400_000, 2000)], [(300, 10_000), (3000, 2000)]) {
        let project = repository(&world, files, size)?;
        let here = |command: Cmd| command.dir(&project).timeout(LONG);
        let forget =
            |state: &str| here(world.command("sh -c").arg(format!("sync; rm -rf {state}; sync"))).ok();
        let nono = world.command("env NONO_NO_UPDATE_CHECK=1").arg(bench.programs.npm.join("bin/nono"));
        let nono = "run --silent --block-net --allow . --rollback --no-rollback-prompt -- true"
            .split(' ')
            .fold(nono, Cmd::arg);
        let mut subjects = [(world.run("true"), "~/.openShell/state/history"), (nono, "~/.local/state/nono")]
            .map(|(run, state)| Ok((here(run), state)));
        // nono is timed on the smaller tree alone, where each of its runs already takes seconds.
        let tools = if files > 100_000 { 1 } else { 2 };
        let results = interleave(bench.size(3, 1), &mut subjects[..tools], |(run, state)| {
            forget(state);
            let first = time(run);
            here(world.command("sync")).ok();
            Ok([first, time(run)])
        });
        let title = format!("Snapshots of {files} files of {size} bytes");
        let mut table = Table::new(&title, &["OpenShell", "nono"][..tools]);
        table.row("the first `run -- true`, ms", Better::Lower, &column(&results, 0, 1e3));
        table.row("a later one, with its two snapshots, ms", Better::Lower, &column(&results, 1, 1e3));

        let mut run = here(world.run("sh -c").arg("echo ready; read line")).spawn();
        run.expect("ready");
        let mut commands =
            [world.openshell("changes"), world.command("git status")].map(|command| Ok(here(command)));
        let unchanged =
            column(&interleave(2 * bench.rounds() + 1, &mut commands, |command| Ok([time(command)])), 0, 1e3);
        drop(run);
        table.own_row("one snapshot of the unchanged tree, ms", unchanged[0].clone());
        table.own_row("`git status`, ms", unchanged[1].clone());
        here(world.sh("rm -rf ./* .git || true")).ok();
        table.own_row(
            "`undo` after `rm -rf ./* .git`, ms",
            attempt(|| Ok(1e3 * time(&here(world.openshell("undo --yes"))))),
        );
        forget("./* .git ~/.openShell/state/history ~/.local/state/nono");
        tables.push(table);
    }
    Ok(tables)
}

pub fn supervision(bench: &Bench) -> Result<Vec<Table>> {
    let world = developer(bench, "")?;
    let unwatched = developer(bench, "history: {commands: false}\n")?;
    let ruled = developer(bench, "")?;
    ruled.policy(
        "extends: standard\ncommands: {deny: [git push --force, rm -rf /], ask: [git push, kubectl delete]}",
    );
    let (units, spawns) = bench.size((100, 2000), (4, 50));
    let build = format!("seq {units} | xargs -P2 -I % sh -c 'cc -O2 -c -DNAME=f% -o /tmp/%.o unit.c'");
    let work = [build, format!("for n in $(seq {spawns}); do /bin/true; done")];
    let mut subjects = [&world, &unwatched, &ruled].map(|world| {
        world.write("unit.c", "#include <stdio.h>\nint NAME(int n) { return printf(\"%d\", n * n); }\n");
        let mut shell = world.run("bash -c").arg("while read -r line; do eval \"$line\"; echo $?; done");
        shell = shell.timeout(LONG);
        Ok(shell.spawn())
    });
    let results = interleave(bench.size(21, 1), &mut subjects, |shell| {
        let times = work.each_ref().map(|line| {
            let answer =
                shell.ask(&format!("began=$EPOCHREALTIME; {line} && echo -n $began $EPOCHREALTIME ''"));
            let numbers: Vec<f64> = answer.split(' ').filter_map(|number| number.parse().ok()).collect();
            assert!(numbers.len() == 3, "`{line}` failed");
            numbers[1] - numbers[0]
        });
        Ok(times)
    });
    let columns = |at: usize, scale| column(&results, at, scale);
    let mut tables = Vec::new();
    for (title, ours) in [("Recording commands", 0), ("Recording commands, and checking four rules", 2)] {
        let mut table = Table::with_baseline(title, &["supervised", "unsupervised"]);
        let pair = |cells: Vec<_>| [ours, 1].map(|at: usize| Clone::clone(&cells[at]));
        table.row("a C build, ms", Better::Lower, &pair(columns(0, 1e3)));
        table.row("starting `true`, µs", Better::Lower, &pair(columns(1, 1e6 / f64::from(spawns))));
        tables.push(table);
    }
    Ok(tables)
}

fn developer(bench: &Bench, settings: &str) -> Result<World> {
    let world = World::new(bench)?;
    world.write(world.home_path("config.yaml"), format!("capture: rootless\n{settings}"));
    world.policy("extends: standard");
    world.write(
        world.home.join(".gitconfig"),
        "[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n",
    );
    Ok(world)
}

/// Each file is different, and compresses as source code does. The history is packed, as in a clone.
fn repository(world: &World, files: usize, size: usize) -> Result<PathBuf> {
    let project = world.home.join(format!("src/{files}"));
    for number in 0..files {
        let index = number / FILES_A_FOLDER;
        let folder = project.join(format!("d{}/d{index}", index / 100));
        let lines = (0..).flat_map(|line: usize| {
            format!("let value_{line} = call({});\n", number * line % 9973).into_bytes()
        });
        write(&folder, number, &number.to_string().bytes().chain(lines).take(size).collect::<Vec<_>>())?;
    }
    let commit = "git init -q && git -c core.bigFileThreshold=1 add . && git commit -qm First";
    world.command("sh -c").arg(commit).dir(&project).timeout(LONG).ok();
    Ok(project)
}

fn write(folder: &Path, number: usize, bytes: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(format!("{number}.rs")), bytes))
}
