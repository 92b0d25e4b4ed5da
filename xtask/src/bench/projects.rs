//! The default policy in repositories of three sizes, without root.

use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::Bench;
use super::rounds::{column, interleave, time};
use super::table::{Better, Table};
use super::world::World;

const FILES_A_FOLDER: usize = 10;

/// Prints the longest time, of ten, that a hook in a new repository stays on the host.
const PLANT: &str = "
import os, shutil, subprocess, time
time.sleep(float(os.environ['WALK']))
longest = 0
for number in range(10):
    subprocess.run(['git', 'init', '-q', 'd0/new'], check=True)
    hook = 'd0/new/.git/hooks/pre-commit'
    with open(hook, 'w') as file: file.write('true')
    began = time.monotonic()
    while os.path.exists(hook) and time.monotonic() < began + 5: time.sleep(0.0005)
    longest = max(longest, time.monotonic() - began)
    time.sleep(0.1)
    shutil.rmtree('d0/new')
print(longest)";

pub fn measure(bench: &Bench) -> Result<Vec<Table>> {
    let world = World::new(bench)?;
    world.write(world.home_path("config.yaml"), "capture: rootless\n");
    world.policy("extends: standard");
    world.write(world.home.join(".gitconfig"), "[user]\nname = Bench\nemail = bench@example.com\n");
    let mut projects = Vec::new();
    for files in bench.size([400_000, 40_000, 100], [1000, 500, 100]) {
        let project = world.home.join(format!("src/{files}"));
        for number in 0..files {
            let index = number / FILES_A_FOLDER;
            let folder = project.join(format!("d{}/d{index}", index / 100));
            fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(number.to_string()), ""))?;
        }
        let set_up = world
            .command("sh -c")
            .arg("git init -q && git add . && git commit -qm First && openshell run -- true");
        set_up.dir(&project).timeout(Duration::from_secs(300)).ok();
        projects.push(Ok(project));
    }
    let results = interleave(bench.rounds(), &mut projects, |project| {
        let asked = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64();
        let started: f64 = world.run("date +%s.%N").dir(&project).ok().parse()?;
        let whole = time(&world.run("true").dir(&project));
        let plant = world.run("python3 -c").arg(PLANT).flags(&format!("--env WALK={}", 3.0 * whole));
        Ok([
            started - asked,
            whole,
            time(&world.command("git status").dir(&project)),
            plant.dir(&project).ok().parse()?,
        ])
    });
    let mut table =
        Table::new("Projects, under the default policy", &["400,000 files", "40,000 files", "100 files"]);
    let labels = [
        "until the command starts, ms",
        "`run -- true`, ms",
        "`git status` outside, ms",
        "a planted hook is gone after, at worst of 10, ms",
    ];
    for (index, label) in labels.into_iter().enumerate() {
        table.row(label, Better::Lower, &column(&results, index, 1e3));
    }
    Ok(vec![table])
}
