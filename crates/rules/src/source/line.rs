//! A numbered line of rule text, and what is said of one.

use std::fmt;

use serde::{Deserialize, Serialize};
use systoll_text::{abridged, printable};

use crate::code::Code;

/// One line of a rule file, numbered from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Line {
    pub file: String,
    #[serde(rename = "line")]
    pub number: usize,
    pub text: String,
}

impl Line {
    pub fn place(&self) -> String {
        format!("{}:{}", printable(&self.file), self.number)
    }
}

/// Something to tell the user about one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Diagnostic {
    #[serde(flatten)]
    pub line: Line,
    pub code: Code,
    pub cause: String,
    pub fix: Option<String>,
}

impl Diagnostic {
    pub fn new(code: Code, line: Line, cause: impl Into<String>, fix: &str) -> Diagnostic {
        Diagnostic { line, code, cause: cause.into(), fix: Some(fix.to_owned()) }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.line.place(), printable(&self.cause))?;
        if !self.line.text.is_empty() {
            write!(f, "\n    {}", abridged(&printable(&self.line.text), 200))?;
        }
        self.fix.iter().try_for_each(|fix| write!(f, "\n    fix: {}", printable(fix)))
    }
}
