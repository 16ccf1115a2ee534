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
use systoll_formats::folded::Stacks;
use systoll_store::Printed;
use systoll_trace::sampling::Tally;
use systoll_trace::split::Task;

pub use functions::Function;
pub use pile_up::PileUp;
pub use record::{Event, Request};
pub use sample_set::{NOTED_SHARE, Recording, SampleSet, TaskSamples};
pub use samples::Samples;

/// Drawing recurses, so no stack may be deeper. A trace or a profile has at most half as many frames.
pub const DEEPEST: usize = 2048;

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
    /// With `--by`, the busiest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Task<TaskSamples>>,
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
    /// What its stacks weigh together. Weights are whole numbers.
    pub const WEIGHT: f64 = 1e6;

    /// What `--top` has left out stands as one more stack. Without callers, each function is a stack.
    pub fn weighted_stacks(&self) -> Stacks<'_> {
        let (mut stacks, mut rest) = (Stacks::new("in a million"), 1.0);
        let mut add = |frames: &mut dyn Iterator<Item = _>, share: f64| {
            stacks.add(frames.take(DEEPEST), (share * Profile::WEIGHT).round() as u64);
            rest -= share;
        };
        self.stacks.iter().for_each(|stack| add(&mut stack.frames.iter().map(String::as_str), stack.share));
        let lone = self.functions.iter().filter(|_| self.stacks.is_empty());
        lone.for_each(|function| add(&mut [function.name.as_str()].into_iter(), function.self_share));
        let is_partial = (0.001..1.0).contains(&rest);
        stacks.add(["[other stacks]"].into_iter(), if is_partial { (rest * Profile::WEIGHT) as u64 } else { 0 });
        stacks
    }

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
            tasks: Vec::new(),
            recording: None,
            skew: None,
            notes: Vec::new(),
        }
    }

    /// Of the set's first event. If `wants_skew`, that is compared with the second, whose pile-ups are shown.
    pub fn of_set(set: &SampleSet, wants_skew: bool, most: usize) -> Profile {
        let (recording, notes) = (set.recording.clone(), set.notes.clone());
        let mut profile = Profile { recording, notes, tasks: set.tasks.clone(), ..Profile::of(&set.events[0], most) };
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
