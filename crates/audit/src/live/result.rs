//! What timing on this machine has come to.

use serde::{Deserialize, Serialize};
use systoll_host::fingerprint::Fingerprint;
use systoll_store::{FieldGroup, field_group};
use systoll_text::worded;

use crate::summary::Modelled;

worded!(
    /// How the calls were timed.
    Mode {
        /// Each set was loaded in a confined trial.
        Trial = "trial",
        /// Audit is in use, so only the loaded rules were timed.
        InUse = "in-use",
        DryRun = "dry-run",
    }
);

/// Timing on this machine. The times of a trial's sets are with their calls.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Live {
    pub mode: Mode,
    #[serde(flatten, deserialize_with = "field_group")]
    pub trial: Option<Trial>,
    #[serde(flatten, deserialize_with = "field_group")]
    pub in_use: Option<InUse>,
    /// In a dry run, what a trial would do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    pub fingerprint: Fingerprint,
}

/// What the sets of a trial have in common.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Trial {
    /// Of each set.
    pub loads: usize,
    pub floor: Vec<Floor>,
    /// What the trial leaves behind until the next boot.
    pub traces: Vec<String>,
}

impl FieldGroup for Trial {
    const MARK: &str = "floor";
}

/// The whole call under one unrelated rule, and with no audit context.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Floor {
    pub call: String,
    pub timed_ns: f64,
    pub unaudited_ns: f64,
}

/// Timing under the rules that were loaded.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct InUse {
    /// Why no trial could run.
    pub reason: String,
    pub loaded: LoadedCosts,
}

impl FieldGroup for InUse {
    const MARK: &str = "loaded";
}

/// What the loaded rules cost. Only the times are there if a rule is newer than systoll.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct LoadedCosts {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_list_entries: Option<usize>,
    pub calls: Vec<LoadedCall>,
}

/// One hot call under the loaded rules.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct LoadedCall {
    pub call: String,
    #[serde(flatten, deserialize_with = "field_group")]
    pub modelled: Option<Modelled>,
    /// Of the whole call; null if it was not timed.
    pub timed_ns: Option<f64>,
}
