//! What `func` and `dive` give for each process or thread.

use serde::{Deserialize, Serialize};

/// One task's calls of a function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CallTimes {
    pub calls: u64,
    /// These two are of the calls that were seen to return.
    pub total_ns: u64,
    pub max_ns: u64,
}

impl CallTimes {
    pub(crate) fn add_time(&mut self, ns: u64) {
        (self.total_ns, self.max_ns) = (self.total_ns.saturating_add(ns), self.max_ns.max(ns));
    }

    pub(crate) fn weight(&self) -> u64 {
        self.total_ns.saturating_add(self.calls)
    }
}
