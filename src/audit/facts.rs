//! `audit facts`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use systoll_audit::facts::{self, Classes};
use systoll_guest::image::Header;
use systoll_text::{counted, first_few, printable};

use super::flags::{BootFlags, check_is_image};
use super::target::TargetFlags;
use crate::output::{Exit, Output, indented};

const MAX_DIFFERENCES_SHOWN: usize = 8;

/// Save what tuning needs to know of this host, to tune for it elsewhere with --facts.
#[derive(clap::Args)]
#[command(
    after_help = "It only reads. The rules and the loaded rules take root.",
    group = clap::ArgGroup::new("of_guest").multiple(true).args(["guest_binary", "timeout"]).requires("kernel_image")
)]
pub struct Args {
    /// More sets whose paths to look up, such as an agent's. With --classify: the set to tune, if not each host's own.
    rules: Vec<PathBuf>,
    /// Write the facts here, and not to standard output.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sort the hosts of these saved facts into classes that one bundle each can serve.
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["output", "facts", "root"])]
    classify: Vec<PathBuf>,
    /// Boot this kernel in a guest and measure what its audit code does, so that proofs are exact for it. With --facts,
    /// the measurement is added to those.
    #[arg(long, value_name = "IMAGE", conflicts_with = "classify")]
    kernel_image: Option<PathBuf>,
    #[command(flatten)]
    boot: BootFlags,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    if !args.classify.is_empty() {
        let classes = facts::classify(&args.classify, &args.rules, &args.target.host()?)?;
        return output.show(&classes, classes_text).map(|()| Exit::Fine);
    }
    ensure!(
        args.target.facts.is_none() || (args.kernel_image.is_some() && args.rules.is_empty()),
        "facts are taken on the host itself, or from its files with --root"
    );
    let host = args.target.host()?;
    ensure!(
        host.saved.is_none() || (host.arch, &host.kernel, host.auditctl) == (None, &None, None),
        "saved facts keep their versions, but for the kernel's, which is the image's"
    );
    let mut facts = host.saved.clone().map_or_else(|| facts::gather(&args.rules, &host, output), Ok)?;
    if let Some(image) = &args.kernel_image {
        check_is_image(image)?;
        let of_image = Header::of(image).with_context(|| format!("cannot read {}", image.display()))?.machine();
        let machine = of_image.unwrap_or(facts.target()?.machine);
        systoll_guest::check_has_guests(machine)?;
        facts = facts::with_measured_kernel(facts, &args.boot.guest(machine, image.clone())?, output)?;
    }
    let json = systoll_store::to_json(&facts);
    let Some(file) = args.output.as_deref().filter(|path| *path != Path::new("-")) else {
        return output.print_json(&format!("{json:#}\n")).map(|()| Exit::Fine);
    };
    systoll_store::write(file, format!("{json:#}\n").as_bytes())?;
    let summary = format!(
        "Wrote {}: {}; {}, {}, {}{}.\n{}",
        printable(&file.to_string_lossy()),
        facts.target()?,
        counted(facts.paths.len(), "path"),
        counted(facts.users.len(), "user"),
        counted(facts.rules.as_ref().map_or(0, |rules| rules.files.len()), "rule file"),
        if facts.loaded_rules.is_some() { ", and the loaded rules" } else { "" },
        facts.measured_kernel.as_ref().map_or(String::new(), |kernel| match facts.kernel_surprises.len() {
            0 => format!("Linux {} was measured, and is as its version says.\n", printable(&kernel.release)),
            count => format!(
                "Linux {} was measured, and differs from its version in {}.\n",
                printable(&kernel.release),
                counted(count, "way")
            ),
        })
    );
    output.show_stored(&facts, |_| summary).map(|()| Exit::Fine)
}

fn classes_text(Classes { classes }: &Classes) -> String {
    let hosts = counted(classes.iter().map(|class| class.hosts.len()).sum(), "host");
    let approvals = counted(classes.len(), "approval");
    let mut text = format!("{approvals} for {hosts}. Tune with the facts of any one host of a class.\n");
    for (class, number) in classes.iter().zip(1..) {
        let hosts = class
            .hosts
            .iter()
            .map(|it| it.host.as_ref().map_or(it.file.clone(), |host| format!("{} ({host})", it.file)));
        let apart = first_few(class.differences.iter().cloned(), MAX_DIFFERENCES_SHOWN);
        let lines: Vec<String> =
            hosts.chain(apart.map(|difference| format!("against class 1: {difference}"))).collect();
        text += &format!("\nClass {number}, {}\n{}", counted(class.hosts.len(), "host"), indented(2, &lines));
    }
    text
}
