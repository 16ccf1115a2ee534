//! `audit facts`.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use systoll_audit::facts::{self, Classes};
use systoll_text::{counted, first_few, printable};

use super::target::TargetFlags;
use crate::output::{Exit, Output, indented};

const MAX_DIFFERENCES_SHOWN: usize = 8;

/// Save what tuning needs to know of this host, to tune for it elsewhere with --facts.
#[derive(clap::Args)]
#[command(after_help = "It only reads. The rules and the loaded rules take root.")]
pub struct Args {
    /// More sets whose paths to look up, such as an agent's. With --classify: the set to tune, if not each host's own.
    rules: Vec<PathBuf>,
    /// Write the facts here, and not to standard output.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Sort the hosts of these saved facts into classes that one bundle each can serve.
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["output", "facts", "root"])]
    classify: Vec<PathBuf>,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    if !args.classify.is_empty() {
        let classes = facts::classify(&args.classify, &args.rules, &args.target.host()?)?;
        return output.show(&classes, classes_text).map(|()| Exit::Fine);
    }
    ensure!(args.target.facts.is_none(), "facts are taken on the host itself, or from its files with --root");
    let facts = facts::gather(&args.rules, &args.target.host()?, output)?;
    let json = systoll_store::to_json(&facts);
    let Some(file) = args.output.as_deref().filter(|path| *path != Path::new("-")) else {
        return output.print_json(&format!("{json:#}\n")).map(|()| Exit::Fine);
    };
    systoll_store::write(file, format!("{json:#}\n").as_bytes())?;
    let summary = format!(
        "Wrote {}: {}; {}, {}, {}{}.\n",
        printable(&file.to_string_lossy()),
        facts.target()?,
        counted(facts.paths.len(), "path"),
        counted(facts.users.len(), "user"),
        counted(facts.rules.as_ref().map_or(0, |rules| rules.files.len()), "rule file"),
        if facts.loaded_rules.is_some() { ", and the loaded rules" } else { "" }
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
