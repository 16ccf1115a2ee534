//! `compare` on two results of `bill`, `sleep` or `profile`.

use anyhow::{Context, bail, ensure};
use systoll_observe::changes::{Changes, Observed};
use systoll_report::change_tables::{headline, tables};
use systoll_text::printable;

use super::flags::{Args, Format, NO_FLAME};
use crate::output::Output;

fn read(text: &str) -> anyhow::Result<Observed> {
    Observed::of(&systoll_store::parse_json(text)?)?.context("it is no result of bill, sleep or profile")
}

/// A damaged one is one too, so that its fault is named.
pub fn is_result(text: &str) -> bool {
    systoll_store::parse_json(text).is_ok_and(|json| Observed::is_one(&json))
}

/// Each with its name and its text.
pub fn compare(results: &[(String, String)], args: &Args, output: &Output) -> anyhow::Result<()> {
    ensure!(
        args.calls.is_none() && args.fail_above.is_none() && args.correlate.is_empty() && args.format != Format::Csv,
        "these results are compared with no flag but --json, --flame and --format markdown"
    );
    let [a, b] = results else { bail!("these results are compared two at a time, not {}", results.len()) };
    let (before, after) = (read(&a.1).context(a.0.clone())?, read(&b.1).context(b.0.clone())?);
    let changes = Changes::of([(&a.0, &before), (&b.0, &after)])?;
    if let Some(path) = &args.flame {
        let (Observed::Profile(before), Observed::Profile(after)) = (&before, &after) else { bail!(NO_FLAME) };
        let title = format!("{} against {}: red has gained a share of the samples, and blue has lost", b.0, a.0);
        let graph = systoll_page::flame_file(&after.weighted_stacks().against(before.weighted_stacks()), &title);
        systoll_store::write(path, graph.as_bytes())?;
    }
    output.show(&changes, |changes| {
        let headline = if args.format == Format::Text { printable(&headline(changes)) + "\n\n" } else { String::new() };
        headline + &args.format.page(&tables(changes), &changes.notes)
    })
}
