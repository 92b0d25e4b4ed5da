//! Readings from /proc.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// /proc counts time in hundredths of a second, whatever the kernel's own tick.
const TICKS_A_SECOND: f64 = 100.0;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Does the work, and gives the CPU seconds that the whole machine used meanwhile.
pub fn cpu_during<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let (start, (before, _)) = (Instant::now(), unused_seconds()?);
    let result = work()?;
    let (after, cores) = unused_seconds()?;
    Ok((result, (start.elapsed().as_secs_f64() * cores as f64 - (after - before)).max(0.0)))
}

/// Idle, waiting and stolen time, and the number of cores. Idle time is clocked, where busy time is sampled.
fn unused_seconds() -> Result<(f64, usize)> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).map_while(|word| word.parse().ok()).collect();
    let [_, _, _, idle, waiting, _, _, stolen, ..] = ticks[..] else { anyhow::bail!("/proc/stat is short") };
    let cores = stat.lines().skip(1).take_while(|line| line.starts_with("cpu")).count();
    Ok(((idle + waiting + stolen) / TICKS_A_SECOND, cores))
}

/// The value of a `name: value` line.
pub fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("reading {path}"))?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) =
        fields.find(|(key, _)| key.trim() == name).with_context(|| format!("no {name} in {path}"))?;
    Ok(value.trim().into())
}

/// A size in one of a process's files, such as `VmHWM` in `status`.
pub fn bytes(pid: u32, file: &str, name: &str) -> Result<f64> {
    let kibibytes: f64 = field(&format!("/proc/{pid}/{file}"), name)?.trim_end_matches(" kB").parse()?;
    Ok(kibibytes * 1024.0)
}

/// These processes and all that descend from them.
pub fn family(roots: Vec<u32>) -> BTreeSet<u32> {
    let with_parent = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        Some((pid, field(&format!("/proc/{pid}/status"), "PPid").ok()?.parse::<u32>().ok()?))
    };
    let all: Vec<_> = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect();
    let mut family = BTreeSet::from_iter(roots);
    loop {
        let known = family.len();
        for (pid, parent) in &all {
            if family.contains(parent) {
                family.insert(*pid);
            }
        }
        if family.len() == known {
            return family;
        }
    }
}

pub fn describe() -> Result<String> {
    let model = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let pause = Duration::from_millis(500);
    let ((), used) = cpu_during(|| {
        std::thread::sleep(pause);
        Ok(())
    })?;
    let busy = used / pause.as_secs_f64();
    Ok(format!("{} cores ({model}), Linux {}; {busy:.2} cores were busy beforehand.", cores(), kernel.trim()))
}
