//! `audit apply`.

mod text;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use systoll_deploy::apply::{self, Planned, Rollback};
use systoll_deploy::candidate::Options;
use systoll_deploy::plan::Allowed;
use systoll_deploy::status::Status;
use systoll_deploy::{at_boot, next_boot};

use super::consent;
use super::flags::{ExpectFlag, GuardFlags, ReadingFlags};
use super::target::TargetFlags;
use crate::output::{Exit, Output};

/// Load a rule set or a bundle beside a running auditd, with no gap, and put the old set back on any failure.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").required(true).args(["rules", "rollback", "unstage", "restage", "status", "at_boot"]),
    after_help = "It needs root. Exits 2 if it refuses or fails; --status exits 1 after a fall-back, or before one."
)]
pub struct Args {
    /// A folder of `audit tune --bundle`; or a file, a folder of rules, or - for standard input.
    #[arg(value_name = "RULES|BUNDLE")]
    rules: Option<PathBuf>,
    /// Undo the last apply.
    #[arg(long)]
    rollback: bool,
    /// Make every check and show the difference, but change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Load even what is loaded already, so that watched directories take in what has been mounted since.
    #[arg(long, conflicts_with_all = ["rollback", "next_boot", "unstage", "restage", "status"])]
    reload: bool,
    /// Go on, without being asked, where the new set logs less than the loaded one.
    #[arg(long)]
    yes: bool,
    /// Send the set's -e 2 and --loginuid-immutable, which nothing but a reboot undoes.
    #[arg(long)]
    allow_lock: bool,
    /// Send the set's -f 2, after which a lost record panics the kernel.
    #[arg(long)]
    allow_panic: bool,
    /// The loaded rules of this set are not foreign, and may go; loaded: for all of them.
    #[arg(long, value_name = "RULES")]
    replace: Vec<PathBuf>,
    #[command(flatten)]
    expect: ExpectFlag,
    #[command(flatten)]
    reading: ReadingFlags,
    /// Have systemd load the bundle at each boot, for as long as it matches the host. Nothing is loaded now.
    #[arg(long, requires = "rules", conflicts_with_all = ["rollback", "unstage", "restage", "status"], help_heading = "At boot")]
    next_boot: bool,
    /// Give up and load the original rules after this long.
    #[arg(long, value_name = "TIME", default_value = "45s", value_parser = crate::times::boot_timeout, requires = "next_boot", help_heading = "At boot")]
    boot_timeout: u32,
    /// The systoll to run at boot, as a path on the target [default: this one]
    #[arg(long, value_name = "PATH", requires = "next_boot", help_heading = "At boot")]
    program: Option<String>,
    /// Go back to the stock load at boot. The loaded rules stay.
    #[arg(long, help_heading = "At boot")]
    unstage: bool,
    /// Write the staged bundle's drop-in anew, after an upgrade of systoll or audit.
    #[arg(long, help_heading = "At boot")]
    restage: bool,
    /// Say whether the staged bundle is active, pending, or fell back, and why.
    #[arg(long, help_heading = "At boot")]
    status: bool,
    /// What the drop-in runs.
    #[arg(long, hide = true, conflicts_with_all = ["dry_run", "root", "facts"])]
    at_boot: bool,
    #[command(flatten)]
    guard: GuardFlags,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    ensure!(
        args.target.facts.is_none(),
        "apply works on the host itself; to check a bundle against --facts, use `audit attest`"
    );
    let host = &args.target.host()?;
    ensure!(
        host.is_this_machine() || args.next_boot || args.unstage || args.restage || args.status,
        "apply changes the running kernel, so it takes no --root; --next-boot does"
    );
    let options = &Options {
        host,
        dry_run: args.dry_run,
        // A restart of the unit is how watches are made to find new mounts.
        reload: args.reload || args.at_boot,
        allowed: Allowed { lock: args.allow_lock, panic: args.allow_panic },
        replace: &args.replace,
        expect: args.expect.expect.as_deref(),
        keep_going: args.reading.keep_going,
        policy: args.guard.unchecked(),
        messages: output,
    };
    match &args.rules {
        Some(bundle) if args.next_boot => {
            output.show(&next_boot::stage(bundle, args.program.as_deref(), args.boot_timeout, options)?, text::staging)
        }
        Some(rules) => load(apply::plan(rules, options)?, Some(rules), args.yes, output),
        None if args.rollback => match apply::plan_rollback(options)? {
            Rollback::Recovered(recovery) => output.show(&recovery, text::recovery),
            Rollback::Planned(planned) => load(*planned, None, args.yes, output),
        },
        None if args.unstage => output.show(&next_boot::unstage(options)?, text::staging),
        None if args.restage => output.show(&next_boot::restage(options)?, text::staging),
        None if args.status => {
            let status = Status::of(host)?;
            output.show(&status, text::status)?;
            return Ok(if status.is_fine() { Exit::Fine } else { Exit::Different });
        }
        // A journal that cannot be written to is no reason to fall back.
        None => at_boot::load(options, |line| drop(output.print(line))),
    }?;
    Ok(Exit::Fine)
}

fn load(planned: Planned, rules: Option<&Path>, is_agreed: bool, output: &Output) -> anyhow::Result<()> {
    if !planned.is_due() {
        return output.show(&planned.result, |result| text::without_change(result, rules, output.verbose));
    }
    // The difference comes before the change, and stays on the screen if that fails.
    let question = planned.result.loss.as_ref().filter(|_| !is_agreed);
    match output.json {
        false => output.say(&text::plan(&planned.result, output.verbose))?,
        true if question.is_some() => output.note(&text::plan(&planned.result, output.verbose)),
        true => {}
    }
    question.map(|loss| consent::confirm(&format!("this, although {loss}"), output)).transpose()?;
    // The change is made, so a result that cannot be printed must not pass for a failed load.
    if let Err(error) = output.show(&planned.make(output)?, text::outcome) {
        output.warn(&format!("the rules are loaded; {error:#}"));
    }
    Ok(())
}
