//! The samples of one or two events, with where they came from.

use std::path::PathBuf;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use systoll_text::units::percent;
use systoll_trace::split::Task;

use super::Samples;

/// Less than this is what rounding leaves out of a whole report.
pub const NOTED_SHARE: f64 = 0.01;

/// What systoll sampled, and what sampling cost.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Recording {
    pub subject: String,
    pub duration_s: f64,
    pub frequency_hz: u64,
    /// Timed on systoll itself. Null if that could not be done.
    pub sampling_ns_per_sample: Option<f64>,
    pub lost_samples: u64,
}

/// One task's samples.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct TaskSamples {
    pub samples: u64,
    pub kernel_samples: u64,
}

/// All that a profile is made from, whether recorded here or read from perf's text.
pub struct SampleSet {
    /// At least one. A timer's come last.
    pub events: Vec<Samples>,
    pub recording: Option<Recording>,
    pub tasks: Vec<Task<TaskSamples>>,
    pub notes: Vec<String>,
}

impl SampleSet {
    /// The first event of one file, or with `wants_skew` two events in all.
    pub fn read(files: &[PathBuf], wants_skew: bool) -> anyhow::Result<SampleSet> {
        ensure!(wants_skew || files.len() == 1, "two files are compared by --skew");
        let (mut events, mut notes) = (Vec::new(), Vec::new());
        let wanted = if wants_skew { 2 / files.len() } else { 1 };
        for path in files {
            let (name, (mut found, note)) = (path.display(), Samples::open(path)?);
            let first = &found[0].event;
            ensure!(
                found.len() >= wanted,
                "{name} has only the event {first}; --skew takes two files, or one with two events"
            );
            let left_out: Vec<String> = found.drain(wanted..).map(|samples| samples.event).collect();
            if !left_out.is_empty() {
                notes.push(format!("Of {name}, these events are left out: {}.", left_out.join(", ")));
            }
            notes.extend(note);
            let unlisted = found.iter().map(Samples::unlisted_share).fold(0.0, f64::max);
            if unlisted >= NOTED_SHARE {
                let share = percent(unlisted);
                notes.push(format!("The rows of {name} leave out {share} of its samples. The shares are of all."));
            }
            events.append(&mut found);
        }
        events.sort_by_key(Samples::is_by_timer);
        Ok(SampleSet { events, recording: None, tasks: Vec::new(), notes })
    }
}
