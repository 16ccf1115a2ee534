//! What `--json` prints, unless that is a saved file. Each result names its kind.

use anyhow::{Context, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The version of the JSON that every command prints.
pub(crate) const SCHEMA: u64 = 1;

/// A command's result. Users keep these, so a field that is added needs a default for the results that lack it.
pub trait Printed: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// A result behind the fields that say what it is.
#[derive(Serialize)]
pub struct Tagged<'a, T> {
    schema: u64,
    kind: &'static str,
    #[serde(flatten)]
    result: &'a T,
}

impl<'a, T: Printed> Tagged<'a, T> {
    pub fn of(result: &'a T) -> Self {
        Tagged { schema: SCHEMA, kind: T::KIND, result }
    }
}

/// The first release named no kind, so one of its results is the first of these whose fields it has. The list is closed.
const FIRST_RELEASE: &[(&str, &str)] = &[
    ("verdict passes before after", "audit-tune"),
    ("verdict altered loaded", "audit-attest"),
    ("verdict altered", "audit-attest-altered"),
    ("verdict differences assumptions", "audit-diff"),
    ("verdict coverage model_disagreements", "audit-verify"),
    ("verdict probes a b", "audit-verify-kernels"),
    ("verdict roots changes", "dive-diff"),
    ("verdict doubts", "audit-tune-undecided"),
    ("sets calibration", "audit-cost"),
    ("findings unjudged", "audit-lint"),
    ("findings can_build", "headers"),
    ("addresses_from cache", "audit-cache"),
    ("action outcome rules_before", "audit-apply"),
    ("action outcome files", "audit-apply-staging"),
    ("action outcome", "audit-apply-recovery"),
    ("groups comparisons outliers", "compare-fleet"),
    ("sides changes across_boots", "compare"),
    ("per before_ns parts", "compare-why"),
    ("changes fail_above", "compare-mem"),
    ("tolls next", "overview"),
    ("variants splits", "sleep"),
    ("threads wakeups", "sleep-program"),
    ("clocks clock_source", "clock"),
    ("functions probes_ns", "func"),
    ("tree invocations", "dive"),
    ("stacks pile_ups", "profile"),
    ("events refused", "audit-explain"),
    ("rules rules_text", "audit-show"),
    ("classes", "audit-facts-classes"),
    ("codes", "audit-lint-codes"),
    ("status next_boot", "audit-apply-status"),
    ("entries loader", "boot-entries"),
    ("entries", "boot-info"),
    ("changes undone", "boot-undo"),
    ("changes dry_run", "boot-edit"),
    ("mode notice", "trial-dry-run"),
    ("dry_run functions", "dive-dry-run"),
    ("output runs", "campaign-step"),
];

/// `None` for a saved file, for the error of a run that failed, and for JSON that is not ours.
pub fn kind_of(json: &Value) -> anyhow::Result<Option<&str>> {
    let is_result = json["format"].is_null() && json["error"].is_null();
    let Some(schema) = json["schema"].as_u64().filter(|_| is_result) else { return Ok(None) };
    ensure!(schema <= SCHEMA, "it has schema {schema}, and needs a newer systoll");
    let has = |fields: &str| fields.split(' ').all(|field| json.get(field).is_some());
    let kind = json["kind"].as_str().or_else(|| Some(FIRST_RELEASE.iter().find(|kind| has(kind.0))?.1));
    kind.context("it is no result that this systoll can show; it may be damaged, or from a newer release").map(Some)
}
