//! `compare` on two results of `why`.

use anyhow::{Context, bail};
use systoll_observe::why::{Comparison, Gain, Why};
use systoll_store::Document;
use systoll_text::{printable, table};

use crate::output::{Output, paragraphs};
use crate::why::amount;

const FUNCTIONS_SHOWN: usize = 10;

pub fn is_result(text: &str) -> bool {
    Document::parse(text).is_ok_and(|document| document.is::<Why>())
}

/// Each with its name and its text.
pub fn compare(results: &[(String, String)], output: &Output) -> anyhow::Result<()> {
    let [a, b] = results else { bail!("results of `why` are compared two at a time, not {}", results.len()) };
    let read = |(name, text): &(String, String)| Document::parse(text).and_then(Document::into).context(name.clone());
    output.show(&Comparison::of([(&a.0, &read(a)?), (&b.0, &read(b)?)])?, text)
}

fn text(comparison: &Comparison) -> String {
    let Comparison { per, before_ns, after_ns, names: [a, b], .. } = comparison;
    let row = |name: String, times: [f64; 3]| [name].into_iter().chain(times.map(|ns| amount(ns, *per))).collect();
    let mut rows = vec![["", a, b, "gained"].map(printable).to_vec()];
    rows.push(row("In all".to_owned(), [*before_ns, *after_ns, after_ns - before_ns]));
    let mut add = |title: &str, gains: Vec<&Gain>| {
        rows.push(vec![title.to_owned()]);
        rows.extend(gains.is_empty().then(|| vec!["  none".to_owned()]));
        for gain in gains {
            rows.push(row(format!("  {}", printable(&gain.name)), [gain.before_ns, gain.after_ns, gain.gained_ns]));
        }
    };
    let sure = || comparison.functions.iter().filter(|gain| gain.beyond_noise);
    add("Parts", comparison.parts.iter().collect());
    add("Functions that gained time", sure().filter(|gain| gain.gained_ns > 0.0).take(FUNCTIONS_SHOWN).collect());
    add("Functions that lost time", sure().rev().filter(|gain| gain.gained_ns < 0.0).take(FUNCTIONS_SHOWN).collect());
    let mut text =
        table(&rows) + "\nFunctions are named only beyond sampling noise.\n" + &paragraphs(&comparison.notes);
    for difference in &comparison.fingerprint_differences {
        let [was, now] = [0, 1].map(|side| difference.values[side].first().map_or("unknown", String::as_str));
        text += &(printable(&format!("{}: {was} → {now}", difference.fact)) + "\n");
    }
    text
}
