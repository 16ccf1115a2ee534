//! `campaign`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use systoll_boot::editor::Options;
use systoll_host::scratch_sets::ScratchSets;
use systoll_measure::campaign::alternate::{self, Step, Turns};
use systoll_measure::campaign::append;
use systoll_measure::campaign::guests::{self, Arms};
use systoll_measure::compare::{Comparison, Side};
use systoll_measure::results::Method;
use systoll_text::{counted, printable};

use crate::audit::target::TargetFlags;
use crate::compare::flags::Format;
use crate::output::{Exit, Output, paragraphs};
use crate::probes::ProbeFlags;
use crate::{bench, compare};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Accel {
    /// KVM if a guest boots under it, else emulation.
    Auto,
    /// Time under KVM.
    Kvm,
    /// Count instructions under emulation.
    Emulate,
}

/// Run the same benchmark over many boots of several kernels, command lines or rule sets.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    probes: ProbeFlags,
    /// Boot no guest: measure this machine's present boot, and add it to this file.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["output", "kernel_image", "cmdline", "rules", "accel"])]
    append: Option<PathBuf>,
    /// The name of what this boot stands for [default: boots are grouped by kernel, command line and audit rules]
    #[arg(long, value_name = "NAME", conflicts_with = "output")]
    label: Option<String>,
    /// With --append, a boot entry to take turns with; repeat it for each. The next is chosen as by `boot once`.
    #[arg(long, value_name = "ENTRY", requires = "append", conflicts_with_all = ["label", "output"])]
    alternate: Vec<String>,
    /// With --alternate, reboot this machine at once, unless the campaign is complete.
    #[arg(long, requires = "alternate", conflicts_with = "output")]
    reboot: bool,
    /// With --alternate, choose an entry even if it may not boot by itself, as `boot --force` does.
    #[arg(long, requires = "alternate", conflicts_with = "output")]
    force: bool,
    /// With --alternate, show what would be measured and booted, and change nothing.
    #[arg(long, requires = "alternate", conflicts_with = "output")]
    dry_run: bool,
    /// The result file. It is saved after each boot; the same command takes it up again.
    #[arg(short, long, value_name = "FILE", required_unless_present = "append", help_heading = "In guests")]
    output: Option<PathBuf>,
    /// A kernel to boot; repeat it for several [default: this machine's, else one that scripts/setup-guest unpacked]
    #[arg(long, value_name = "FILE", help_heading = "In guests")]
    kernel_image: Vec<PathBuf>,
    /// Kernel arguments, or "" for none; repeat it for several.
    #[arg(long, value_name = "ARGS", help_heading = "In guests")]
    cmdline: Vec<String>,
    /// Audit rules to load at each boot; repeat it for several. Every combination of the three is booted.
    #[arg(long, value_name = "RULES", help_heading = "In guests")]
    rules: Vec<PathBuf>,
    /// Boots of each combination, or of each entry of --alternate [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000), help_heading = "In guests")]
    boots: Option<u16>,
    /// How the guests run.
    #[arg(long, value_enum, default_value_t = Accel::Auto, help_heading = "In guests")]
    accel: Accel,
    /// Go on past lines that auditctl refuses, as its -i does.
    #[arg(long, help_heading = "In guests")]
    keep_going: bool,
    /// Give up on a guest that shows no sign of life for this long.
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = crate::times::timeout, help_heading = "In guests")]
    timeout: Duration,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let boots = args.boots.unwrap_or(10).into();
    match (&args.append, &args.output) {
        (Some(file), _) if !args.alternate.is_empty() => take_turn(args, boots, file, output),
        (Some(file), _) => append(args, file, output),
        (None, file) => in_guests(args, boots, file.as_deref().context("name the result file with -o")?, output),
    }
    .map(|()| Exit::Fine)
}

fn append(args: &Args, file: &Path, output: &Output) -> anyhow::Result<()> {
    ensure!(args.boots.is_none(), "--boots goes with guests or with --alternate; --append alone adds one boot");
    let appended = append::this_boot(&args.probes.plan(Method::Timed)?, file, args.label.clone(), output)?;
    output.show(&appended, |appended| {
        let (file, runs) = (printable(&appended.output), counted(appended.runs, "run"));
        format!("{}{file} now holds {runs}.\n", bench::text(&appended.run, output.verbose))
    })
}

fn step_text(step: &Step) -> String {
    let first = match &step.measured {
        Some(label) if step.dry_run => format!("This boot would be measured as {label}."),
        Some(label) => format!("This boot is measured as {label}."),
        None => "This boot is not measured: it is of no entry that needs it, or it has been.".to_owned(),
    };
    let last = match step.next {
        None => "The campaign is complete, and the next boot is the default's.",
        Some(_) if step.reboots => "Rebooting.",
        Some(_) => "Reboot when you are ready, and run this again.",
    };
    let lines = paragraphs(&[first, format!("{} holds {}.", step.output, counted(step.runs, "run"))]);
    format!("{lines}{}{last}\n", step.edit.as_ref().map(crate::boot::edit::text).unwrap_or_default())
}

fn take_turn(args: &Args, boots: usize, file: &Path, output: &Output) -> anyhow::Result<()> {
    let editing = Options { root: args.target.root.clone(), config: None, dry_run: args.dry_run, force: args.force };
    let plan = args.probes.plan(Method::Timed)?;
    let step =
        alternate::step(&Turns { entries: &args.alternate, boots, plan, editing, reboot: args.reboot }, file, output)?;
    output.show(&step, step_text)?;
    if step.reboots { alternate::reboot() } else { Ok(()) }
}

fn in_guests(args: &Args, boots: usize, file: &Path, output: &Output) -> anyhow::Result<()> {
    ensure!(
        args.probes.cpu.is_none() && args.probes.dir.is_none(),
        "--cpu and --dir go with --append; a guest has one CPU and no disk"
    );
    for kernel in &args.kernel_image {
        ensure!(kernel.is_file(), "--kernel-image {}: no such file", kernel.display());
        crate::audit::flags::check_is_image(kernel)?;
    }
    let read_sets = || ScratchSets::read(&args.rules, &args.target.host()?, args.keep_going, output);
    let arms = Arms {
        kernel_images: &args.kernel_image,
        command_lines: &args.cmdline,
        rule_sets: if args.rules.is_empty() { None } else { Some((&args.rules, read_sets()?)) },
        boots,
        method: match args.accel {
            Accel::Auto => None,
            Accel::Kvm => Some(Method::Timed),
            Accel::Emulate => Some(Method::Counted),
        },
        timeout: args.timeout,
    };
    let note = |line: &str| output.note(&(printable(line) + "\n"));
    let campaign = guests::run(&arms, &|method| args.probes.plan(method), file, output, &note)?;
    compare::runs::show(&Comparison::of(Side::of_campaign(campaign)?, &[], None)?, Format::Text, output)
}
