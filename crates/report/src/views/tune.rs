//! `audit tune`.

use systoll_audit::summary::CallCost;
use systoll_audit::tune::{Tuning, Undecided};
use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Basis, Blocks, Section, Tone};
use systoll_text::units::time;

use super::meaning::{self, placed_rule};
use super::{costs, fingerprint};
use crate::words::{many, whole};

const TITLE: &str = "Tuning the audit rules";

pub fn undecided(result: &Undecided) -> Section {
    let headline = "No cheaper set could be proved to log the same, so none was written.";
    let mut section = Section::new(TITLE, Some((Tone::Doubtful, "undecided")), headline);
    section.body.list("What could not be decided", Text, result.doubts.clone());
    section
}

/// The first call that neither set logs, and its figures: timed, if they were.
fn telling_call(result: &Tuning) -> Option<(&str, Basis, [f64; 2])> {
    let mut pairs = result.before.calls.iter().zip(&result.after.calls).map(<[&CallCost; 2]>::from);
    let pair = pairs.find(|pair| !pair.iter().any(|call| call.modelled.logged))?;
    Some(match pair.map(|call| call.timed.as_ref()) {
        [Some(before), Some(after)] => (&pair[0].call, Basis::Timed, [before.timed_rule_ns, after.timed_rule_ns]),
        _ => (&pair[0].call, Basis::Modelled, pair.map(|call| call.modelled.modelled_ns)),
    })
}

fn add_changes(body: &mut Blocks, result: &Tuning) {
    body.cards("Lines that do not load", meaning::refusals(&result.refused));
    body.folded("What was changed", &|inner| {
        let passes = result.passes.iter().map(|pass| {
            let state = match (pass.enabled, pass.withdrawn) {
                (false, _) => "switched off".to_owned(),
                (_, true) => "taken back".to_owned(),
                _ => whole(pass.rules_changed as f64),
            };
            vec![pass.name.to_string(), state]
        });
        inner.table("Passes", Some(Basis::Counted), &[(Text, "Pass"), (Number, "Rules changed")], passes.collect());
        let calls = [("Guarded calls", &result.guarded_calls), ("Of those, at a loss", &result.lossy_calls)];
        inner.facts("", &calls.map(|(name, calls)| (name, calls.join(", "))));
        let dropped = result.dropped.iter().map(|rule| {
            let by = if rule.by.is_empty() { String::new() } else { format!(" by {}", rule.by.join(", ")) };
            vec![rule.lines.iter().map(placed_rule).collect::<Vec<_>>().join("; "), format!("{}{by}", rule.reason)]
        });
        inner.table("Dropped", None, &[(Code, "Rule"), (Text, "Why")], dropped.collect());
        let kept = result.kept_as_written.iter().map(|kept| vec![placed_rule(&kept.line), kept.reason.clone()]);
        inner.table("Kept as written", None, &[(Code, "Rule"), (Text, "Why")], kept.collect());
    });
    body.folded("Facts of the target that the proof relies on", &|inner| {
        inner.list("", Text, result.facts_relied_on.iter().cloned().collect())
    });
    body.folded("The tuned rules", &|inner| inner.listing(result.rules_text.as_deref().unwrap_or_default()));
}

pub fn view(result: &Tuning) -> Section {
    let Tuning { before, after, .. } = result;
    let lossy = result.lossy_calls.first().map(|_| many(result.lossy_calls.len() as f64, "call"));
    let (verdict, mut headline) = match &lossy {
        None => ((Tone::Good, "proved the same"), "The tuned rules log what the source does.".to_owned()),
        Some(calls) => (
            (Tone::Doubtful, "proved, with a stated loss"),
            format!(
                "The tuned rules log every event that the source asks for, but side records (AVC, LOGIN…) of {calls} lose \
                 their SYSCALL and PATH companions."
            ),
        ),
    };
    let mut body = Blocks::default();
    if let Some(toll) = &result.toll {
        let [removed, fixed] =
            [toll.removed_share, toll.fixed_share_of_rest].map(|share| format!("{:.0}%", 100.0 * share));
        let worth = if toll.worth_deploying { "worth deploying" } else { "not worth deploying" };
        headline += &format!(
            " They are {worth}: they remove {removed} of audit's toll, and {fixed} of the rest is fixed work (modelled)."
        );
        body.tile("Of audit's toll, removed", &removed, Basis::Modelled);
    }
    if let Some((call, basis, times)) = telling_call(result) {
        let [before, after] = times.map(whole);
        headline += &format!(" They add {after} ns to {call}, where the source adds {before} ns ({}).", basis.words());
        body.tile(&format!("Added to {call}"), &format!("{before} → {after} ns"), basis);
    }
    if let Some(workload) = &result.workload {
        let times = [workload.before_ns_per_second, workload.after_ns_per_second].map(time);
        body.tile("The workload pays a second", &times.join(" → "), Basis::Modelled);
    }
    let sizes = [
        ("Rules", [before.rules, after.rules]),
        ("On the exit list", [before.exit_list_entries, after.exit_list_entries]),
    ];
    for (label, counts) in sizes {
        body.tile(label, &counts.map(|count| whole(count as f64)).join(" → "), Basis::Counted);
    }
    let estimated = [("with a wide guard", &result.if_wide), ("if not scanner-safe", &result.if_not_scanner_safe)];
    let estimated: Vec<_> = estimated.into_iter().filter_map(|(name, set)| Some((name, set.as_ref()?))).collect();
    costs::add(
        &mut body,
        result.live.as_ref(),
        None,
        &result.calibration,
        [&[("before", before), ("after", after)], &estimated],
    );
    let facts = [
        ("Target", meaning::target(&result.target)),
        ("Guard level", meaning::guard(result.guard)),
        ("Guarded at a loss", lossy.unwrap_or_default()),
        ("Scanner-safe", if result.scanner_safe { "yes" } else { "no" }.to_owned()),
        ("Bundle's SHA-256", result.bundle.as_ref().map(|bundle| bundle.sha256.clone()).unwrap_or_default()),
    ];
    body.facts("The proof is for", &facts);
    meaning::add_assumptions(&mut body, &result.assumptions);
    body.list_once("Cautions", result.cautions.clone());
    add_changes(&mut body, result);
    result.live.iter().for_each(|live| fingerprint::add(&mut body, "Timed on", &live.fingerprint));
    Section { body, ..Section::new(TITLE, Some(verdict), &headline) }
}
