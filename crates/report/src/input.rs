//! Reading a file that is named to `report`, and telling what kind of result it holds.

use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;
use systoll_deploy::bundle::{self, Bundle, Packed};
use systoll_log::result::Summary;
use systoll_measure::campaign::Campaign;
use systoll_measure::results::Run;
use systoll_memory::report::Memory;
use systoll_observe::dive::Trace;
use systoll_observe::profile::{DEEPEST, Samples};
use systoll_observe::why::Why;
use systoll_store::Document;

/// A text's kind is told from so many lines.
const FIRST_LINES: usize = 50;

/// A file that was named to `report`, by what it turned out to hold.
pub enum Input {
    Bench(Box<Run>),
    Campaign(Campaign),
    Why(Box<Why>),
    Memory(Box<Memory>),
    Log(Box<Summary>),
    /// The error is for one that has been altered.
    Bundle(Box<anyhow::Result<Bundle>>),
    /// Any other output of `--json`.
    Json(Value),
    Folded(Vec<(String, f64)>),
    Trace(Box<Trace>),
    /// The events in a file of `perf script`, and a note on how it was read.
    Perf(Vec<Samples>, Option<String>),
}

fn of_json(text: &str, path: &Path) -> anyhow::Result<Input> {
    let value = systoll_store::parse_json(text)?;
    if systoll_store::kind_of(&value)?.is_some() {
        return Ok(Input::Json(value));
    }
    let document = Document::of(value)?;
    Ok(match () {
        () if document.is::<Run>() => Input::Bench(Box::new(document.into()?)),
        () if document.is::<Campaign>() => Input::Campaign(document.into()?),
        () if document.is::<Why>() => Input::Why(Box::new(document.into()?)),
        () if document.is::<Memory>() => Input::Memory(Box::new(document.into()?)),
        () if document.is::<Summary>() => Input::Log(Box::new(document.into()?)),
        () if document.is::<Packed>() => Input::Bundle(Box::new(Bundle::unpack(document.into()?))),
        () if document.is::<bundle::Manifest>() => {
            // It says nothing without the files beside it.
            ensure!(path.ends_with(bundle::MANIFEST), "it is a bundle's manifest; name the bundle's folder");
            Input::Bundle(Box::new(Bundle::read(&path.with_file_name("."))?))
        }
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

fn of_text(text: &str, path: &Path) -> anyhow::Result<Input> {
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
        Err(_) => {
            // A pipe cannot be read a second time.
            let (events, note) = path.is_file().then(|| Samples::open(path).ok()).flatten().context(
                "it is not a result that systoll saved with -o or --json, a function_graph trace, folded stacks or a \
                 file of `perf script`",
            )?;
            Ok(Input::Perf(events, note))
        }
    }
}

impl Input {
    /// A folder is a bundle's.
    pub fn read(path: &Path) -> anyhow::Result<Input> {
        match path.is_dir() {
            true => Ok(Input::Bundle(Box::new(Bundle::read(path)?))),
            false => Input::parse(&systoll_store::read_text(path)?, path),
        }
    }

    /// `path` is where the text came from, since some kinds need more than their text.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Input> {
        if text.trim_start().starts_with('{') { of_json(text, path) } else { of_text(text, path) }
    }
}
