//! Debian 12's kernel, downloaded and unpacked but not installed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::shell::{as_root, read, run};

/// What the guest needs, since it can load no module later. Those that these depend on are added.
#[rustfmt::skip]
const MODULES: &[&str] = &[
    "virtio_pci", "9pnet_virtio", "9p", "overlay", "veth", "tcp_diag", "sch_tbf", "sch_ingress", "crc32c_generic",
    "nf_tables", "nft_tproxy", "nft_log", "nfnetlink_log",
];

pub struct Kernel {
    pub image: PathBuf,
    /// In the order in which to load them.
    pub modules: Vec<PathBuf>,
}

/// Fetches it on first use.
pub fn provide() -> Result<Kernel> {
    let cache = env::home_dir().context("HOME is not set")?.join(".cache/openshell-build");
    let folder = cache.join("linux-6.1");
    if !folder.exists() {
        fs::create_dir_all(&cache)?;
        let draft = tempfile::tempdir_in(&cache)?;
        if download(draft.path()).is_err() {
            run(as_root("apt-get").args(["update", "-qq"]))?;
            download(draft.path())?;
        }
        let (package, unpacked) = (only_entry(draft.path())?, draft.path().join("unpacked"));
        run(Command::new("dpkg-deb").arg("--extract").args([&package, &unpacked]))?;
        let release = only_entry(&unpacked.join("lib/modules"))?.file_name().unwrap_or_default().to_owned();
        run(Command::new("/sbin/depmod").arg("--basedir").arg(&unpacked).arg(release))?;
        // Another checkout may have got there first.
        fs::rename(unpacked, &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    }
    let tree = only_entry(&folder.join("lib/modules"))?;
    let image = folder.join(format!("boot/vmlinuz-{}", tree.file_name().unwrap_or_default().display()));
    Ok(Kernel { image, modules: modules(&tree)? })
}

fn download(folder: &Path) -> Result<()> {
    let pattern = r"^linux-image-6\.1\.0-[0-9]+-amd64$";
    let found = read(Command::new("apt-cache").args(["search", "--names-only", pattern]))?;
    let names = found.lines().filter_map(|line| line.split(' ').next());
    let newest = names.max_by_key(|name| (name.len(), *name));
    let newest = newest.context("apt knows no Linux 6.1: add Debian 12 (bookworm) to its sources")?;
    eprintln!("downloading {newest}");
    run(Command::new("apt-get").args(["download", "-qq", newest]).current_dir(folder))
}

fn modules(tree: &Path) -> Result<Vec<PathBuf>> {
    let table = fs::read_to_string(tree.join("modules.dep"))?;
    let mut ordered = Vec::new();
    for name in MODULES {
        let line = table.lines().find(|line| line.contains(&format!("/{name}.ko:")));
        // A line has the module, and then all that it needs, the most basic last.
        for file in line.with_context(|| format!("the kernel has no module {name}"))?.rsplit([':', ' ']) {
            if !file.is_empty() && !ordered.contains(&tree.join(file)) {
                ordered.push(tree.join(file));
            }
        }
    }
    Ok(ordered)
}

fn only_entry(folder: &Path) -> Result<PathBuf> {
    Ok(fs::read_dir(folder)?.next().with_context(|| format!("{} is empty", folder.display()))??.path())
}
