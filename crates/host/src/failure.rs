//! The error for rules that cannot be used, and the JSON of any error.

use std::fmt;

use serde::{Deserialize, Serialize};
use systoll_rules::source::{Diagnostic, Line};
use systoll_store::Printed;

/// A run reports every mistake, but a file that is not rules at all would fill the screen.
const MAX_DIAGNOSTICS_SHOWN: usize = 100;

/// Input that cannot be used, line by line.
#[derive(Debug)]
pub struct BadInput {
    pub diagnostics: Vec<Diagnostic>,
    /// What follows from them, already fit to print.
    pub consequence: Option<String>,
    /// The rules that a real load would never get to.
    pub lost: Vec<Line>,
}

impl From<Vec<Diagnostic>> for BadInput {
    fn from(diagnostics: Vec<Diagnostic>) -> BadInput {
        BadInput { diagnostics, consequence: None, lost: Vec::new() }
    }
}

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.diagnostics.iter().take(MAX_DIAGNOSTICS_SHOWN).map(ToString::to_string);
        let more = self.diagnostics.len().checked_sub(MAX_DIAGNOSTICS_SHOWN).filter(|more| *more > 0);
        let more = more.map(|more| format!("{more} more lines are refused; --json lists them all"));
        f.write_str(&shown.chain(more).chain(self.consequence.clone()).collect::<Vec<_>>().join("\nerror: "))
    }
}

impl std::error::Error for BadInput {}

/// What any command prints with `--json` when it exits 2. A mistake in the flags gets text only.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Failure {
    pub error: Cause,
}

impl Printed for Failure {
    const KIND: &str = "error";
}

/// Why a command failed.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Cause {
    pub message: String,
    /// Where a guest failed: `host`, `boot`, `set-up` or `job`.
    pub guest_stage: Option<String>,
    /// The lines of rules at fault.
    pub diagnostics: Vec<Diagnostic>,
    /// The rules that a real load would never get to.
    pub lost: Vec<Line>,
}
