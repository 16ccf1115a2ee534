//! `audit attest`.

use std::path::PathBuf;

use anyhow::Context;
use serde_json::{Value, json};
use systoll_deploy::bundle::Bundle;
use systoll_deploy::drift::Drift;
use systoll_deploy::{journal, stage};
use systoll_rules::describe::counted;
use systoll_rules::prove::{Proof, Verdict};
use systoll_rules::source::printable;

use super::approval::{Against, Standing};
use super::differences::{meaning_json, meaning_text, rule_lines, rule_texts};
use super::flags::ExpectFlag;
use super::target::{self, TargetFlags};
use crate::output::{Exit, Output};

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

/// The error is for a bundle that has been altered.
type Found = (anyhow::Result<Bundle>, Against);

/// The bundle that is staged, else the one last applied.
pub fn deployed_bundle(flags: &TargetFlags) -> anyhow::Result<Option<Found>> {
    if let Some(staged) = flags.facts.is_none().then(|| stage::staged(&flags.root())).transpose()?.flatten() {
        return Ok(Some((Bundle::unpack(staged), Against::Boot)));
    }
    let last = flags.is_this_machine().then(journal::last).transpose()?.flatten().and_then(|last| last.bundle);
    Ok(last.map(|last| (Bundle::unpack(last), Against::Either)))
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let (bundle, against) = match &args.bundle {
        Some(folder) => (Bundle::read(folder)?, Against::Either),
        None => {
            deployed_bundle(&args.target)?.context("no bundle is staged or has been applied since boot; name one")?
        }
    };
    let bundle = match bundle.and_then(|bundle| args.expect.check(&bundle.id()).map(|()| bundle)) {
        Ok(bundle) => bundle,
        Err(error) => {
            let reason = format!("{error:#}");
            let text = || format!("Not attested: {}.\n", printable(&reason));
            output.result(|| json!({ "verdict": "different", "altered": reason }), text)?;
            return Ok(Exit::Different);
        }
    };
    let standing = Standing::of(bundle, against, &args.target)?;
    let drift = standing.drift(&args.target).inspect_err(|error| output.warn(&format!("{error:#}"))).ok().flatten();
    let report = Report { change_of_source: standing.change_of_source(), standing, drift };
    output.result(|| report.json(), || report.text())?;
    Ok(report.verdict().into())
}

struct Report {
    standing: Standing,
    change_of_source: Option<Proof>,
    drift: Option<Drift>,
}

impl Report {
    fn verdict(&self) -> Verdict {
        self.standing.verdict(self.drift.as_ref())
    }

    fn json(&self) -> Value {
        let Standing { bundle, target, inputs, broken_facts, objections, .. } = &self.standing;
        let loaded = self.drift.as_ref().map(|drift| {
            let setting = |(option, approved, is): &(&str, u32, u32)| json!({ "option": option, "approved": approved, "loaded": is });
            json!({
                "matches": drift.is_none(),
                "missing": rule_texts(&drift.missing),
                "extra": rule_texts(&drift.extra),
                "foreign": rule_texts(&drift.foreign),
                "skipped": rule_texts(&drift.skipped),
"reordered": drift.is_reordered,
                "settings": drift.settings.iter().map(setting).collect::<Value>(),
                "meaning": drift.meaning.as_ref().map(meaning_json),
            })
        });
        json!({
            "verdict": self.verdict().word(),
            "altered": null,
            "bundle_sha256": bundle.id(),
            "made_by": bundle.manifest.systoll,
            "target": target::to_json(target),
            "inputs": inputs.as_ref().map(|inputs| json!({ "changes": inputs.changes, "boots_otherwise": inputs.boots_otherwise, "meaning": self.change_of_source.as_ref().map(meaning_json) })),
            "changed_facts": broken_facts,
            "objections": objections,
            "loaded": loaded,
        })
    }

    fn text(&self) -> String {
        let Standing { bundle, inputs, broken_facts, objections, .. } = &self.standing;
        let part = |name: &str, faults: &[String], fine: &str, broken: &str| {
            let lines: String = faults.iter().map(|fault| format!("    {}\n", printable(fault))).collect();
            format!("{name}: {}\n{lines}", if faults.is_empty() { fine } else { broken })
        };
        let mut text = format!("Bundle {}, by systoll {}: intact.\n", bundle.id(), printable(&bundle.manifest.systoll));
        text += &match inputs {
            Some(inputs) => part("Source files", &inputs.changes, "unchanged.", "not the approved ones."),
            None => "Source files: not on this host, so the bundle's own copy stands for them.\n".to_owned(),
        };
        if inputs.as_ref().is_some_and(|inputs| inputs.boots_otherwise && inputs.changes.is_empty()) {
            text += "  The target boots with other files, so the bundle lasts only until then.\n";
        }
        text.extend(
            self.change_of_source.iter().map(|proof| meaning_text(proof, "A is the approved source, B today's")),
        );
        text += &part("Facts", broken_facts, "still so.", "changed.");
        text += &part("Proof", objections, "made again, and it holds.", "it no longer holds.");
        text += &self.drift.as_ref().map_or_else(
            || {
                "Loaded rules: not known. Run this as root on the host, or give it --facts that were taken so.\n"
                    .to_owned()
            },
            drift_text,
        );
        text + match Exit::from(self.verdict()) {
            Exit::Fine => "\nAttested: the approved set is in force.\n",
            Exit::Undecided => "\nThe bundle fits this host. Whether it is loaded is not known.\n",
            _ => "\nNot attested.\n",
        }
    }
}

fn drift_text(drift: &Drift) -> String {
    let mut text = format!("Loaded rules: {}.\n", if drift.is_none() { "as approved" } else { "not as approved" });
    let kinds = [
        (&drift.missing, "approved, and not loaded"),
        (&drift.extra, "loaded, and not approved"),
        (&drift.foreign, "foreign, as declared"),
        (&drift.skipped, "skipped under -i when the set was loaded; a new load may take them"),
    ];
    for (rules, kind) in kinds.iter().filter(|kind| !kind.0.is_empty()) {
        text += &format!("  {} {kind}:\n{}", counted(rules.len(), "rule"), rule_lines(rules));
    }
    text.extend(drift.is_reordered.then_some("  The approved rules are in another order.\n"));
    text.extend(
        drift
            .settings
            .iter()
            .map(|(option, approved, is)| format!("  {option} is {is}, and was approved as {approved}.\n")),
    );
    text.extend(drift.meaning.iter().map(|proof| meaning_text(proof, "A is approved, B is loaded")));
    text
}
