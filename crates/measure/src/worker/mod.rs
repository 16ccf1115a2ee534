//! A process that runs probes on request. Each has a memory layout of its own, which is part of what varies.

mod inside;
mod protocol;

use std::path::Path;

use systoll_linux::helper::Helper;

use crate::Probe;

pub(crate) use inside::serve;
pub use protocol::{Batch, CounterValues, NAME, Sample};
use protocol::{Request, Start};

/// A helper process, pinned to one CPU, that runs the loops of probes.
pub struct Worker(Helper);

impl Worker {
    /// Probes make their files in `folder`.
    pub fn start(cpu: usize, folder: &Path, account: Option<u32>) -> anyhow::Result<Worker> {
        let mut helper = Helper::start(NAME, |command| command.current_dir(folder))?;
        helper.ask::<()>(&Start { cpu, account })?;
        Ok(Worker(helper))
    }

    pub fn pid(&self) -> i32 {
        self.0.pid()
    }

    /// A batch that takes about this long, or one call if that takes longer; and what it does take.
    pub fn size(&mut self, probe: Probe, batch_ns: f64) -> anyhow::Result<(Batch, f64)> {
        self.0.ask(&Request::Size { probe, batch_ns })
    }

    /// After a warm-up of a tenth as many calls.
    pub fn time(&mut self, batch: Batch, batches: usize) -> anyhow::Result<Vec<Sample>> {
        self.0.ask(&Request::Time { batch, batches })
    }

    pub fn count(&mut self, batch: Batch, batches: usize) -> anyhow::Result<CounterValues> {
        self.0.ask(&Request::Count { batch, batches })
    }

    /// The nanoseconds of single calls, without those of reading the clock.
    pub fn single_calls(&mut self, probe: Probe, calls: usize) -> anyhow::Result<Vec<f64>> {
        self.0.ask(&Request::Tails { probe, calls })
    }
}
