//! Asking before a change to the machine.

use std::io::{self, BufRead, IsTerminal};

use anyhow::ensure;
use systoll_measure::trial::{DryRun, Permit};

use crate::output::Output;

/// The command must have an argument or a group named `timing`.
#[derive(clap::Args)]
pub struct Consent {
    /// Agree to the traces that a trial leaves, without being asked.
    #[arg(long, requires = "timing")]
    yes: bool,
    /// Say what a trial would do, and do nothing.
    #[arg(long, requires = "timing")]
    pub dry_run: bool,
}

pub const DRY_RUN: &str = "This was a dry run: nothing was changed.\n";

/// Fails unless the user agrees to `what` at a terminal.
pub fn confirm(what: &str, output: &Output) -> anyhow::Result<()> {
    ensure!(
        io::stdin().is_terminal() && io::stderr().is_terminal(),
        "nothing was changed; pass --yes to agree to {what}"
    );
    output.note("Go on? [y/N] ");
    let answer = io::stdin().lock().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
    Ok(())
}

impl Consent {
    /// Fails unless the user agrees.
    pub fn ask(&self, notice: &str, output: &Output) -> anyhow::Result<()> {
        output.note(notice);
        if self.yes { Ok(()) } else { confirm("the trial", output) }
    }

    /// For a command that is nothing but its trial. In a dry run, the notice is printed as its result.
    pub fn is_given(&self, work: &str, permit: &Permit, output: &Output) -> anyhow::Result<bool> {
        let notice = permit.notice(work);
        match self.dry_run {
            true => output.show(&DryRun::new(notice), |dry_run| dry_run.notice.clone() + DRY_RUN),
            false => self.ask(&notice, output),
        }?;
        Ok(!self.dry_run)
    }
}
