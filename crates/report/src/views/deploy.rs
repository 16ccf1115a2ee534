//! Putting a set in force: a bundle, `audit facts`, `audit apply` and `audit attest`.

use systoll_deploy::apply::{Action, Applied, Outcome};
use systoll_deploy::attest::{Altered, Attestation};
use systoll_deploy::bundle::{self, Bundle};
use systoll_host::facts::HostFacts;
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Basis, Blocks, Section, Tone};
use systoll_text::units::figure;

use super::meaning::{self, placed_rule};
use crate::words::{many, sentence, whole};

const ATTEST: &str = "Is the approved set in force?";
const BUNDLE: &str = "The bundle to approve";

pub fn bundle(bundle: &anyhow::Result<Bundle>) -> Section {
    let bundle = match bundle {
        Ok(bundle) => bundle,
        Err(error) => return Section::new(BUNDLE, Some((Tone::Bad, "altered")), &sentence(&format!("{error:#}"))),
    };
    let (manifest, options) = (&bundle.manifest, &bundle.manifest.options);
    let headline = format!(
        "Its files have the hashes that systoll {} gave them when it made the proof. This page has not made it again.",
        manifest.systoll
    );
    let mut section = Section::new(BUNDLE, Some((Tone::Good, "intact")), &headline);
    let body = &mut section.body;
    let if_so = |is_so: bool| if is_so { "yes" } else { "" }.to_owned();
    let facts = [
        ("SHA-256, to approve", bundle.id()),
        ("Guard level", meaning::guard(bundle.policy().level)),
        ("Guarded at a loss", options.guard_calls.join(", ")),
        ("Taken to collect no name", options.assume_nameless.join(", ")),
        ("Keys kept as written", options.keep_keys.join(", ")),
        ("Scanner-safe", if_so(options.scanner_safe)),
        ("Only for this kernel", if_so(options.only_this_kernel)),
        ("Goes on past refused lines", if_so(options.keep_going)),
    ];
    body.facts("", &facts);
    meaning::add_assumptions(body, &manifest.assumptions);
    body.list_once("Cautions", manifest.cautions.clone());
    body.folded("Facts of the target that the proof relies on", &|inner| {
        inner.list("", Text, manifest.facts.statements().into_iter().collect());
    });
    body.folded("The source files", &|inner| {
        let rows = manifest.inputs.iter().map(|input| vec![input.name.clone(), input.sha256.clone()]);
        inner.table("", None, &[(Text, "File"), (Code, "SHA-256")], rows.collect());
    });
    for (name, summary) in [(bundle::OUTPUT, "The tuned rules"), (bundle::FOREIGN, "Foreign rules")] {
        let lines = bundle.source(name).ok().flatten().map(|source| source.lines).unwrap_or_default();
        let text: Vec<&str> = lines.iter().map(|line| line.text.as_str()).collect();
        body.folded(summary, &|inner| inner.listing(&text.join("\n")));
    }
    section
}

pub fn facts(facts: &HostFacts) -> Section {
    let [host, kernel, auditctl] =
        [&facts.host, &facts.kernel, &facts.auditctl].map(|fact| fact.as_deref().unwrap_or("unknown"));
    let mut section = Section::new("Facts of a host", None, &format!("Host {host}: Linux {kernel} on {}.", facts.arch));
    let body = &mut section.body;
    let folder = facts.rules.as_ref().and_then(|rules| rules.folder.clone()).unwrap_or_default();
    body.facts("", &[("ABIs", facts.abis.join(", ")), ("auditctl", auditctl.to_owned()), ("Rules at boot", folder)]);
    for file in facts.rules.iter().flat_map(|rules| &rules.files).map(|file| file.to_file()) {
        body.folded(&file.name, &|inner| inner.listing(&String::from_utf8_lossy(&file.bytes)));
    }
    body.folded("The loaded rules", &|inner| inner.listing(facts.loaded_rules.as_deref().unwrap_or_default()));
    let paths: Vec<_> = facts.paths.iter().map(|(path, fact)| (path.as_str(), fact.to_string())).collect();
    body.folded("Paths that the rules name", &|inner| inner.facts("", &paths));
    for (ids, summary) in [(&facts.users, "Users"), (&facts.groups, "Groups")] {
        let ids: Vec<_> = ids.iter().map(|(name, id)| (name.as_str(), id.to_string())).collect();
        body.folded(summary, &|inner| inner.facts("", &ids));
    }
    section
}

