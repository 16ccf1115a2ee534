//! What a proof has found, in words and lines that stand without the sets.

use serde::{Deserialize, Serialize};
use systoll_text::worded;

use crate::describe;
use crate::prove::{Change, Difference, Mismatch, Proof, SIDES, Verdict};
use crate::rule::{Field, Rule, show_key};
use crate::set::{Entry, RuleSet, Setting};
use crate::source::Line;

/// Whether two sets log the same, and what tells them apart.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Meaning {
    pub verdict: Verdict,
    pub differences: Vec<Counterexample>,
    #[serde(default)]
    pub mismatches: Vec<StateDifference>,
    /// Whether there may be more differences than are listed.
    pub truncated: bool,
    /// What could be neither proved nor refuted.
    pub doubts: Vec<String>,
}

/// An event that the two sets log differently.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Counterexample {
    pub change: Change,
    pub event: String,
    pub a: Logging,
    pub b: Logging,
    /// The calls that differ in the same way, by the same lines.
    pub calls: Vec<Syscall>,
    /// The first few of those, in words.
    #[serde(skip)]
    pub calls_text: String,
}

/// What one set does with an event.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Logging {
    pub logged: bool,
    pub key: Option<String>,
    pub outcome: String,
    /// Null if no rule matches.
    pub decided_by: Option<Line>,
}

/// A call of one ABI.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Syscall {
    pub abi: String,
    pub number: u32,
    pub name: Option<String>,
}

worded!(
    /// The ways in which sets differ that no single call shows.
    StateDifferenceKind {
        Setting = "setting",
        HiddenRule = "hidden-rule",
        RemovalRecord = "removal-record",
        StaleWatch = "stale-watch",
        RefusedLine = "refused-line",
        KernelRecords = "kernel-records",
    }
);

/// A difference that no single call shows.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct StateDifference {
    pub kind: StateDifferenceKind,
    pub text: String,
    #[serde(flatten)]
    pub setting: Option<SettingValues>,
    #[serde(flatten)]
    pub rule: Option<RuleAtFault>,
}

/// What each set leaves an option at; null where it does not set it.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SettingValues {
    pub option: Setting,
    pub a: Option<u32>,
    pub b: Option<u32>,
}

/// The line that makes the difference, and whether set `a` or `b` has it.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct RuleAtFault {
    pub side: String,
    pub line: Line,
}

impl From<&Proof> for Meaning {
    fn from(proof: &Proof) -> Meaning {
        Meaning {
            verdict: proof.verdict(),
            differences: proof.differences.iter().map(|found| Counterexample::of(found, &proof.sets)).collect(),
            mismatches: proof.mismatches.iter().map(StateDifference::from).collect(),
            truncated: proof.truncated && proof.verdict() == Verdict::Different,
            doubts: proof.doubts.clone(),
        }
    }
}

impl Counterexample {
    pub fn of(difference: &Difference, sets: &[RuleSet; 2]) -> Counterexample {
        let deciding: [Option<&Entry>; 2] =
            [0, 1].map(|side| difference.outcomes[side].decided_by.map(|index| &sets[side].entries[index]));
        // So that it can say which watched directories the file is no longer part of.
        let trees = sets.iter().flat_map(RuleSet::rules).filter_map(|rule| {
            let fields = vec![rule.fields.iter().find(|field| matches!(field, Field::Dir(_)))?.clone()];
            Some(Rule { fields, key: None, ..*rule })
        });
        let trees: Vec<Rule> = trees.collect();
        let rules: Vec<&Rule> = deciding.iter().flatten().map(|entry| &entry.rule).chain(&trees).collect();
        let [a, b] = [0, 1].map(|side| {
            let outcome = &difference.outcomes[side];
            let written = outcome.written.iter().rfind(|step| !step.records.is_empty());
            Logging {
                logged: written.is_some(),
                key: written.and_then(|step| step.key.as_deref()).map(show_key),
                outcome: describe::outcome(outcome, &difference.outcomes[1 - side]),
                decided_by: deciding[side].and_then(|entry| entry.lines.first()).map(|line| Line::clone(line)),
            }
        });
        let calls = difference.calls.iter().map(|&(abi, number)| Syscall {
            abi: abi.to_string(),
            number,
            name: abi.call_name(number).map(str::to_owned),
        });
        Counterexample {
            change: difference.change,
            event: describe::event(&difference.event, &rules),
            a,
            b,
            calls: calls.collect(),
            calls_text: describe::calls(&difference.calls, 8),
        }
    }
}

impl From<&Mismatch> for StateDifference {
    fn from(mismatch: &Mismatch) -> StateDifference {
        let (kind, setting) = match *mismatch {
            Mismatch::Setting { option, values: [a, b] } => {
                (StateDifferenceKind::Setting, Some(SettingValues { option, a, b }))
            }
            Mismatch::RemovalRecord { .. } => (StateDifferenceKind::RemovalRecord, None),
            Mismatch::HiddenRule { .. } => (StateDifferenceKind::HiddenRule, None),
            Mismatch::RefusedLine { .. } => (StateDifferenceKind::RefusedLine, None),
            Mismatch::KernelRecords { .. } => (StateDifferenceKind::KernelRecords, None),
            Mismatch::StaleWatch { .. } => (StateDifferenceKind::StaleWatch, None),
        };
        let rule =
            mismatch.rule().map(|(side, line)| RuleAtFault { side: SIDES[side].to_lowercase(), line: line.clone() });
        StateDifference { kind, text: mismatch.to_string(), setting, rule }
    }
}
