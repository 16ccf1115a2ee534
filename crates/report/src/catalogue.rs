//! Every kind of result: its type, which also gives its schema, and its section of the report.

use anyhow::{Context, bail};
use serde_json::Value;
use systoll_page::{Basis, Section};
use systoll_store::{Document, Printed, Stored};

use crate::views;
use crate::views::plain::view as plain;

const STEP: &str = "it tells of one step of a campaign; name the campaign's file";

/// One kind of result.
pub struct Kind {
    /// The `kind` of a printed result, or the `format` of a saved one.
    pub name: &'static str,
    #[cfg(feature = "schemars")]
    pub schema: fn() -> schemars::Schema,
    view: fn(Value) -> anyhow::Result<Section>,
}

macro_rules! kind {
    ($type:ty, $name:expr, $view:expr) => {
        Kind {
            name: $name,
            #[cfg(feature = "schemars")]
            schema: || schemars::schema_for!($type),
            view: $view,
        }
    };
}

/// A row for a result that is printed. Its view takes `&T`, and returns a `Section`.
macro_rules! printed {
    ($type:ty, $view:expr) => {
        kind!($type, <$type as Printed>::KIND, |json| Ok($view(&systoll_store::from_json::<$type>(json)?)))
    };
}

/// Likewise for one that is saved.
macro_rules! stored {
    ($type:ty, $view:expr) => {
        kind!($type, <$type as Stored>::FORMAT, |json| Ok($view(&Document::of(json)?.into::<$type>()?)))
    };
}

/// For a result that has no place in a report, with what the user is told.
macro_rules! unshown {
    ($type:ty, $reason:expr) => {
        kind!($type, <$type as Printed>::KIND, |_| bail!($reason))
    };
}

/// For a saved result that is not shown by itself: `sections` sets it against the others of its kind.
macro_rules! compared {
    ($type:ty) => {
        kind!($type, <$type as Stored>::FORMAT, |_| bail!("it is shown only as a part of a comparison"))
    };
}

const KINDS: &[Kind] = &[
    // Rule sets and their deployment.
    printed!(systoll_audit::tune::Tuning, views::tune::view),
    printed!(systoll_audit::tune::Undecided, views::tune::undecided),
    printed!(systoll_audit::diff::Diff, views::diff::view),
    printed!(systoll_audit::cost::Costs, views::costs::view),
    printed!(systoll_audit::lint::Findings, views::lint::view),
    printed!(systoll_audit::lint::Codes, |it| plain("The codes of lint", None, it)),
    printed!(systoll_audit::show::Listing, |it| plain("The loaded rules", Some(Basis::Counted), it)),
    stored!(systoll_host::facts::HostFacts, views::deploy::facts),
    printed!(systoll_audit::facts::Classes, |it| plain("Hosts that can share a bundle", None, it)),
    printed!(systoll_deploy::attest::Attestation, views::deploy::attest),
    printed!(systoll_deploy::attest::Altered, views::deploy::altered),
    printed!(systoll_deploy::apply::Applied, views::deploy::apply),
    printed!(systoll_deploy::apply::Recovery, |it| plain("A change to the rules in force", None, it)),
    printed!(systoll_deploy::next_boot::Staging, |it| plain("A change to the rules in force", None, it)),
    printed!(systoll_deploy::status::Status, |it| plain("The staged bundle", None, it)),
    stored!(systoll_deploy::journal::Record, |it| plain("Record of an apply", None, it)),
    unshown!(systoll_audit::metrics::Readings, "it is the output of `metrics`, which is for monitoring"),
    unshown!(systoll_host::Failure, "it holds no result, but the error of a run that failed"),
    printed!(systoll_audit::explain::Answers, views::explain::view),
    stored!(systoll_log::result::Summary, views::log::view),
    printed!(systoll_log::compare::Comparison, views::log::comparison),
    printed!(systoll_fastpath::status::Status, |it| plain("The fast path", Some(Basis::Modelled), it)),
    printed!(systoll_fastpath::switch::Switched, |it| plain("A change to the fast path", None, it)),
    printed!(systoll_fastpath::build::Built, |it| plain("A build of the fast path", None, it)),
    // Benchmarks and their comparisons.
    compared!(systoll_measure::results::Run),
    compared!(systoll_measure::campaign::Campaign),
    printed!(systoll_measure::compare::Comparison, views::change::view),
    printed!(systoll_fleet::Summary, views::fleet::view),
    printed!(systoll_measure::trial::DryRun, |it| plain("A dry run", None, it)),
    stored!(systoll_measure::calibrate::CalibrationFile, |it| {
        plain("Calibration of the cost model", Some(Basis::Timed), it)
    }),
    unshown!(systoll_measure::bench::ProbeList, "it lists the probes, and holds no measurement"),
    unshown!(systoll_measure::campaign::append::Appended, STEP),
    unshown!(systoll_measure::campaign::alternate::Step, STEP),
    unshown!(crate::written::ReportWritten, "it tells of a page that was written; name that page's results"),
    unshown!(crate::written::ManualWritten, "it lists manual pages, and holds no measurement"),
    // What watches a live machine.
    printed!(systoll_observe::overview::Overview, views::overview::view),
    stored!(systoll_observe::why::Why, views::why::view),
    printed!(systoll_observe::why::Comparison, views::why::comparison),
    stored!(systoll_observe::bill::Bill, views::bill::view),
    printed!(systoll_observe::changes::Changes, views::changes::view),
    printed!(systoll_observe::cache::CacheAnalysis, views::cache::view),
    printed!(systoll_observe::sleep::Experiment, views::sleep::experiment),
    printed!(systoll_observe::sleep::WakeupLatencies, views::sleep::program),
    printed!(systoll_observe::clock::Clocks, views::clock::view),
    printed!(systoll_observe::func::FunctionLatencies, views::func::view),
    printed!(systoll_observe::dive::CallTree, views::dive::tree),
    printed!(systoll_observe::dive::diff::Diff, views::dive::diff),
    printed!(systoll_observe::dive::DryRun, views::dive::dry_run),
    printed!(systoll_observe::profile::Profile, views::stacks::profile),
    // Guests, memory, boot entries and headers.
    printed!(systoll_referee::verify::Verification, views::verify::sets),
    printed!(systoll_referee::kernels::KernelComparison, views::verify::kernels),
    stored!(systoll_memory::report::Memory, views::mem::view),
    printed!(systoll_memory::changes::Comparison, views::mem::change),
    printed!(systoll_boot::listing::Listing, views::boot::listing),
    printed!(systoll_boot::listing::Selected, views::boot::selected),
    printed!(systoll_boot::editor::Edited, views::boot::edited),
    printed!(systoll_boot::editor::Undone, views::boot::undone),
    stored!(systoll_boot::journal::Record, |it| plain("Record of a boot edit", None, it)),
    printed!(systoll_headers::Headers, views::headers::view),
];

pub fn all() -> impl Iterator<Item = &'static Kind> {
    KINDS.iter()
}

pub fn section(json: Value) -> anyhow::Result<Section> {
    let name = systoll_store::kind_of(&json)?.or(json["format"].as_str());
    let kind = all().find(|kind| Some(kind.name) == name);
    (kind.context("it is no result that this systoll can show; it may be damaged, or from a newer release")?.view)(json)
}
