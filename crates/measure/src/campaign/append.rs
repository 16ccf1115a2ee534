//! A campaign on a real host, to which each boot adds itself.

use std::path::Path;

use serde::{Deserialize, Serialize, Serializer};
use systoll_store::Printed;
use systoll_text::Messages;

use super::Campaign;
use crate::bench::Plan;
use crate::results::{Method, Run};

/// The boot that `campaign --append` has added.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Appended {
    /// The campaign's file.
    pub output: String,
    /// How many it now holds.
    pub runs: usize,
    /// As `bench` saves it.
    #[serde(serialize_with = "as_saved")]
    pub run: Run,
}

impl Printed for Appended {
    const KIND: &str = "campaign-step";
}

fn as_saved<S: Serializer>(run: &Run, serializer: S) -> Result<S::Ok, S::Error> {
    systoll_store::to_json(run).serialize(serializer)
}

/// Measures the present boot, and adds it to the file.
pub fn this_boot(plan: &Plan, file: &Path, label: Option<String>, messages: &dyn Messages) -> anyhow::Result<Appended> {
    systoll_store::check_writable(file)?;
    Campaign::resume(file, None)?;
    let progress = |done, total| messages.progress("timing", done, total);
    let run = Run { label, ..plan.run_for_campaign(Method::Timed, &progress)? };
    run.warn_of_doubts(messages);
    let runs = Campaign::append(file, None, run.clone())?.runs.len();
    Ok(Appended { output: file.to_string_lossy().into_owned(), runs, run })
}
