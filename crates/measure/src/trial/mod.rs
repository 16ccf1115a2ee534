//! The confined timing trial: real nanoseconds under rule sets, on a machine where audit is unused.

mod fence;
pub mod figures;
mod permit;
pub mod schedule;
mod testbed;
pub(crate) mod watchdog;

use anyhow::Context;
use figures::Figures;
use schedule::Schedule;
use systoll_host::loaded;
use systoll_host::scratch::ScratchRoot;
use systoll_rules::rule::{Action, List, Rule};

use crate::Probe;
use crate::worker::Batch;

pub use permit::{Availability, DryRun, Permit, TRACES, availability};
pub use testbed::{LoadOutcome, Testbed};

/// Of the twin. The shorter the batches, the likelier that both of a pair meet the same noise.
pub const BATCH_NS: f64 = 50_000.0;

/// Rule sets to time against each other on this machine, behind the fence.
pub struct Trial<'a> {
    /// Each highest priority first. Only the exit rules are loaded.
    pub sets: &'a [Vec<Rule>],
    /// Has every path that they name.
    pub scratch_root: &'a ScratchRoot,
    pub probes: &'a [Probe],
    pub cpu: usize,
    pub schedule: &'a Schedule,
}

/// What a trial found, before it is put into words.
pub struct Timings {
    /// For each probe.
    pub figures: Vec<Figures>,
    /// For each set, the index and the error of each rule that the kernel refused.
    pub refused: Vec<Vec<(usize, String)>>,
    /// Whether the probes ran under the user's login id, which could not be unset.
    pub keeps_login_id: bool,
}

/// One rule about another call: the least that a stock kernel with any rule can cost.
pub fn floor_rule() -> anyhow::Result<Rule> {
    let mask =
        loaded::running_target().context("this architecture is not supported")?.machine.native().mask_of("mount");
    Ok(Rule { list: List::Exit, action: Action::Always, mask, fields: Vec::new(), key: Some("floor".to_owned()) })
}

/// The index and the error of each rule that the kernel refused.
pub fn refusals(outcomes: &[LoadOutcome]) -> Vec<(usize, String)> {
    let refusal = |(index, outcome): (usize, &LoadOutcome)| {
        if let LoadOutcome::Refused(cause) = outcome { Some((index, cause.clone())) } else { None }
    };
    outcomes.iter().enumerate().filter_map(refusal).collect()
}

impl Trial<'_> {
    /// `progress` gets the loads done and their total.
    pub fn run(&self, permit: Permit, progress: &(dyn Fn(usize, usize) + Sync)) -> anyhow::Result<Timings> {
        Testbed::with(permit, self.scratch_root, self.cpu, |testbed| self.time_all(testbed, progress))
    }

    /// The floor is set 0.
    fn time_all(&self, testbed: &mut Testbed, progress: &dyn Fn(usize, usize)) -> anyhow::Result<Timings> {
        let floor = vec![floor_rule()?];
        let sets: Vec<_> = [&floor].into_iter().chain(self.sets).collect();
        let mut pairs = vec![vec![Vec::new(); sets.len()]; self.probes.len()];
        let mut refused = vec![Vec::new(); sets.len()];
        for round in 0..self.schedule.loads {
            let mut workers = testbed.start_workers()?;
            let batches = self.probes.iter().map(|probe| Ok(workers[1].size(*probe, BATCH_NS).context(*probe)?.0));
            let batches: Vec<Batch> = batches.collect::<anyhow::Result<_>>()?;
            // The floor comes first in every round, so no rule outlasts one.
            let order = [0].into_iter().chain(self.schedule.order_of(round).into_iter().map(|set| set + 1));
            for (turn, set) in order.enumerate() {
                progress(round * sets.len() + turn, self.schedule.loads * sets.len());
                refused[set] = refusals(&testbed.load(sets[set])?);
                for (probe, batch) in batches.iter().enumerate() {
                    pairs[probe][set].push(testbed.alternate(&mut workers, *batch, self.schedule.pairs)?);
                }
            }
        }
        progress(1, 1);
        Ok(Timings {
            figures: pairs.iter().map(|pairs| Figures::of(pairs)).collect(),
            refused: refused.split_off(1),
            keeps_login_id: testbed.keeps_login_id,
        })
    }
}
