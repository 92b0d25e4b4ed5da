//! `cargo xtask bench`: the same work by each path in turn. docs/speed.md gives the method.

mod client;
mod commands;
mod dns;
mod history;
mod inspect;
mod machine;
mod memory;
mod peers;
mod profile;
mod projects;
mod relay;
mod rootless;
mod rounds;
mod rules;
mod setup;
mod start_up;
mod system_calls;
mod table;
mod world;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::rounds::attempt;
use self::setup::Programs;
use self::table::Table;
use crate::shell;

#[derive(clap::Args)]
pub struct Options {
    /// Measure this openshell, not a fresh release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// One short round on small inputs: it shows that a group works, not how fast
    #[arg(long)]
    quick: bool,
    /// What to measure [default: all]
    #[arg(value_name = "GROUP")]
    groups: Vec<Group>,
    /// The programs that were prepared before sudo
    #[arg(long, hide = true, num_args = 2, requires = "binary")]
    prepared: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    Bulk,
    RoundTrips,
    Connections,
    StartUp,
    Rootless,
    Projects,
    Snapshots,
    Supervision,
    Reload,
    Dns,
    Memory,
    Scale,
    Syscalls,
    Profile,
    Inspect,
    Accounts,
    BigBody,
    Commands,
}

/// What every group is given.
struct Bench {
    programs: Programs,
    quick: bool,
}

impl Group {
    fn name(self) -> String {
        self.to_possible_value().expect("no group is hidden").get_name().into()
    }

    fn measure(self, bench: &Bench) -> Result<Vec<Table>> {
        match self {
            Self::Bulk => relay::bulk(bench),
            Self::RoundTrips => relay::round_trips(bench),
            Self::Connections => relay::connections(bench),
            Self::StartUp => start_up::measure(bench),
            Self::Rootless => rootless::measure(bench),
            Self::Projects => projects::measure(bench),
            Self::Snapshots => history::snapshots(bench),
            Self::Supervision => history::supervision(bench),
            Self::Reload => rules::reload(bench),
            Self::Dns => dns::measure(bench),
            Self::Memory => memory::measure(bench),
            Self::Scale => rules::scale(bench),
            Self::Syscalls => system_calls::measure(bench),
            Self::Profile => profile::measure(bench),
            Self::Inspect => inspect::requests(bench),
            Self::Accounts => inspect::accounts(bench),
            Self::BigBody => inspect::big_body(bench),
            Self::Commands => commands::measure(bench),
        }
    }
}

impl Bench {
    /// A size, for a full run or a quick one.
    fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    fn rounds(&self) -> usize {
        self.size(5, 1)
    }

    /// How long one path works in one round.
    fn window(&self) -> Duration {
        Duration::from_millis(self.size(300, 150))
    }
}

pub fn run(Options { binary, quick, mut groups, prepared }: Options) -> Result<()> {
    if groups.is_empty() {
        groups = Group::value_variants().into();
    }
    let programs = match (binary, &prepared[..]) {
        (Some(openshell), [load, npm]) => Programs { openshell, load: load.clone(), npm: npm.clone() },
        (binary, _) => Programs::prepare(binary)?,
    };
    if !shell::is_root() {
        let mut again = shell::as_root(std::env::current_exe()?);
        again.arg("bench").args(groups.iter().map(|group| group.name())).args(quick.then_some("--quick"));
        again.arg("--binary").arg(programs.openshell).arg("--prepared").args([programs.load, programs.npm]);
        return shell::run(&mut again);
    }
    let bench = Bench { programs, quick };
    println!("{}\n{}\n", machine::describe()?, bench.programs.versions());
    if quick {
        println!("**A quick run: one short round, on small inputs. These figures are not for quoting.**\n");
    }
    // The lab fails by panicking. `attempt` turns that into a note under the table.
    std::panic::set_hook(Box::new(|_| {}));
    let mut failed = vec![];
    for group in groups {
        let start = Instant::now();
        match attempt(|| group.measure(&bench)) {
            Ok(tables) => {
                tables.iter().for_each(|table| println!("{table}"));
                failed.extend(tables.iter().any(Table::has_failure).then(|| group.name()));
            }
            Err(why) => {
                println!("**{} failed**: {why}\n", group.name());
                failed.push(group.name());
            }
        }
        eprintln!("<!-- {} took {:.1} s -->\n", group.name(), start.elapsed().as_secs_f64());
    }
    ensure!(failed.is_empty(), "something failed in: {}", failed.join(", "));
    Ok(())
}
