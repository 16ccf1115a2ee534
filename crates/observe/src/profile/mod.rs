//! `profile`: where the CPU's time goes, by samples.

mod cost;
mod functions;
mod pile_up;
mod record;
mod sample_set;
mod samples;
pub mod skew;

use serde::{Deserialize, Serialize};
use skew::Skew;
use systoll_store::Printed;
use systoll_trace::sampling::Tally;

pub use functions::Function;
pub use pile_up::PileUp;
pub use record::{Event, Request};
pub use sample_set::{NOTED_SHARE, Recording, SampleSet};
pub use samples::Samples;

/// One call stack, and its share of all the samples.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Stack {
    /// The outermost first. A kernel function ends in `_[k]`.
    pub frames: Vec<String>,
    pub share: f64,
}

/// The functions and the stacks in which a program's samples fell.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Profile {
    pub event: String,
    /// Null if a report does not say.
    pub samples: Option<u64>,
    pub kernel_share: f64,
    /// What the rows of a report leave out. It is in no other share.
    #[serde(default)]
    pub unlisted_share: f64,
    /// By their own share. `--top` caps them and the stacks.
    pub functions: Vec<Function>,
    pub stacks: Vec<Stack>,
    pub pile_ups: Vec<PileUp>,
    /// Null for files.
    pub recording: Option<Recording>,
    /// Null unless two events were compared.
    pub skew: Option<Skew>,
    pub notes: Vec<String>,
}

impl Printed for Profile {
    const KIND: &str = "profile";
}

impl Profile {
    /// With so many functions, and so many stacks.
    pub fn of(samples: &Samples, most: usize) -> Profile {
        let (all, (mut functions, kernel_share)) = (samples.all(), functions::ranked(samples));
        functions.truncate(most);
        let mut stacks: Vec<_> = if samples.has_callers() { samples.stacks().collect() } else { Vec::new() };
        stacks.sort_by(|a, b| b.1.weight.total_cmp(&a.1.weight).then(a.0.cmp(b.0)));
        let stack = |(stack, tally): (&[u32], Tally)| Stack {
            frames: stack.iter().rev().map(|function| samples.label(*function).to_owned()).collect(),
            share: tally.weight / all.weight,
        };
        Profile {
            event: samples.event.clone(),
            samples: samples.count(),
            kernel_share,
            unlisted_share: samples.unlisted_share(),
            functions,
            stacks: stacks.into_iter().take(most).map(stack).collect(),
            pile_ups: pile_up::find(samples),
            recording: None,
            skew: None,
            notes: Vec::new(),
        }
    }

    /// Of the set's first event. If `wants_skew`, that is compared with the second, whose pile-ups are shown.
    pub fn of_set(set: &SampleSet, wants_skew: bool, most: usize) -> Profile {
        let (recording, notes) = (set.recording.clone(), set.notes.clone());
        let mut profile = Profile { recording, notes, ..Profile::of(&set.events[0], most) };
        match &set.events[..] {
            [first, second] if !first.is_empty() && !second.is_empty() => {
                (profile.skew, profile.pile_ups) = (Some(Skew::between([first, second], most)), pile_up::find(second));
            }
            _ if wants_skew => {
                profile.notes.push("There is nothing to compare: that takes samples of two events.".into())
            }
            _ => {}
        }
        profile
    }
}
