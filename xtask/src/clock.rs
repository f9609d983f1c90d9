//! A wall clock that a test can move, for processes that run under libfaketime.

use std::process::Command;

use anyhow::Result;

use crate::process::Scratch;
use crate::tools;

const FILE: &str = "offset";

pub struct Clock {
    scratch: Scratch,
    env: Vec<(&'static str, String)>,
}

impl Clock {
    /// Returns a clock that shows the real time.
    pub fn new() -> Result<Self> {
        let clock = Self { scratch: Scratch::new()?, env: tools::faketime_env()? };
        clock.set_ahead(0)?;
        Ok(clock)
    }

    /// Makes the command read this clock.
    pub fn attach(&self, command: &mut Command) {
        let file = self.scratch.path(FILE);
        command
            .envs(self.env.clone())
            .env("FAKETIME_TIMESTAMP_FILE", file)
            .env("FAKETIME_NO_CACHE", "1");
    }

    /// Sets the clock this many seconds ahead of the real one.
    pub fn set_ahead(&self, seconds: u64) -> Result<()> {
        // A process must not read half of the file.
        let next = self.scratch.write("next", format!("+{seconds}\n"))?;
        Ok(std::fs::rename(next, self.scratch.path(FILE))?)
    }
}
