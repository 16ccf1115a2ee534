//! One mistake in a rule set, with its reason and its fix.

use serde::{Deserialize, Serialize};
use systoll_text::listed;

use crate::code::{Code, Severity};
use crate::emit::places;
use crate::source::{Diagnostic, Line};

/// A reason names this many other lines; `related` has them all.
const MAX_PLACES_NAMED: usize = 6;

/// One mistake, at the line that has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    #[serde(flatten)]
    pub line: Line,
    pub reason: String,
    pub fix: String,
    /// Other lines that have a part in it.
    pub related: Vec<Line>,
    /// Whether it is proved that the line's rule decides no event.
    pub dead: bool,
}

impl Finding {
    pub(super) fn new(code: Code, line: &Line, reason: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding {
            code,
            severity: code.severity(),
            line: line.clone(),
            reason: reason.into(),
            fix: fix.into(),
            related: Vec::new(),
            dead: false,
        }
    }

    pub(super) fn at_most(self, severity: Severity) -> Finding {
        Finding { severity: self.severity.min(severity), ..self }
    }

    pub(super) fn related(self, related: Vec<Line>) -> Finding {
        Finding { related, ..self }
    }
}

impl From<&Diagnostic> for Finding {
    fn from(Diagnostic { line, code, cause, fix }: &Diagnostic) -> Finding {
        let usual_fix = match code {
            Code::UnknownAccount => {
                "check that the target has the account at boot, before any directory service; or write its number"
            }
            Code::MayNotLoad => "run as root on the target, or describe it with --root, --kernel and --auditctl",
            _ => "mend the line, or remove it",
        };
        Finding::new(*code, line, cause, fix.as_deref().unwrap_or(usual_fix))
    }
}

/// Other lines, for a finding at this one.
pub(super) fn named(lines: &[Line], at: &Line) -> String {
    let (shown, rest) = lines.split_at(lines.len().min(MAX_PLACES_NAMED));
    let more = rest.first().map(|_| format!("{} more", rest.len()));
    if shown.iter().any(|line| line.file != at.file) {
        return listed(&[places(shown)].into_iter().chain(more).collect::<Vec<_>>());
    }
    let numbers: Vec<String> = shown.iter().map(|line| line.number.to_string()).chain(more).collect();
    format!("line{} {}", if lines.len() == 1 { "" } else { "s" }, listed(&numbers))
}
