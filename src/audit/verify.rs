//! `audit verify`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use systoll_guest::Guest;
use systoll_host::input;
use systoll_referee::kernels::{self, KernelComparison};
use systoll_referee::verify::{self, Coverage, Sweep, Verification};
use systoll_rules::emit::places;
use systoll_rules::prove::{SIDES, Verdict};
use systoll_rules::source::Line;
use systoll_text::{counted, printable};

use super::flags::{GuardFlags, GuestFlags, ReadingFlags};
use super::target::TargetFlags;
use crate::output::{Exit, Output, indented};

const MAX_DISAGREEMENTS_SHOWN: usize = 10;
const MAX_DIFFERENCES_SHOWN: usize = 5;
const MAX_EVENTS_SHOWN: usize = 2;
const OF_TWO_SETS: [&str; 4] = ["b", "guard", "guard_calls", "assume_nameless"];

/// Ask a real kernel and the real auditctl, in a throwaway guest, whether two rule sets log the same,
/// or whether two kernels do under one set.
#[derive(clap::Args)]
#[command(after_help = "Exits 0 if they are the same, 1 if different, 3 if undecided.")]
pub struct Args {
    /// A file, a folder, or - for standard input.
    a: PathBuf,
    /// The set to compare it with.
    #[arg(required_unless_present = "other_kernel")]
    b: Option<PathBuf>,
    /// Probe the rules, but of the calls that no rule suggests only a few. It can miss what the model does not know.
    #[arg(long, conflicts_with = "other_kernel")]
    quick: bool,
    #[command(flatten)]
    reading: ReadingFlags,
    #[command(flatten)]
    guest: GuestFlags,
    #[command(flatten)]
    kernels: KernelFlags,
    #[command(flatten)]
    guard: GuardFlags,
    #[command(flatten)]
    target: TargetFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Comparing two kernels", group = clap::ArgGroup::new("other_kernel").multiple(true))]
struct KernelFlags {
    /// Load the one set A on this kernel too, and compare all the records of the two.
    #[arg(long, value_name = "FILE", group = "other_kernel", conflicts_with_all = OF_TWO_SETS)]
    other_kernel_image: Option<PathBuf>,
    /// Likewise, on a kernel with this module of `fastpath build` loaded.
    #[arg(long, value_name = "MODULE", group = "other_kernel", conflicts_with_all = OF_TWO_SETS)]
    fastpath: Option<PathBuf>,
    /// Load this compiled SELinux policy, permissive, before the rules and again after them.
    #[arg(long, value_name = "FILE", requires = "other_kernel", conflicts_with = "b")]
    selinux_policy: Option<PathBuf>,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let paths: Vec<PathBuf> = [&args.a].into_iter().chain(&args.b).cloned().collect();
    let keep_going = args.reading.keep_going;
    let (sources, target) = &input::read_sets(&paths, &args.target.host()?)?;
    let policy = &args.guard.policy(target.machine)?;
    verify::check_loadable(sources, target, keep_going)?;
    let guest = &args.guest.guest(target.machine, args.target.wanted(target))?;
    let progress = &|done, total| output.progress("probing", done, total);

