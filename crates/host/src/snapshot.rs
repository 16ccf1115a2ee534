//! The loaded rules and settings as a rule file, for `audit show` and for the `loaded:` that other commands take.

use anyhow::{Context, bail, ensure};
use systoll_linux::audit::{Client, Status};
use systoll_rules::emit::comment;
use systoll_rules::rule::Rule;
use systoll_rules::set::Settings;
use systoll_rules::show::Shown;
use systoll_rules::source::{File, LOADED_NAME};
use systoll_rules::target::Target;
use systoll_rules::wire;
use systoll_text::counted;

use crate::loaded::Loaded;

/// The `RULES` argument that stands for them.
pub const LOADED: &str = "loaded:";
/// How often the rules are read in the hope of getting the same twice.
const MAX_READS: usize = 5;

/// What the kernel held at one moment.
pub struct Snapshot {
    pub status: Status,
    pub settings: Settings,
    pub rules: Vec<Option<Rule>>,
    pub shown: Shown,
}

impl Snapshot {
    pub fn take(target: &Target) -> anyhow::Result<Snapshot> {
        let Loaded { status, raw_rules } = read_at_rest().context(Loaded::NEEDS)?;
        let settings = Settings {
            enabled: Some(status.enabled),
            failure: Some(status.failure),
            rate_limit: Some(status.rate_limit),
            backlog_limit: Some(status.backlog_limit),
            backlog_wait_time: status.backlog_wait_time,
            loginuid_immutable: Client::open()?.is_loginuid_immutable().context(Loaded::NEEDS)?,
            ..Settings::default()
        };
        let rules: Vec<Option<Rule>> = raw_rules.iter().map(|rule| wire::decode(rule)).collect();
        Ok(Snapshot { status, shown: Shown::of(&rules, &settings, target), settings, rules })
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn text(&self) -> String {
        let Status { enabled, daemon_pid, lost, backlog, .. } = self.status;
        let state = ["off, so nothing is logged", "on", "on, and locked until reboot"][enabled.min(2) as usize];
        let daemon =
            if daemon_pid == 0 { "no daemon".to_owned() } else { format!("the daemon is process {daemon_pid}") };
        let rules = counted(self.rules.len(), "rule");
        // One line whatever the numbers, so that the lines below keep theirs.
        comment(&format!("Audit is {state}; {daemon}; {rules}; {backlog} records waiting, {lost} lost."))
            .replace("\n#  ", "")
            + &self.shown.text
    }

    /// With the line numbers of `audit show`.
    pub fn into_file(self) -> anyhow::Result<File> {
        let left_out = self.shown.left_out();
        ensure!(
            left_out == 0,
            "{} cannot be written as text; `systoll audit show` marks the place",
            counted(left_out, "loaded rule")
        );
        Ok(File { name: LOADED_NAME.to_owned(), bytes: self.text().into() })
    }
}

/// A set that is read in the middle of a load would show as drift.
fn read_at_rest() -> anyhow::Result<Loaded> {
    let mut last = Loaded::read()?;
    for _ in 1..MAX_READS {
        let again = Loaded::read()?;
        if again.raw_rules == last.raw_rules {
            return Ok(again);
        }
        last = again;
    }
    bail!("the rules keep changing; try again when their load has ended")
}
