//! What is allowed behaves as it does outside. Each test does the same work with the same client and server outside
//! a run, passed through and inspected, and compares what both ends saw.

mod http1;
mod http2;
mod nginx;
mod tcp;

use std::time::{Duration, Instant};

use lab::{Cmd, Install, Lab};

pub const HOST: &str = "app.example.com";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Way {
    Outside,
    /// The host is allowed, so TLS is not ended. Plain HTTP is read all the same.
    Passed,
    /// The rule says `protocol: tcp`.
    Raw,
    Inspected,
}

pub const FOR_TCP: &[Way] = &[Way::Passed, Way::Raw];
pub const FOR_HTTP: &[Way] = &[Way::Passed, Way::Inspected];

impl Way {
    pub fn sh(self, lab: &Lab, script: &str) -> Cmd {
        self.command(lab, "sh -c").arg(script)
    }

    pub fn python(self, lab: &Lab, code: &str) -> Cmd {
        self.command(lab, "env TRUST_THE_SANDBOX=1 /usr/bin/python3 -uBc").arg(Install::python_source(code))
    }

    fn command(self, lab: &Lab, line: &str) -> Cmd {
        let terms = match self {
            Self::Outside => return lab.command(line).timeout(Duration::from_secs(60)),
            Self::Passed => "",
            Self::Raw => ", protocol: tcp",
            Self::Inspected => ", inspect: true",
        };
        lab.network(&format!("allow: [{{host: {HOST}, ports: [\"1-20000\"]{terms}}}]"));
        lab.run(line).timeout(Duration::from_secs(60))
    }
}

/// Demands that `work` sees the same each way as it does outside, with no gross delay and no denial. Returns that.
#[track_caller]
pub fn same(lab: &Lab, ways: &[Way], mut work: impl FnMut(Way) -> String) -> String {
    let mut timed = |way| {
        let started = Instant::now();
        (work(way), started.elapsed())
    };
    let (outside, usual) = timed(Way::Outside);
    for way in ways {
        let (inside, took) = timed(*way);
        assert_eq!(inside, outside, "{way:?} on the left");
        assert!(took < 10 * usual + Duration::from_secs(8), "{way:?} took {took:?}, and {usual:?} outside");
    }
    assert_eq!(lab.decisions("deny"), [] as [serde_json::Value; 0]);
    outside
}