    let KernelFlags { other_kernel_image, fastpath, .. } = &args.kernels;
    let Some(image) = other_kernel_image.as_ref().or(fastpath.as_ref().map(|_| &guest.kernel_image)) else {
        let sweep = if args.quick { Sweep::TypicalCalls } else { Sweep::EveryCall };
        let sources = [&sources[0], &sources[sources.len() - 1]];
        let found = verify::Request { sources, keep_going, target, policy, guest, sweep }.run(progress)?;
        return output.show(&found, text).map(|()| found.verdict.into());
    };
    for file in [image].into_iter().chain(fastpath) {
        super::flags::check_is_image(file)?;
        // Or the first kernel would run all its probes before this came out.
        std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    let guests = [guest, &Guest { kernel_image: image.clone(), module: fastpath.clone(), ..guest.clone() }];
    let selinux = args.kernels.selinux_policy.as_deref().map(kernels::read_policy).transpose()?;
    let policies = &selinux.map_or(Vec::new(), |policy| vec![policy; 2]);
    let request = kernels::Request { guests, sources, keep_going, target, policies, sweep: Sweep::EveryCall };
    let found = request.run(progress)?.remove(0);
    output.show(&found, kernels_text).map(|()| found.verdict.into())
}

/// The end of a side's line.
fn refused(lines: &[Line]) -> String {
    if lines.is_empty() { ".\n".to_owned() } else { format!("; auditctl refused {}.\n", places(lines)) }
}

fn text(found: &Verification) -> String {
    let verdict = match found.verdict {
        Verdict::Same => "Same: the kernel logged no difference",
        Verdict::Different => "Different",
        Verdict::Undecided => "Undecided: the kernel logged no difference, but the test is incomplete",
    };
    let [kernel, auditctl] = [&found.guest.kernel, &found.guest.auditctl].map(|version| printable(version));
    let mut text = format!("{verdict}, on Linux {kernel} with auditctl {auditctl}.\n");
    if found.quick {
        text += "This was a quick run, which leaves out most of the calls that no rule names.\n";
    }
    for (name, set) in SIDES.iter().zip([&found.a, &found.b]) {
        let (rules, events) = (counted(set.rules, "rule"), counted(found.events, "event"));
        let (fired, logged) = (set.rules - set.unfired.len(), set.events_logged);
        text += &format!("{name}: {fired} of {rules} fired; {logged} of {events} logged{}", refused(&set.refused));
    }
    let Coverage { calls_32_bit, uring_inline, uring_on_worker, with_side_record } = found.coverage;
    text += &format!(
        "Of the events, {calls_32_bit} were 32-bit calls, {} were io_uring operations and {with_side_record} wrote side records.\n",
        uring_inline + uring_on_worker
    );
    if found.allowed_losses > 0 {
        let losses = counted(found.allowed_losses, "side record");
        text += &format!("{losses} lost their companions, as the guard flags allow.\n");
    }
    if found.unshown_difference {
        text += "The prover knows of a difference that no probe showed: see `systoll audit diff`.\n";
    }
    if let Some(rule) = &found.late_rule {
        text +=
            &format!("Only one set ends the walk for some calls, so this rule was added behind both:\n    {rule}\n");
    }
    text += &super::meaning::differences(&found.differences, &found.mismatches);

    let disagreements = &found.model_disagreements;
    if !disagreements.is_empty() {
        let cases = counted(disagreements.len(), "case");
        text += &format!("\nThe model is wrong for this kernel in {cases}, so do not rely on its proofs here:\n");
        text += &indented(2, &disagreements[..disagreements.len().min(MAX_DISAGREEMENTS_SHOWN)]);
    }
    let mut by_reason: BTreeMap<&str, Vec<&Line>> = BTreeMap::new();
    for rule in found.a.unfired.iter().chain(&found.b.unfired) {
        by_reason.entry(&rule.reason).or_default().push(&rule.line);
    }
    text.extend((!by_reason.is_empty()).then_some("\nNot fired\n"));
    text.extend(by_reason.into_iter().map(|(why, lines)| format!("  {why}:\n    {}\n", places(lines))));
    text
}

fn kernels_text(KernelComparison { verdict, probes, a, b, differences }: &KernelComparison) -> String {
    let verdict = match verdict {
        Verdict::Same => "Same: the two kernels wrote the same records",
        Verdict::Different => "Different",
        Verdict::Undecided => "Undecided: neither kernel logged any syscall",
    };
    let (probes, auditctl) = (counted(*probes, "probe"), printable(&a.guest.auditctl));
    let mut text = format!("{verdict}, in {probes} with auditctl {auditctl}.\n");
    for (name, side) in SIDES.iter().zip([a, b]) {
        let (events, records) = (counted(side.logged.events, "event"), counted(side.logged.records, "record"));
        let kernel = printable(&side.guest.kernel);
        text += &format!("{name}: Linux {kernel} logged {events} in {records}{}", refused(&side.refused));
    }
    text += &format!(
        "Of A's events, {} were 32-bit calls, {} were io_uring operations and {} were calls with side records.\n",
        a.logged.calls_32_bit,
        a.logged.uring_inline + a.logged.uring_outside_calls,
        a.logged.calls_with_side_record
    );
    for difference in differences.iter().take(MAX_DIFFERENCES_SHOWN) {
        text += &format!("\n{}\n", printable(&difference.probe));
        for (side, events) in SIDES.iter().zip([&difference.only_a, &difference.only_b]) {
            for event in events.iter().take(MAX_EVENTS_SHOWN) {
                text += &format!("  only on {side}, or more often:\n");
                text.extend(event.iter().map(|one| format!("    type={} {}\n", one.r#type, printable(&one.text))));
            }
        }
    }
    if differences.len() > MAX_DIFFERENCES_SHOWN {
        text += &format!("\n{} differ in all; --json lists them.\n", counted(differences.len(), "probe"));
    }
    text
}
