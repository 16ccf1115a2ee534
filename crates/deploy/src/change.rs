//! One load, step by step: save, swap, read back, log, lock. And its undoing.

use std::collections::{BTreeSet, HashSet};
use std::io;

use anyhow::{Context, anyhow, ensure};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use systoll_rules::swap::{self, Start};

use crate::bundle::Bundle;
use crate::journal::{self, Kind, Record};
use crate::kernel::{self, Direction, Kernel, NO_STEPS, Swapped};
use crate::rank::Rank;
use crate::state::{KernelSettings, LOCKED, PANIC, State};
use crate::{this_boot, unload};

/// `AUDIT_USYS_CONFIG`.
const RECORD_TYPE: u16 = 1111;

/// One load, as it is handed to the watchdog.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub record: Record,
    /// The indexes of the rules after it whose refusal does not stop the load.
    pub optional: BTreeSet<usize>,
    pub locks_login_ids: bool,
    /// Whether our rules are loaded anew even where they are in place, so that they find new mounts.
    pub reloads: bool,
    /// Of the text that is loaded.
    pub text_sha256: Option<String>,
}

/// What a load that has worked reports.
#[derive(Serialize, Deserialize)]
pub struct Done {
    /// None if the process that knew has died since.
    pub swapped: Option<Swapped>,
    pub loaded_sha256: String,
}

/// What auditctl would be told of this rule too. A lack of memory, or a lock, is another matter.
fn is_about_the_rule(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::INVAL | Errno::OPNOTSUPP | Errno::NOENT | Errno::NOTDIR))
}

pub(crate) fn start_of(reloads: bool) -> Start {
    if reloads { Start::Fresh } else { Start::Kept }
}

/// What a way back that has worked has come to.
pub fn restored_text(caution: Option<&str>) -> String {
    let caution = caution.map(|caution| format!(" {caution}"));
    format!("The rules and settings from before are in force again.{}", caution.unwrap_or_default())
}

impl Change {
    /// Fails without changing anything.
    pub fn begin(&self) -> anyhow::Result<()> {
        ensure!(State::read()?.is_listed_as(&self.record.before), "the loaded rules changed just now; try again");
        this_boot::note_a_load()?;
        unload::set(&self.record.own_before)?;
        // At boot, what follows a failure is the stock load, and not the rules from before.
        if self.record.kind == Kind::Boot { Ok(()) } else { journal::begin(&self.record) }
    }

    /// If it fails, [`Change::undo`] must follow. `go_on` is asked until the last step.
    pub fn make(&self, go_on: impl Fn() -> anyhow::Result<()>) -> anyhow::Result<Done> {
        let (kernel, mut record) = (Kernel::open()?, self.record.clone());
        let may_skip = |index: usize, error: &io::Error| self.optional.contains(&index) && is_about_the_rule(error);
        let ours: HashSet<&[u8]> = self.record.own_before.iter().chain(&self.record.own).map(Vec::as_slice).collect();
        let is_foreign = |raw: &[u8]| !ours.contains(raw);
        let steps = swap::steps(&record.before.rules, &record.after.rules, is_foreign, start_of(self.reloads));
        let (states, steps) = ([&record.before, &record.after], steps.context(NO_STEPS)?);
        let swapped = kernel.swap(states, &steps, Direction::Forth, may_skip, &go_on)?;
        for index in swapped.refused.keys().rev() {
            let refused = record.after.rules.remove(*index);
            record.own.retain(|raw| *raw != refused);
        }
        let (before, last) = (record.before.settings, record.after.settings);
        let failure = if last.failure == PANIC { before.failure } else { last.failure };
        let unlocked = KernelSettings { enabled: last.enabled.min(1), failure, ..last };
        // Our own record must not fall to the rate limit, nor to `-e 0`.
        let roomy = KernelSettings { rate_limit: 0, enabled: unlocked.enabled.max(before.enabled), ..unlocked };
        if roomy.backlog_limit != 0 {
            // It may be lower than the limit during the swap. A busy machine may never get there, and need not.
            let _ = kernel.let_backlog_drain(roomy.backlog_limit);
        }
        kernel.set(&roomy)?;
        let expected = State { rules: record.after.rules.clone(), settings: roomy };
        ensure!(State::read()?.is_listed_as(&expected), "read back, the rules are not those that were sent");
        match record.kind {
            Kind::Boot => journal::save_as_last(&record)?,
            _ if !swapped.refused.is_empty() => journal::begin(&record)?,
            _ => {}
        }
        go_on()?;
        self.log(&kernel, &record.after, true)?;

        kernel.set(&KernelSettings { failure: last.failure, ..unlocked })?;
        if self.locks_login_ids {
            kernel.0.lock_login_ids().context("the kernel refuses `--loginuid-immutable`")?;
        }
        kernel.set(&last)?;
        if record.kind != Kind::Boot {
            // Past a lock there is no way back, and the next run settles the journal.
            journal::commit().or_else(|error| if last.enabled == LOCKED { Ok(()) } else { Err(error) })?;
        }
        // The script as it is deletes these too, and only tries more.
        let _ = unload::set(&record.own);
        Ok(Done { swapped: Some(swapped), loaded_sha256: record.after.sha256() })
    }

