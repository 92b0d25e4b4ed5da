//! The `history` section of `config.yaml`.

use std::{num::NonZero, time::Duration};

use crate::yaml::{Node, Reader};

const KEYS: &[&str] =
    &["snapshots", "commands", "days", "total_mb", "tree_mb", "tree_files", "file_mb", "interval"];
const DAY: u64 = 24 * 3600;

/// Sizes are in bytes.
#[derive(Debug, Clone, Copy)]
pub struct HistorySettings {
    pub takes_snapshots: bool,
    pub records_commands: bool,
    pub age: Duration,
    pub total_size: u64,
    /// The largest grant that gets a snapshot.
    pub tree_size: u64,
    pub tree_files: u64,
    /// The largest file in a snapshot.
    pub file_size: u64,
    /// Between the periodic snapshots of a long run.
    pub interval: Duration,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self {
            takes_snapshots: true,
            records_commands: true,
            age: Duration::from_secs(30 * DAY),
            total_size: 16 << 30,
            tree_size: 8 << 30,
            tree_files: 1_000_000,
            file_size: 256 << 20,
            interval: Duration::from_secs(15 * 60),
        }
    }
}

impl HistorySettings {
    pub(super) fn read(reader: &mut Reader, node: &Node) -> Self {
        let (default, fields) = (Self::default(), reader.fields(node, "`history`", KEYS));
        let mut number = |key| {
            let number = fields.get(key).and_then(|node| reader.value::<NonZero<u32>>(node, "number", "30"));
            number.map(|number| u64::from(number.get()))
        };
        Self {
            age: number("days").map_or(default.age, |days| Duration::from_secs(days * DAY)),
            total_size: number("total_mb").map_or(default.total_size, |size| size << 20),
            tree_size: number("tree_mb").map_or(default.tree_size, |size| size << 20),
            tree_files: number("tree_files").unwrap_or(default.tree_files),
            file_size: number("file_mb").map_or(default.file_size, |size| size << 20),
            takes_snapshots: fields.get("snapshots").is_none() || reader.flag(fields, "snapshots"),
            records_commands: fields.get("commands").is_none() || reader.flag(fields, "commands"),
            interval: fields
                .get("interval")
                .and_then(|node| reader.duration(node, "`interval`"))
                .unwrap_or(default.interval),
        }
    }
}
