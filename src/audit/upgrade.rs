//! `audit diff` with the `--to-` flags.

use std::path::{Path, PathBuf};

use systoll_audit::diff::Diff;
use systoll_audit::upgrade::Request;
use systoll_host::Host;
use systoll_referee::upgrade::Confirmation;
use systoll_rules::abi::Machine;
use systoll_rules::prove::Verdict;
use systoll_rules::target::{Platform, Target};
use systoll_rules::upgrade::port::Ported;
use systoll_rules::version::{Release, Version};
use systoll_text::{counted, printable};

use super::flags::GuestFlags;
use super::meaning::{self, MAYBE_MORE};
use super::target::TargetFlags;
use crate::output::{Exit, Output, indented, paragraphs};

const OF_TWO_SETS: [&str; 6] = ["b", "covers", "foreign", "guard", "guard_calls", "assume_nameless"];

/// The target that the same files go to.
#[derive(clap::Args)]
#[command(
    next_help_heading = "An upgrade (A is then the set today, and B the same files after it)",
    group = clap::ArgGroup::new("upgrade").multiple(true).conflicts_with_all(OF_TWO_SETS),
    group = clap::ArgGroup::new("of_guests").multiple(true).requires("guest").conflicts_with("b")
        .args(["kernel_image", "auditctl_binary", "guest_binary", "timeout", "to_kernel_image", "to_auditctl_binary"])
)]
pub struct UpgradeFlags {
    /// The new kernel's version, or its whole release.
    #[arg(long, value_name = "X.Y", group = "upgrade")]
    to_kernel: Option<Release>,
    /// The new auditctl's version.
    #[arg(long, value_name = "X.Y", group = "upgrade")]
    to_auditctl: Option<Version>,
    /// The new architecture. A set that logs the same jobs there is offered too.
    #[arg(long, value_name = "ARCH", group = "upgrade")]
    to_arch: Option<Machine>,
    /// Take all three from this file of `audit facts`, with its measured kernel.
    #[arg(long, value_name = "FILE", group = "upgrade")]
    to_facts: Option<PathBuf>,
    /// Write the set for the new architecture here, if it is proved to log the same jobs.
    #[arg(short, long, value_name = "FILE", requires = "upgrade", conflicts_with = "b")]
    output: Option<PathBuf>,
    /// Make each event happen in a guest of either side.
    #[arg(long, requires = "upgrade", conflicts_with = "b")]
    guest: bool,
    /// B's kernel to boot [default: an unpacked one of its series]
    #[arg(long, value_name = "FILE")]
    to_kernel_image: Option<PathBuf>,
    /// B's auditctl [default: an unpacked one of its series]
    #[arg(long, value_name = "FILE")]
    to_auditctl_binary: Option<PathBuf>,
    #[command(flatten)]
    guest_flags: GuestFlags,
}

pub fn run(
    rules: &Path,
    keep_going: bool,
    target: &TargetFlags,
    flags: &UpgradeFlags,
    output: &Output,
) -> anyhow::Result<Exit> {
    let saved = flags.to_facts.as_deref().map_or_else(|| Ok(Host::this_machine()), Host::of_facts)?;
    let to = Host { arch: flags.to_arch, kernel: flags.to_kernel.clone(), auditctl: flags.to_auditctl, ..saved };
    let guest = |side: usize, target: &Target| {
        let (wanted, files) = ([target.kernel, target.auditctl], [&flags.to_kernel_image, &flags.to_auditctl_binary]);
        match side {
            0 => flags.guest_flags.guest(target.machine, wanted),
            _ => flags.guest_flags.boot.guest_with_auditctl(target.machine, files, wanted),
        }
    };
    let request = Request { rules: rules.to_owned(), keep_going, to, guests: flags.guest.then_some(&guest) };
    let result = request.run(&target.host()?, output)?;
    let mut written = None;
    if let Some(file) = &flags.output {
        let Some(ported) = &result.ported else {
            anyhow::bail!("-o writes the set for another architecture; name one with --to-arch")
        };
        anyhow::ensure!(file != Path::new("-"), "-o takes a file; --json has the set as `ported.rules`");
        if ported.coverage.verdict == Verdict::Same {
            systoll_store::write(file, ported.rules.as_bytes())?;
            written = Some(file.as_path());
        } else {
            output.warn(&format!("{} was not written, since the ported set is not proved", file.display()));
        }
    }
    output.show(&result, |result| text(result, written)).map(|()| result.meaning.verdict.into())
}

fn text(Diff { meaning, target, to, ported, guests, assumptions, notes, .. }: &Diff, written: Option<&Path>) -> String {
    let side = |side: &Platform| {
        side.kernel_release.as_ref().map_or(side.to_string(), |it| format!("{side} ({})", printable(it)))
    };
    let sides = format!("A: {}\nB: {}\n", side(target), side(to.as_ref().unwrap_or(target)));
    let text = match meaning.verdict {
        Verdict::Same => format!(
            "Same: the upgrade changes nothing in the log.\n{sides}The proof assumes that {}.\n",
            printable(&assumptions.join("; "))
        ),
        Verdict::Different => format!(
            "Different: the upgrade changes the log.\n{sides}{}\n{}{}",
            meaning::differences(&meaning.differences, &meaning.mismatches),
            if meaning.truncated { MAYBE_MORE } else { "" },
            meaning.doubts.first().map_or(String::new(), |_| format!("Left open:\n{}", indented(2, &meaning.doubts)))
        ),
        Verdict::Undecided => format!("Undecided.\n{sides}{}", indented(2, &meaning.doubts)),
    };
    let more = guests.iter().map(guests_text).chain(ported.iter().map(|ported| ported_text(ported, written)));
    text + &paragraphs(notes) + &String::from_iter(more)
}

fn guests_text(Confirmation { a, b, confirmed }: &Confirmation) -> String {
    let [a, b] = [a, b].map(|side| printable(&format!("Linux {} with auditctl {}", side.kernel, side.auditctl)));
    let count = confirmed.iter().filter(|is_confirmed| **is_confirmed).count();
    format!("\nGuests confirmed {count} of {}.\n  A: {a}\n  B: {b}\n", counted(confirmed.len(), "event"))
}

fn ported_text(Ported { changes, coverage, .. }: &Ported, written: Option<&Path>) -> String {
    let changed = format!("\nPorted to B, with {} changed, the set", counted(changes.len(), "line"));
    match (coverage.verdict, written) {
        (Verdict::Same, Some(file)) => {
            format!(
                "{changed} is proved to log every job that A does.\nWrote {}.\n",
                printable(&file.to_string_lossy())
            )
        }
        (Verdict::Same, None) => format!("{changed} is proved to log every job that A does.\nWrite it with -o FILE.\n"),
        _ => format!(
            "{changed} is not proved to log every job that A does.\n{}{}--json has it as `ported.rules`.\n",
            meaning::differences(&coverage.differences, &[]),
            indented(2, &coverage.doubts)
        ),
    }
}
