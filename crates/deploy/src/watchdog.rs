//! The process that makes an apply's changes, and takes them back if a step fails or its parent ends. If it dies
//! itself, its parent takes them back.

use std::fs::{self, File};
use std::time::Duration;

use anyhow::{Context, ensure};
use systoll_linux::helper::{Channel, Helper};

use crate::change::{Change, Done};
use crate::journal::{self, Record};
use crate::state::{LOCKED, State};

/// Without "systoll" in it, so that `pkill systoll` spares it.
const NAME: &str = "audit-applier";

/// Both processes hold the lock, so it lasts until the one that tidies up has ended.
pub fn apply(change: &Change, lock: &File) -> anyhow::Result<Done> {
    let shared = lock.try_clone()?;
    let mut helper = Helper::start(NAME, |command| command.stdout(shared).current_dir("/"))?;
    let cause = match helper.ask::<Done>(change) {
        Ok(done) => return Ok(done),
        Err(cause) => cause,
    };
    let has_tidied = helper.finish().is_ok_and(|status| status.success());
    let now = State::read().ok();
    let pending = journal::pending();
    let is_as = |state: &State| now.as_ref().is_some_and(|now| now.is_listed_as(state));
    let is_done = match &pending {
        // It died past the point of no return.
        Ok(Some(pending)) => pending.after.settings.enabled == LOCKED && is_as(&pending.after),
        // Or it only failed to say that it was done.
        _ => {
            let is_ours = |last: &Record| last.before.is_listed_as(&change.record.before) && is_as(&last.after);
            !is_as(&change.record.before) && journal::last()?.as_ref().is_some_and(is_ours)
        }
    };
    match (now, pending) {
        (Some(now), _) if is_done => {
            let _ = journal::commit();
            Ok(Done { swapped: None, loaded_sha256: now.sha256() })
        }
        (_, Ok(None)) if has_tidied => Err(cause),
        (_, Ok(None)) => Err(cause).context("nothing was changed"),
        _ => Err(change.undo(&cause)),
    }
}

fn serve() -> anyhow::Result<()> {
    let Some(mut parent) = Channel::to_parent()? else { return Ok(()) };
    systoll_linux::process::become_helper(NAME)?;
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    let Some(change) = parent.receive::<Change>()? else { return Ok(()) };
    let go_on = || {
        ensure!(!parent.is_ready_within(Duration::ZERO), "systoll was ended in the middle of the load");
        Ok(())
    };
    let outcome = change
        .begin()
        .context("nothing was changed")
        .and_then(|()| change.make(go_on).map_err(|cause| change.undo(&cause)));
    if go_on().is_err() {
        return outcome.map(drop);
    }
    parent.reply(outcome);
    Ok(())
}

/// The watchdog is this same program under another name. Returns at once in any other process.
pub fn serve_if_watchdog() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        systoll_linux::helper::end_helper(serve())
    }
}
