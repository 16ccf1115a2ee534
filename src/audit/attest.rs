//! `audit attest`.

use std::path::PathBuf;

use systoll_deploy::attest::{Attestation, LoadedRules, attest};
use systoll_deploy::status::{Phase, Status};
use systoll_host::Host;
use systoll_rules::prove::Verdict;
use systoll_text::{counted, printable};

use super::flags::ExpectFlag;
use super::meaning::{self, rule_lines};
use super::target::TargetFlags;
use crate::output::{Exit, Output, indented};

const WAITS: &str = "Not attested: the bundle is staged, and waits for the next boot.\n\
    The loaded rules log the same meanwhile. --verbose shows how they differ.\n\
    Next: reboot, and then run this again.\n";

/// Check that the approved bundle is what is loaded, and that all it rests on still holds.
#[derive(clap::Args)]
#[command(after_help = "It only reads. Exits 0 if all matches, 1 on any drift, 3 if the loaded rules are not known.")]
pub struct Args {
    /// A folder of `audit tune --bundle` [default: the bundle that is staged, else the one last applied]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    expect: ExpectFlag,
    #[command(flatten)]
    target: TargetFlags,
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let host = args.target.host()?;
    match attest(args.bundle.as_deref(), args.expect.expect.as_deref(), &host, output)? {
        Ok(result) => output
            .show(&result, |it| if !output.verbose && only_waits(it, &host) { WAITS.to_owned() } else { text(it) })
            .map(|()| result.verdict.into()),
        Err(result) => {
            output.show(&result, |it| format!("Not attested: {}.\n", printable(&it.altered))).map(|()| Exit::Different)
        }
    }
}

/// Whether all that is amiss is the reboot which loads the staged bundle.
fn only_waits(result: &Attestation, host: &Host) -> bool {
    let is_staged = |status: Status| {
        status.status == Phase::Pending
            && status.is_fine()
            && status.bundle_sha256.as_ref() == Some(&result.bundle_sha256)
    };
    let logs_the_same = |it: &LoadedRules| it.meaning.as_ref().is_some_and(|meaning| meaning.verdict == Verdict::Same);
    result.verdict == Verdict::Different
        && result.loaded.as_ref().is_some_and(logs_the_same)
        && Status::of(host).is_ok_and(is_staged)
}

fn text(result: &Attestation) -> String {
    let part = |name: &str, faults: &[String], fine: &str, broken: &str| {
        format!("{name}: {}\n{}", if faults.is_empty() { fine } else { broken }, indented(4, faults))
    };
    let mut text = match result.verdict {
        Verdict::Same => "Attested: the approved set is in force.\n\n",
        Verdict::Undecided => "Undecided: the bundle fits this host, but whether it is loaded is not known.\n\n",
        Verdict::Different => "Not attested: this host is not as it was approved.\n\n",
    }
    .to_owned();
    text +=
        &format!("Bundle: intact, and made by systoll {}.\n    {}\n", printable(&result.made_by), result.bundle_sha256);
    if let Some(inputs) = &result.inputs {
        text += &part("Source files", &inputs.changes, "unchanged.", "not the approved ones.");
        if inputs.boots_otherwise && inputs.changes.is_empty() {
            text += "  The target boots with other files, so the bundle lasts only until then.\n";
        }
        text.extend(inputs.meaning.iter().map(|it| meaning::text(it, "A is the approved source, B today's")));
    } else {
        text += "Source files: not on this host, so the bundle's own copy stands for them.\n";
    }
    text += &part("Facts about the host", &result.changed_facts, "unchanged.", "changed.");
    text += &part("Proof", &result.objections, "made again, and it holds.", "it no longer holds.");
    match &result.loaded {
        Some(loaded) => text += &loaded_text(loaded),
        None => {
            text += "Loaded rules: not known. Run this as root on the host, or give it --facts that were taken so.\n"
        }
    }
    text.extend(result.fastpath.map(|state| format!("Fast path: {state}.\n")));
    text
}

fn loaded_text(loaded: &LoadedRules) -> String {
    let mut text = format!("Loaded rules: {}.\n", if loaded.matches { "as approved" } else { "not as approved" });
    let kinds = [
        (&loaded.missing, "approved, and not loaded"),
        (&loaded.extra, "loaded, and not approved"),
        (&loaded.foreign, "foreign, as declared"),
        (&loaded.skipped, "skipped under -i when the set was loaded; a new load may take them"),
    ];
    for (rules, kind) in kinds.iter().filter(|kind| !kind.0.is_empty()) {
        text += &format!("  {} {kind}:\n{}", counted(rules.len(), "rule"), rule_lines(rules));
    }
    text.extend(loaded.reordered.then_some("  The approved rules are in another order.\n"));
    for setting in &loaded.settings {
        text += &format!("  {} is {}, and was approved as {}.\n", setting.option, setting.loaded, setting.approved);
    }
    text.extend(loaded.meaning.iter().map(|it| meaning::text(it, "A is approved, B is loaded")));
    text
}
