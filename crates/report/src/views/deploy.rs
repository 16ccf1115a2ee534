//! Putting a set in force: a bundle, `audit facts`, `audit apply` and `audit attest`.

use systoll_deploy::bundle::{self, Bundle};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Basis, Blocks, Section, Tone};
use systoll_units::figure;

use super::{fingerprint, proof};
use crate::node::Node;
use crate::words::{many, sentence};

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
        ("Guard level", proof::guard(&options.guard)),
        ("Guarded at a loss", options.guard_calls.join(", ")),
        ("Taken to collect no name", options.assume_nameless.join(", ")),
        ("Keys kept as written", options.keep_keys.join(", ")),
        ("Scanner-safe", if_so(options.scanner_safe)),
        ("Only for this kernel", if_so(options.only_this_kernel)),
        ("Goes on past refused lines", if_so(options.keep_going)),
    ];
    body.facts("", &facts);
    proof::add_assumptions(body, manifest.assumptions.clone());
    body.list("Cautions", Text, manifest.cautions.clone());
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

pub fn facts(result: Node<'_>) -> Section {
    let known = |key| result.maybe(key).map_or("unknown", Node::as_text).to_owned();
    let headline = format!("Host {}: Linux {} on {}.", known("host"), known("kernel"), result.text("arch"));
    let mut section = Section::new("Facts of a host", None, &headline);
    let body = &mut section.body;
    let facts = [
        ("ABIs", result.texts("abis").join(", ")),
        ("auditctl", known("auditctl")),
        ("Rules at boot", result.at("rules").maybe_text("folder")),
    ];
    body.facts("", &facts);
    for file in result.at("rules").maybe("files").map(Node::as_items).unwrap_or_default() {
        let contents = file.at("contents");
        let bytes = || contents.as_items().into_iter().map(|byte| byte.as_number() as u8).collect::<Vec<u8>>();
        let text =
            contents.value.as_str().map_or_else(|| String::from_utf8_lossy(&bytes()).into_owned(), str::to_owned);
        body.folded(&file.text("name"), &|inner| inner.listing(&text));
    }
    body.folded("The loaded rules", &|inner| inner.listing(&result.maybe_text("loaded_rules")));
    for (key, summary) in [("paths", "Paths that the rules name"), ("users", "Users"), ("groups", "Groups")] {
        body.folded(summary, &|inner| super::plain::add(inner, result.at(key).value));
    }
    section
}

fn add_settings(body: &mut Blocks, result: Node<'_>, [a, b]: [&'static str; 2]) {
    let rows = result.rows("settings", &|setting| vec![setting.text("option"), setting.count(a), setting.count(b)]);
    body.table("Settings that differ", None, &[(Code, "Option"), (Number, a), (Number, b)], rows);
}

pub fn attest(result: Node<'_>) -> Section {
    let words = [
        ("attested", "The approved set is in force, and all that its proof rests on still holds."),
        ("not attested", "The host is not as it was approved."),
        ("undecided", "The bundle fits the host. Whether it is loaded is not known."),
    ];
    let mut section = proof::judged("Is the approved set in force?", result, words);
    if let Some(reason) = result.maybe("altered") {
        section.headline = sentence(reason.as_text());
        return section;
    }
    let body = &mut section.body;
    body.facts("", &[("Bundle's SHA-256", result.text("bundle_sha256")), ("Target", fingerprint::target(result))]);
    body.list("Facts that have changed", Text, result.texts("changed_facts"));
    body.list("Why the proof no longer holds", Text, result.texts("objections"));
    if let Some(inputs) = result.maybe("inputs") {
        body.list("Source files that are not the approved ones", Text, inputs.texts("changes"));
        proof::add_meaning(body, inputs, ["The approved source", "Today's"]);
        if inputs.is("boots_otherwise") {
            body.text("The target boots with other files, so the bundle lasts only until then.");
        }
    }
    let Some(loaded) = result.maybe("loaded") else { return section };
    let kinds = [
        ("missing", "approved, and not loaded"),
        ("extra", "loaded, and not approved"),
        ("foreign", "foreign, as declared"),
        ("skipped", "skipped when the set was loaded"),
    ];
    for (key, kind) in kinds {
        let summary = format!("{} {kind}", many(loaded.items(key).len() as f64, "rule"));
        body.folded(&summary, &|inner| inner.list("", Code, loaded.texts(key)));
    }
    if loaded.is("reordered") {
        body.text("The approved rules are in another order.");
    }
    add_settings(body, loaded, ["approved", "loaded"]);
    proof::add_meaning(body, loaded, ["The approved rules", "The loaded rules"]);
    section
}

pub fn apply(result: Node<'_>) -> Section {
    let outcomes = [
        ("applied", (Tone::Good, "The set was loaded, and read back.")),
        ("unchanged", (Tone::Good, "The set was loaded already, and nothing was changed.")),
        ("dry-run", (Tone::Plain, "This is what a load would do. Nothing was changed.")),
    ];
    let title = result.choice("action", &[("apply", "Loading the rules"), ("rollback", "Rolling the rules back")]);
    let (tone, headline) = result.choice("outcome", &outcomes);
    let mut section = Section::new(title, Some((tone, &result.text("outcome"))), headline);
    let body = &mut section.body;
    body.tile("Rules", &["rules_before", "rules_after"].map(|key| result.count(key)).join(" → "), Basis::Counted);
    for (key, label) in [("gap_ms", "Gap in the rules"), ("overlap_ms", "Both sets loaded")] {
        result
            .maybe_number(key)
            .into_iter()
            .for_each(|ms| body.tile(label, &format!("{} ms", figure(ms)), Basis::Timed));
    }
    let facts = [("Bundle's SHA-256", "bundle_sha256"), ("Loaded rules' SHA-256", "loaded_sha256"), ("Loss", "loss")];
    body.facts("", &facts.map(|(name, key)| (name, result.maybe_text(key))));
    add_settings(body, result, ["before", "after"]);
    proof::add_meaning(body, result, ["The old rules", "The new rules"]);
    let refused = result.rows("refused", &|rule| vec![rule.at("line").placed_rule(), rule.text("reason")]);
    body.table("Rules that the kernel refused", None, &[(Code, "Rule"), (Text, "Why")], refused);
    body.list("Foreign rules", Code, result.texts("foreign"));
    body.list("Withheld", Text, result.texts("withheld"));
    body.list("Cautions", Text, result.texts("cautions"));
    section
}
