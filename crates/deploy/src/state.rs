//! The rules and settings that the kernel has, or is to have.

use anyhow::Context;
use serde::{Deserialize, Serialize};
use systoll_host::loaded::Loaded;
use systoll_linux::audit::{Setting, Status};
use systoll_rules::swap;
use systoll_store::sha256;

use crate::RawRule;

pub const LOCKED: u32 = 2;
pub const PANIC: u32 = 2;

/// The kernel's audit settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct KernelSettings {
    pub enabled: u32,
    pub failure: u32,
    pub rate_limit: u32,
    pub backlog_limit: u32,
    pub backlog_wait_time: Option<u32>,
}

impl KernelSettings {
    pub fn of(status: &Status) -> KernelSettings {
        let Status { enabled, failure, rate_limit, backlog_limit, backlog_wait_time, .. } = *status;
        KernelSettings { enabled, failure, rate_limit, backlog_limit, backlog_wait_time }
    }

    /// With those back as they were that a change has touched. Any other stays as it has been set since.
    pub fn undoing(self, [before, after]: [KernelSettings; 2]) -> KernelSettings {
        fn back<T: PartialEq>(now: T, before: T, after: T) -> T {
            if before == after { now } else { before }
        }
        KernelSettings {
            enabled: back(self.enabled, before.enabled, after.enabled),
            failure: back(self.failure, before.failure, after.failure),
            rate_limit: back(self.rate_limit, before.rate_limit, after.rate_limit),
            backlog_limit: back(self.backlog_limit, before.backlog_limit, after.backlog_limit),
            backlog_wait_time: back(self.backlog_wait_time, before.backlog_wait_time, after.backlog_wait_time),
        }
    }

    /// Each with its option, in the order in which they are set.
    pub fn each(&self) -> [(&'static str, Setting, Option<u32>); 5] {
        [
            ("--backlog_wait_time", Setting::BacklogWaitTime, self.backlog_wait_time),
            ("-b", Setting::BacklogLimit, Some(self.backlog_limit)),
            ("-r", Setting::RateLimit, Some(self.rate_limit)),
            ("-f", Setting::Failure, Some(self.failure)),
            ("-e", Setting::Enabled, Some(self.enabled)),
        ]
    }
}

/// The kernel's rules and settings.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct State {
    /// The kernel's bytes in hexadecimal, highest priority first within each list.
    #[serde(with = "crate::as_hex")]
    #[cfg_attr(feature = "schemars", schemars(with = "Vec<String>"))]
    pub rules: Vec<RawRule>,
    pub settings: KernelSettings,
}

impl State {
    pub fn read() -> anyhow::Result<State> {
        let Loaded { status, raw_rules } = Loaded::read().context(Loaded::NEEDS)?;
        Ok(State { rules: raw_rules, settings: KernelSettings::of(&status) })
    }

    pub fn is_listed_as(&self, wanted: &State) -> bool {
        self.settings == wanted.settings && swap::is_listed_as(&self.rules, &wanted.rules)
    }

    /// Of the rules as the kernel lists them, which is also what a benchmark's fingerprint has.
    pub fn sha256(&self) -> String {
        sha256(&swap::by_list(&self.rules).concat())
    }
}
