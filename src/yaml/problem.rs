//! What is wrong with a file: where, why, and what to do about it.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::os::text::printable;

/// A line of a file. The name is relative to the policies folder.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub file: Arc<str>,
    pub line: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub severity: Severity,
    #[serde(flatten)]
    pub source: Source,
    /// From 1; 0 when the problem is with the whole line or file.
    pub column: u32,
    pub message: String,
    pub fix: String,
    /// The text of the line, when it is short enough to show.
    pub excerpt: String,
}

/// Every problem that one pass found. As an error it prints them all.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Problems(pub Vec<Problem>);

impl Problem {
    pub fn new(
        severity: Severity,
        source: Source,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { severity, source, column: 0, message: message.into(), fix: fix.into(), excerpt: String::new() }
    }

    /// One line, for a log.
    pub fn summary(&self) -> String {
        format!("{}: {}", self.source, self.message)
    }
}

impl Problems {
    /// More than this from one pass are not listed.
    const LIMIT: usize = 200;

    pub fn push(&mut self, problem: Problem) {
        if self.0.iter().filter(|other| other.severity == problem.severity).count() < Self::LIMIT {
            self.0.push(problem);
        }
    }

    pub fn first_error(&self) -> Option<&Problem> {
        self.0.iter().find(|problem| problem.severity == Severity::Error)
    }

    /// Sorts the problems, and copies into each the line that it is about.
    pub fn finish<'a>(&mut self, text_of: impl Fn(&str) -> Option<&'a str>) {
        self.0.sort();
        self.0.dedup();
        let mut cursor: Option<(Source, std::str::Lines<'a>, &'a str)> = None;
        for problem in self.0.iter_mut().filter(|problem| problem.source.line > 0) {
            let wanted = &problem.source;
            if !cursor.as_ref().is_some_and(|(at, ..)| at.file == wanted.file && at.line <= wanted.line) {
                let start = Source { file: wanted.file.clone(), line: 0 };
                cursor = text_of(&wanted.file)
                    .map(|text| (start, text.trim_start_matches('\u{feff}').lines(), ""));
            }
            let Some((at, lines, line)) = &mut cursor else { continue };
            if at.line < wanted.line {
                *line = lines.nth((wanted.line - at.line - 1) as usize).unwrap_or_default();
                at.line = wanted.line;
            }
            if line.len() <= 200 {
                problem.excerpt = line.replace('\t', "→");
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", printable(&self.file)),
            line => write!(f, "{}:{line}", printable(&self.file)),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = if self.severity == Severity::Error { "error" } else { "warning" };
        let margin = " ".repeat(self.source.line.to_string().len());
        write!(f, "{label}: {}\n{margin}--> {}", printable(&self.message), self.source)?;
        if self.column > 0 {
            write!(f, ":{}", self.column)?;
        }
        if !self.excerpt.is_empty() {
            write!(f, "\n{} | {}", self.source.line, printable(&self.excerpt))?;
            if self.column > 0 {
                write!(f, "\n{margin} | {:>1$}", "^", self.column as usize)?;
            }
        }
        write!(f, "\n{margin} = fix: {}", printable(&self.fix))
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}

impl std::error::Error for Problems {}