    fn log(&self, kernel: &Kernel, loaded: &State, has_worked: bool) -> anyhow::Result<()> {
        let record = &self.record;
        let bundle = record.bundle.clone().and_then(|packed| Bundle::unpack(packed).ok());
        let hashes = [
            ("bundle", bundle.as_ref().map(Bundle::id)),
            ("facts", bundle.map(|bundle| bundle.manifest.facts_sha256)),
            ("text", self.text_sha256.clone()),
            ("old", Some(record.before.sha256())),
            ("new", Some(loaded.sha256())),
        ];
        let hashes = hashes.into_iter().filter_map(|(name, hash)| Some(format!(" {name}_sha256={}", hash?)));
        let operation = match record.kind {
            Kind::Apply => "apply",
            Kind::Rollback => "rollback",
            Kind::Boot => "boot",
        };
        let text = format!(
            "op=systoll-{operation} version={}{} res={}",
            env!("CARGO_PKG_VERSION"),
            hashes.collect::<String>(),
            if has_worked { "success" } else { "failed" }
        );
        kernel.0.log(RECORD_TYPE, &text).context("cannot write the audit record of the load")
    }

    /// Puts the saved set back. Returns the cause together with what came of that.
    pub fn undo(&self, cause: &anyhow::Error) -> anyhow::Error {
        let restored = kernel::restore(&self.record);
        // Neither must keep the outcome from being told.
        if let Ok((kernel, now)) = Kernel::open().and_then(|kernel| Ok((kernel, State::read()?))) {
            let _ = self.log(&kernel, &now, false);
        }
        match restored {
            Ok(rank) => {
                let _ = journal::discard();
                anyhow!("{cause:#}\n{}", restored_text(rank.caution()))
            }
            Err(error) => anyhow!(
                "{cause:#}\nTHE RULES FROM BEFORE COULD NOT BE PUT BACK: {error:#}\nLook at `systoll audit show`, then try `systoll audit apply --rollback`."
            ),
        }
    }
}

/// A load that was cut short where its watchdog could not act, unless the kernel shows that it ended one way or the
/// other. With `tidies`, which takes the lock, the journal is then brought up to date.
pub fn interrupted(now: &State, tidies: bool) -> anyhow::Result<Option<Record>> {
    let Some(pending) = journal::pending()? else { return Ok(None) };
    let tidy = match pending {
        _ if now.is_listed_as(&pending.before) => journal::discard,
        _ if now.is_listed_as(&pending.after) => journal::commit,
        _ => return Ok(Some(pending)),
    };
    tidies.then(tidy).transpose().map(|_| None)
}

/// Ends such a load with the rules from before it.
pub fn recover(pending: Record) -> anyhow::Result<Rank> {
    let rank = kernel::restore(&pending)?;
    let record = Record { kind: Kind::Rollback, bundle: None, before: pending.after, after: pending.before, ..pending };
    let change =
        Change { record, optional: BTreeSet::new(), locks_login_ids: false, reloads: false, text_sha256: None };
    change.log(&Kernel::open()?, &State::read()?, true)?;
    journal::discard().map(|()| rank)
}
