//! The map from source rules to tuned rules, as Markdown and as CSV.

use systoll_rules::map::{Row, rows};
use systoll_rules::preconditions::Preconditions;
use systoll_rules::source::Line;
use systoll_rules::tune::{Job, Tuned};
use systoll_text::{printable, spreadsheet_text};

/// The word for one, the heading for all, and the sentences.
fn premises(job: &Job<'_>, tuned: &Tuned) -> [(&'static str, &'static str, Vec<String>); 4] {
    let facts = Preconditions::of(job.source, Some(&tuned.set), job.target).binding_statements();
    let foreign = job.keep.foreign.iter().flat_map(|foreign| &foreign.lines).map(|line| line.text.clone());
    [
        ("assumption", "The proof assumes that", tuned.assumptions.clone()),
        ("fact", "Facts relied on", facts.into_iter().collect()),
        ("foreign", "Foreign rules", foreign.collect()),
        ("caution", "Cautions", tuned.cautions.clone()),
    ]
}

/// A code span has no escapes, so a line that could end the span or its cell goes as running text.
fn code(text: &str) -> String {
    if text.contains(['`', '|']) {
        systoll_text::markdown(text.trim())
    } else {
        format!("`{}`", printable(text.trim()))
    }
}

pub fn markdown(job: &Job<'_>, tuned: &Tuned, name: &str) -> String {
    let mut text = format!(
        "# Map of the tuned audit rules\n\nWritten by systoll {} for {}. Guard level: {}.\n\
         The tuned rules are proved to log what their source does.\n",
        env!("CARGO_PKG_VERSION"),
        systoll_text::markdown(&job.target.to_string()),
        job.policy.level
    );
    for (_, heading, sentences) in premises(job, tuned).iter().filter(|part| !part.2.is_empty()) {
        text += &format!("\n## {heading}\n\n");
        let is_rule = |sentence: &str| sentence.trim_start().starts_with('-');
        text.extend(
            sentences
                .iter()
                .map(|one| format!("- {}\n", if is_rule(one) { code(one) } else { systoll_text::markdown(one) })),
        );
    }
    text += "\n## Rules\n\n| Source | Source rule | Fate | Covered by | Note |\n|---|---|---|---|---|\n";
    for Row { source, fate, tuned, note } in rows(job, tuned, name) {
        let [place, rule] =
            source.map_or_else(Default::default, |line| [systoll_text::markdown(&line.place()), code(&line.text)]);
        let covers: Vec<String> = tuned
            .iter()
            .map(|line| format!("{} {}", systoll_text::markdown(&line.place()), code(&line.text)))
            .collect();
        text +=
            &format!("| {place} | {rule} | {fate} | {} | {} |\n", covers.join("<br>"), systoll_text::markdown(&note));
    }
    text
}

/// A row for each pair of a source rule and a tuned rule, then one for each premise.
pub fn csv(job: &Job<'_>, tuned: &Tuned, name: &str) -> anyhow::Result<String> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(["source", "source_rule", "fate", "tuned", "tuned_rule", "note"])?;
    let cells =
        |line: Option<&Line>| line.map_or_else(Default::default, |line| [line.place(), line.text.trim().to_owned()]);
    for row in rows(job, tuned, name) {
        for cover in row.tuned.iter().map(Some).chain(row.tuned.is_empty().then_some(None)) {
            let ([place, rule], [new_place, new_rule]) = (cells(row.source.as_ref()), cells(cover));
            csv.write_record([&place, &rule, row.fate.word(), &new_place, &new_rule, &row.note].map(spreadsheet_text))?;
        }
    }
    for (word, _, sentences) in premises(job, tuned) {
        sentences
            .iter()
            .try_for_each(|sentence| csv.write_record(["", "", word, "", "", sentence].map(spreadsheet_text)))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}
