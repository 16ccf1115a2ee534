//! An explanation in words and lines that stand without the set.

use serde::{Deserialize, Serialize};
use systoll_text::worded;

use crate::source::Line;

/// What a set does with one event, and why.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Answer {
    /// What stands in its records' `audit(…)`. Null for an event that was given in flags, and empty for the journal.
    pub stamp: Option<String>,
    pub event: String,
    /// Null unless all the cases agree on it.
    pub logged: Option<bool>,
    /// Null unless all the cases have this key.
    pub key: Option<String>,
    /// Null unless this line decides all the cases.
    pub decided_by: Option<Line>,
    /// The key in its records.
    pub recorded_key: Option<String>,
    /// Whether these rules can have given its records. Null for an event that was given in flags.
    pub agrees: Option<bool>,
    /// How the records differ, if they do not agree.
    #[serde(skip)]
    pub disagreement: Option<String>,
    /// The first whose conditions hold is what happens. Of records, only the cases that give their key, if any does.
    pub cases: Vec<CaseAnswer>,
    #[serde(default)]
    pub dropped_records: Vec<DroppedRecord>,
    /// What the target's files have added to the event.
    #[serde(default)]
    pub remarks: Vec<String>,
    /// The other rules that are worth a word; with `--all`, every rule that the kernel would try.
    pub candidates: Vec<CandidateAnswer>,
    /// How many earlier rules are left out of the candidates for watching other files.
    pub rules_about_other_files: usize,
}

/// What happens to the event if some things that were left open are so.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CaseAnswer {
    /// All of these must hold. Empty for the case that is left when no other holds.
    #[serde(rename = "if")]
    pub conditions: Vec<String>,
    pub logged: bool,
    pub key: Option<String>,
    /// Null if no rule matches.
    pub decided_by: Option<Line>,
    pub outcome: String,
}

/// A type of record that an exclude rule drops from the event.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct DroppedRecord {
    #[serde(rename = "type")]
    pub kind: String,
    /// What must hold for that; empty if it is sure.
    #[serde(rename = "if")]
    pub conditions: Vec<String>,
    pub line: Line,
}

worded!(
    /// Whether a rule's fields hold for the event. It is open if that depends on something unknown.
    CandidateStatus { NotLoaded = "not-loaded", Fails = "fails", Open = "open", Matches = "matches" }
);

/// A rule that the kernel would try on the event, and what comes of that.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CandidateAnswer {
    pub line: Line,
    #[serde(rename = "standing")]
    pub status: CandidateStatus,
    pub reason: String,
}
