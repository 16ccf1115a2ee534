//! `fastpath`.

use std::path::PathBuf;
use std::time::Duration;

use systoll_fastpath::build::{Built, Request};
use systoll_fastpath::status::{Saving, Status};
use systoll_fastpath::switch::{Switch, Switched};
use systoll_host::Host;
use systoll_linux::livepatch::FastPathState;
use systoll_text::listed;

use crate::audit::consent::{DRY_RUN, confirm};
use crate::output::{Exit, Output, indented, paragraphs};

/// Spare the audit toll to calls that no rule can log, by a live patch of the running kernel.
///
/// With no command, it says whether the fast path is on, whether it could be, and what it saves.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Give the saving under these rules [default: the loaded ones, else those that load at boot]
    #[arg(long, value_name = "RULES")]
    rules: Vec<PathBuf>,
    /// Take /sys, /proc and the rules from this folder, such as a sosreport.
    #[arg(long, value_name = "DIR", default_value = "/", hide_default_value = true)]
    root: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Build the module for a kernel. It needs that kernel's headers, and loads nothing.
    Build(BuildFlags),
    /// Load the module, and wait until every task takes the fast path. It taints the kernel.
    On {
        /// A module of `fastpath build` [default: the one that was built for this kernel, also by DKMS]
        #[arg(long, value_name = "FILE")]
        module: Option<PathBuf>,
        #[command(flatten)]
        flags: SwitchFlags,
    },
    /// Take the live patch back, and unload the module.
    Off(SwitchFlags),
}

#[derive(clap::Args)]
struct BuildFlags {
    /// As `uname -r` gives it [default: the running kernel]
    #[arg(long, value_name = "RELEASE")]
    kernel: Option<String>,
    /// Write the module here [default: in /var/lib/systoll/fastpath, where `fastpath on` finds it]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sign it with this private key, as Secure Boot needs.
    #[arg(long, value_name = "FILE", requires = "sign_cert")]
    sign_key: Option<PathBuf>,
    /// The key's certificate, which must be enrolled on the machine.
    #[arg(long, value_name = "FILE", requires = "sign_key")]
    sign_cert: Option<PathBuf>,
}

#[derive(clap::Args)]
struct SwitchFlags {
    /// Say what would be done, and do nothing.
    #[arg(long)]
    dry_run: bool,
    /// Do it without asking.
    #[arg(long)]
    yes: bool,
    /// Give up if some task has not gone over by then.
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = crate::times::timeout)]
    timeout: Duration,
}

impl SwitchFlags {
    fn run(&self, change: impl FnOnce(&Switch<'_>) -> anyhow::Result<Switched>, output: &Output) -> anyhow::Result<()> {
        let consent = |notice: &str| {
            output.note(notice);
            if self.yes { Ok(()) } else { confirm("the change", output) }
        };
        let result = change(&Switch { dry_run: self.dry_run, patience: self.timeout, consent: &consent })?;
        output.show(&result, |Switched { state, changed, notice }| match notice {
            None => format!("The fast path is {state} already.\n"),
            Some(_) if *changed => format!("The fast path is {state}.\n"),
            Some(notice) => format!("{notice}{DRY_RUN}"),
        })
    }
}

impl BuildFlags {
    fn run(&self, output: &Output) -> anyhow::Result<()> {
        let signer = self.sign_key.as_deref().zip(self.sign_cert.as_deref()).map(Into::into);
        let built = Request { release: self.kernel.as_deref(), output: self.output.as_deref(), signer }.run()?;
        output.show(&built, |Built { release, module, is_signed }| {
            paragraphs(&[format!(
                "Built {module} for Linux {release}, {}.",
                if *is_signed { "signed" } else { "unsigned" }
            )])
        })
    }
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    match &args.command {
        None => output.show(&Status::of(&Host::at(&args.root), &args.rules)?, text),
        Some(Command::Build(flags)) => flags.run(output),
        Some(Command::On { module, flags }) => flags.run(|switch| switch.on(module.as_deref()), output),
        Some(Command::Off(flags)) => flags.run(|switch| switch.off(), output),
    }
    .map(|()| Exit::Fine)
}

fn saving_lines(saving: &Saving, is_on: bool) -> Vec<String> {
    let Saving { rules, removed_share, removed_share_by_call, unspared_calls, has_rules } = saving;
    let (would, s, share) = (if is_on { "" } else { "would " }, if is_on { "s" } else { "" }, 100.0 * removed_share);
    let first = match has_rules {
        false => format!("Under {rules} no call is filtered, so it {would}add{s} a little and save{s} nothing."),
        true if share < 0.0 => {
            format!("Under {rules} it {would}ADD{s} {:.0}% to audit's toll on common calls (modelled).", -share)
        }
        true => format!("Under {rules} it {would}remove{s} {share:.0}% of audit's toll on common calls (modelled)."),
    };
    let unspared = (!unspared_calls.is_empty())
        .then(|| format!("Some rule may match {}, so those still walk the rules.", listed(unspared_calls)));
    let of_call = |call: &str| removed_share_by_call.get(call).map(|share| 100.0 * share).filter(|share| *share > 0.0);
    let spread = of_call("read").zip(of_call("openat")).map(|(read, open)| {
        format!("That is {read:.0}% for read, and {open:.0}% for openat, whose path is still collected.")
    });
    let own = has_rules.then(|| "`systoll bill` prices a workload's own mix of calls.".to_owned());
    [first].into_iter().chain(spread).chain(unspared).chain(own).collect()
}

fn next_step(status: &Status) -> Option<&'static str> {
    Some(match status.state {
        FastPathState::On => return None,
        FastPathState::TurningOn | FastPathState::TurningOff => {
            "`systoll fastpath off` takes it back, or names the tasks that hold it up"
        }
        _ if !status.obstacles.is_empty() => "`systoll audit tune` makes the rules cheaper on any kernel",
        _ if status.module.is_some() => "`systoll fastpath on` turns it on, and asks first",
        _ if !status.can_build => {
            "`systoll headers` says what is missing to build it here. Or build it on another machine, and load it with \
             `systoll fastpath on --module FILE`. `systoll audit tune` needs no module"
        }
        _ if status.needs_signature => {
            "`systoll fastpath build --sign-key FILE --sign-cert FILE`, since this kernel wants a signature"
        }
        _ => "`systoll fastpath build`, and then `systoll fastpath on`",
    })
}

fn text(status: &Status) -> String {
    let state = match status.state {
        FastPathState::Replaced => format!("REPLACED by a later live patch: {}", listed(&status.other_patches)),
        FastPathState::Off if !status.obstacles.is_empty() => "off, and cannot be turned on".to_owned(),
        state => state.word().replace('-', " "),
    };
    let is_on = status.state == FastPathState::On;
    let mut text = paragraphs(&[format!("On Linux {}, the fast path is {state}.", status.release)]);
    text += &indented(2, &status.obstacles);
    text += &paragraphs(&status.saving.as_ref().map_or_else(
        || vec!["No rules could be read, so its saving is not known. Run as root, or give --rules.".to_owned()],
        |saving| saving_lines(saving, is_on),
    ));
    text + &next_step(status).map(|step| format!("Next: {step}.\n")).unwrap_or_default()
}
