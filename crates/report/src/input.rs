//! Telling what kind of result a text is.

use anyhow::{Context, ensure};
use serde_json::Value;
use systoll_deploy::bundle::{self, Bundle, Packed};
use systoll_measure::campaign::Campaign;
use systoll_measure::results::Run;
use systoll_measure::store::{self, Document};
use systoll_memory::report::Memory;
use systoll_observe::dive::Trace;
use systoll_observe::why::Why;

use super::views::stacks::DEEPEST;

/// A text's kind is told from so many lines.
const FIRST_LINES: usize = 50;

pub enum Input {
    Bench(Box<Run>),
    Campaign(Campaign),
    Why(Box<Why>),
    Memory(Box<Memory>),
    /// The error is for one that has been altered.
    Bundle(Box<anyhow::Result<Bundle>>),
    /// Any other output of `--json`.
    Json(Value),
    Folded(Vec<(String, f64)>),
    Trace(Box<Trace>),
    /// A bundle's, which says nothing without the files beside it.
    Manifest,
    /// It may still be a file of `perf script`.
    Unknown,
}

fn of_json(text: &str) -> anyhow::Result<Input> {
    let value = store::parse_json(text)?;
    if let Some(schema) = store::printed_schema(&value) {
        ensure!(schema <= 1, "it has schema {schema}, and needs a newer systoll");
        return Ok(Input::Json(value));
    }
    let document = Document::of(value)?;
    Ok(match () {
        () if document.is::<Run>() => Input::Bench(Box::new(document.into()?)),
        () if document.is::<Campaign>() => Input::Campaign(document.into()?),
        () if document.is::<Why>() => Input::Why(Box::new(document.into()?)),
        () if document.is::<Memory>() => Input::Memory(Box::new(document.into()?)),
        () if document.is::<Packed>() => Input::Bundle(Box::new(Bundle::unpack(document.into()?))),
        () if document.is::<bundle::Manifest>() => Input::Manifest,
        () => Input::Json(document.into_json()),
    })
}

/// `outer;inner 12`
fn folded_line(line: &str) -> Option<(&str, f64)> {
    let (stack, weight) = line.trim_end().rsplit_once([' ', '\t'])?;
    Some((stack.trim_end(), weight.parse().ok().filter(|weight| (0.0..1e18).contains(weight))?))
}

fn of_folded<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> anyhow::Result<Input> {
    let stack = |(number, line): (usize, &str)| {
        let (stack, weight) = folded_line(line)
            .with_context(|| format!("line {number} is not a folded stack with a weight, such as `main;read 12`"))?;
        ensure!(
            stack.split(';').count() <= DEEPEST,
            "line {number} has more than {DEEPEST} frames, which is systoll's limit"
        );
        Ok((stack.to_owned(), weight))
    };
    Ok(Input::Folded(lines.map(stack).collect::<anyhow::Result<_>>()?))
}

fn of_text(text: &str) -> anyhow::Result<Input> {
    let ends = if text.contains('\n') { '\n' } else { '\r' };
    let lines = (1..).zip(text.split(ends)).filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'));
    let first: Vec<&str> = lines.clone().take(FIRST_LINES).map(|line| line.1).collect();
    if first.iter().any(|line| line.contains(';') && !line.contains(" |") && folded_line(line).is_some()) {
        return of_folded(lines);
    }
    ensure!(
        !first.iter().any(|line| line.contains("Performance counter stats")),
        "it is the output of perf stat; give what `systoll compare --calls N --json` makes of it"
    );
    match Trace::read(text.as_bytes(), None) {
        Ok((trace, _)) => Ok(Input::Trace(Box::new(trace))),
        Err(error) if text.starts_with("# tracer: function_graph") => Err(error),
        Err(_) => Ok(Input::Unknown),
    }
}

impl Input {
    pub fn parse(text: &str) -> anyhow::Result<Input> {
        if text.trim_start().starts_with('{') { of_json(text) } else { of_text(text) }
    }
}
