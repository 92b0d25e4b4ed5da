//! The project's own tasks.

mod agents;
mod bench;
mod dist;
mod ebpf;
mod fuzz;
mod javascript;
mod packages;
mod shell;
mod test;
mod vm;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what the tests need, and run them all, as root
    Test {
        /// Run only the tests whose names contain one of these
        filters: Vec<String>,
        /// Install OpenClaw, Claude Code and Codex, and run their tests in place of the others
        #[arg(long)]
        agents: bool,
        /// Run the core tests, and those of the systemd units, on Linux 6.1 under QEMU
        #[arg(long, conflicts_with_all = ["agents", "endurance"])]
        vm: bool,
        /// Run the long tests of load, crashes, faults and floods in place of the others
        #[arg(long, conflicts_with = "agents")]
        endurance: bool,
    },
    /// Fuzz each reader of outside bytes
    Fuzz {
        /// Only these targets
        targets: Vec<String>,
        /// For each
        #[arg(long, default_value_t = 120)]
        seconds: u32,
    },
    /// Lint the JavaScript, and check the dashboard's types
    CheckJs,
    /// Build the kernel programs into the committed object
    BuildEbpf {
        /// Fail if it differs, and lint the programs
        #[arg(long)]
        check: bool,
    },
    /// Make a static binary and a .deb, in target/dist
    Dist {
        /// Then run the main job from the .deb, the packaged crate and `cargo install --git`
        #[arg(long)]
        check: bool,
        /// Package this static openshell, not a fresh release build
        #[arg(long)]
        binary: Option<PathBuf>,
    },
    /// Measure speed and memory beside other proxies and sandboxes, and print Markdown tables
    Bench(bench::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Test { filters, vm: true, .. } => vm::test(&filters),
        Task::Test { filters, endurance: true, .. } => test::endurance(&filters),
        Task::Test { filters, agents, .. } => test::run(&filters, agents),
        Task::Fuzz { targets, seconds } => fuzz::run(&targets, seconds),
        Task::CheckJs => javascript::check(),
        Task::BuildEbpf { check } => ebpf::build(check),
        Task::Dist { check, binary } => dist::run(binary, check),
        Task::Bench(options) => bench::run(options),
    }
}