fn add_settings<'a>(body: &mut Blocks, [a, b]: [&str; 2], settings: impl Iterator<Item = (&'a String, u32, u32)>) {
    let rows = settings.map(|(option, a, b)| vec![option.clone(), whole(a.into()), whole(b.into())]);
    body.table("Settings that differ", None, &[(Code, "Option"), (Number, a), (Number, b)], rows.collect());
}

pub fn altered(result: &Altered) -> Section {
    Section::new(ATTEST, Some((Tone::Bad, "not attested")), &sentence(&result.altered))
}

pub fn attest(result: &Attestation) -> Section {
    let words = [
        ("attested", "The approved set is in force, and all that its proof rests on still holds."),
        ("not attested", "The host is not as it was approved."),
        ("undecided", "The bundle fits the host. Whether it is loaded is not known."),
    ];
    let mut section = meaning::judged(ATTEST, result.verdict, words);
    let body = &mut section.body;
    body.facts("", &[("Bundle's SHA-256", result.bundle_sha256.clone()), ("Target", meaning::target(&result.target))]);
    body.list("Facts that have changed", Text, result.changed_facts.clone());
    body.list("Why the proof no longer holds", Text, result.objections.clone());
    if let Some(inputs) = &result.inputs {
        body.list("Source files that are not the approved ones", Text, inputs.changes.clone());
        meaning::add(body, inputs.meaning.as_ref(), ["The approved source", "Today's"]);
        if inputs.boots_otherwise {
            body.text("The target boots with other files, so the bundle lasts only until then.");
        }
    }
    let Some(loaded) = &result.loaded else { return section };
    let kinds = [
        (&loaded.missing, "approved, and not loaded"),
        (&loaded.extra, "loaded, and not approved"),
        (&loaded.foreign, "foreign, as declared"),
        (&loaded.skipped, "skipped when the set was loaded"),
    ];
    for (rules, kind) in kinds {
        body.folded(&format!("{} {kind}", many(rules.len() as f64, "rule")), &|inner| {
            inner.list("", Code, rules.clone())
        });
    }
    if loaded.reordered {
        body.text("The approved rules are in another order.");
    }
    add_settings(body, ["approved", "loaded"], loaded.settings.iter().map(|it| (&it.option, it.approved, it.loaded)));
    meaning::add(body, loaded.meaning.as_ref(), ["The approved rules", "The loaded rules"]);
    section
}

pub fn apply(result: &Applied) -> Section {
    let (tone, headline) = match result.outcome {
        Outcome::Applied => (Tone::Good, "The set was loaded, and read back."),
        Outcome::Unchanged => (Tone::Good, "The set was loaded already, and nothing was changed."),
        Outcome::DryRun => (Tone::Plain, "This is what a load would do. Nothing was changed."),
    };
    let title = if result.action == Action::Rollback { "Rolling the rules back" } else { "Loading the rules" };
    let mut section = Section::new(title, Some((tone, result.outcome.word())), headline);
    let body = &mut section.body;
    let counts = [result.rules_before, result.rules_after].map(|count| whole(count as f64));
    body.tile("Rules", &counts.join(" → "), Basis::Counted);
    for (ms, label) in [(result.gap_ms, "Gap in the rules"), (result.overlap_ms, "Both sets loaded")] {
        ms.into_iter().for_each(|ms| body.tile(label, &format!("{} ms", figure(ms)), Basis::Timed));
    }
    let facts = [
        ("Bundle's SHA-256", &result.bundle_sha256),
        ("Loaded rules' SHA-256", &result.loaded_sha256),
        ("Loss", &result.loss),
    ];
    body.facts("", &facts.map(|(name, fact)| (name, fact.clone().unwrap_or_default())));
    add_settings(body, ["before", "after"], result.settings.iter().map(|it| (&it.option, it.before, it.after)));
    meaning::add(body, Some(&result.meaning), ["The old rules", "The new rules"]);
    let refused = result.refused.iter().map(|rule| vec![placed_rule(&rule.line), rule.reason.clone()]);
    body.table("Rules that the kernel refused", None, &[(Code, "Rule"), (Text, "Why")], refused.collect());
    body.list("Foreign rules", Code, result.foreign.clone());
    body.list("Withheld", Text, result.withheld.clone());
    body.list_once("Cautions", result.cautions.clone());
    section
}
