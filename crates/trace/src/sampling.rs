//! What `why` and `profile` share: the sources of samples, and what can go wrong with them.

use systoll_linux::perf::{Record, Source, Stacks};

pub fn allowed_hertz() -> Option<u64> {
    std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").ok()?.trim().parse().ok()
}

/// The better source first.
pub fn sources(hertz: u64, stacks: Stacks) -> [Source; 2] {
    let hertz = allowed_hertz().map_or(hertz, |most| most.min(hertz));
    [Source::Cycles { hertz, stacks }, Source::Timer { hertz, stacks }]
}

/// Some samples, and the cycles or nanoseconds that they stand for. A report can give fractions of samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub samples: f64,
    pub weight: f64,
}

impl Tally {
    pub fn add(&mut self, more: Tally) {
        (self.samples, self.weight) = (self.samples + more.samples, self.weight + more.weight);
    }
}

/// What kept samples from arriving: full rings, throttling, or a lowered limit on the rate.
pub struct SampleLoss {
    pub lost: u64,
    was_throttled: bool,
    allowed_hertz: Option<u64>,
}

impl Default for SampleLoss {
    fn default() -> SampleLoss {
        SampleLoss { lost: 0, was_throttled: false, allowed_hertz: allowed_hertz() }
    }
}

impl SampleLoss {
    pub fn consume(&mut self, record: &Record<'_>) {
        match record {
            Record::Lost { count, .. } => self.lost += count,
            Record::Throttled => self.was_throttled = true,
            _ => {}
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let lowered = self.allowed_hertz.filter(|before| allowed_hertz() < Some(*before)).map(|before| {
            format!("The kernel has lowered its limit on sampling, as it does when that is slow. `sysctl kernel.perf_event_max_sample_rate={before}` puts it back.")
        });
        let throttled =
            self.was_throttled.then(|| "The kernel paused sampling at times, finding it too dear.".to_owned());
        [(self.lost > 0).then(|| format!("{} samples were lost.", self.lost)), throttled, lowered].into_iter().flatten()
    }
}
