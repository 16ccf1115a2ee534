//! `audit verify`: two sets on a real kernel, or one set on two.

use systoll_page::Cell::{Code, Number, Text};
use systoll_page::{Basis, Card, Section, Tone};
use systoll_referee::kernels::{KernelComparison, ProbeDifference};
use systoll_referee::verify::Verification;

use super::meaning::{add_differences, judged, placed_rule};
use crate::words::{many, whole};

fn count(count: usize) -> String {
    whole(count as f64)
}

pub fn sets(found: &Verification) -> Section {
    let on = format!("Linux {} with auditctl {}", found.guest.kernel, found.guest.auditctl);
    let same = format!("{on} logged no difference in {}.", many(found.events as f64, "event"));
    let different = format!("{on} logged the two sets differently.");
    let undecided = format!("{on} logged no difference, but the test is incomplete.");
    let words = [("same", &same[..]), ("different", &different), ("undecided", &undecided)];
    let mut section = judged("Checked on a real kernel", found.verdict, words);
    let body = &mut section.body;
    let sides = [("A", &found.a), ("B", &found.b)];
    body.tile("Events tried", &count(found.events), Basis::Counted);
    for (name, set) in sides {
        body.tile(&format!("Logged under {name}"), &count(set.events_logged), Basis::Counted);
    }
    for (name, set) in sides {
        let fired = format!("{} of {}", set.rules.saturating_sub(set.unfired.len()), count(set.rules));
        body.tile(&format!("Rules of {name} that fired"), &fired, Basis::Counted);
    }
    body.text(&format!(
        "A is the first set and B the second. Of the events, {} were 32-bit calls, {} were io_uring operations and {} wrote side records.",
        count(found.coverage.calls_32_bit),
        found.coverage.uring_inline.saturating_add(found.coverage.uring_on_worker),
        count(found.coverage.with_side_record)
    ));
    if found.allowed_losses > 0 {
        let losses = many(found.allowed_losses as f64, "side record");
        body.text(&format!("{losses} lost their companions, as the guard flags allow."));
    }
    if found.unshown_difference {
        body.text("The prover knows of a difference that no probe showed.");
    }
    add_differences(body, &found.differences, &found.mismatches, ["A", "B"]);
    let title = "The model is wrong for this kernel: do not rely on its proofs here";
    body.list(title, Text, found.model_disagreements.clone());
    for (name, set) in sides {
        let refused = set.refused.iter().map(placed_rule);
        body.list(&format!("Lines of {name} that auditctl refused"), Code, refused.collect());
        body.folded(&format!("Rules of {name} that did not fire"), &|inner| {
            let rows = set.unfired.iter().map(|rule| vec![placed_rule(&rule.line), rule.reason.clone()]);
            inner.table("", None, &[(Code, "Rule"), (Text, "Why")], rows.collect());
        });
    }
    section
}

pub fn kernels(found: &KernelComparison) -> Section {
    let same = ("same", "The two kernels wrote the same records for every probe.");
    let different = ("different", "The two kernels wrote different records.");
    let undecided = ("undecided", "The test is incomplete.");
    let mut section = judged("Do two kernels log the same?", found.verdict, [same, different, undecided]);
    let rows = [("A", &found.a), ("B", &found.b)].map(|(name, side)| {
        let counts = [found.probes, side.logged.events, side.logged.records].map(count);
        [name.to_owned(), side.guest.kernel.clone()].into_iter().chain(counts).collect()
    });
    let columns = [(Text, ""), (Text, "Kernel"), (Number, "Probes"), (Number, "Events"), (Number, "Records")];
    section.body.table("What each logged", Some(Basis::Counted), &columns, rows.into());
    let card = |ProbeDifference { probe, only_a, only_b }: &ProbeDifference| {
        let records = [("A", only_a), ("B", only_b)].into_iter().flat_map(|(name, events)| {
            events.iter().flatten().map(move |one| (Code, format!("only {name}: type={} {}", one.r#type, one.text)))
        });
        Card { tone: Tone::Bad, tag: "differs".to_owned(), title: probe.clone(), lines: records.collect() }
    };
    section.body.cards("Probes that tell them apart", found.differences.iter().map(card).collect());
    section
}
