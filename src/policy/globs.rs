//! Lists of shell patterns, for variables, programs and request paths.

use std::{fmt, path::Path, sync::OnceLock};

use globset::{Glob, GlobBuilder, GlobSet};

/// `*` stays within a path segment, and `**` crosses them. Compiled on first use, so loading stays quick.
#[derive(Debug, Clone, Default)]
pub struct Globs {
    /// As the policy has them.
    pub written: Vec<String>,
    globs: Vec<Glob>,
    compiled: OnceLock<GlobSet>,
}

impl Globs {
    /// Adds a pattern that matches whatever one of its `spellings` does.
    pub fn add(&mut self, written: &str, spellings: &[&str], ignore_case: bool) -> Result<(), String> {
        self.add_with(written, spellings, ignore_case, true)
    }

    /// The same for a name that is not a path, in which `*` matches a `/` too.
    pub fn add_name(&mut self, written: &str, spelling: &str, ignore_case: bool) -> Result<(), String> {
        self.add_with(written, &[spelling], ignore_case, false)
    }

    fn add_with(
        &mut self,
        written: &str,
        spellings: &[&str],
        ignore_case: bool,
        is_path: bool,
    ) -> Result<(), String> {
        for spelling in spellings {
            // These bounds keep a pattern far below the regular expression engine's own size limit.
            if spelling.len() > 1024 || self.globs.len() >= 1000 {
                return Err("a list holds at most 1,000 patterns, of 1,024 bytes each".into());
            }
            let glob =
                GlobBuilder::new(spelling).literal_separator(is_path).case_insensitive(ignore_case).build();
            self.globs.push(glob.map_err(|error| error.to_string())?);
        }
        self.written.push(written.into());
        Ok(())
    }

    /// `None` if the patterns are too large to compile, so that the caller can choose the safe answer.
    pub fn matches(&self, text: impl AsRef<Path>) -> Option<bool> {
        let set = self.compiled.get_or_init(|| GlobSet::new(&self.globs).unwrap_or_default());
        (set.len() == self.globs.len()).then(|| set.is_match(text))
    }
}

impl fmt::Display for Globs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written.join(" "))
    }
}

impl serde::Serialize for Globs {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.written.serialize(serializer)
    }
}
