//! From the files that are named to the sides of a comparison.

use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use systoll_formats::perf_stat;
use systoll_host::input::name_of;
use systoll_store::Document;

use super::perf;
use super::side::Side;
use crate::campaign::Campaign;

/// Every interval is widened for the others, so many more would show nothing.
const MAX_SIDES: usize = 100;

/// The sides in a file's text: a benchmark, a campaign or `perf stat` output.
pub fn read_sides(file: &str, text: &str, calls: Option<f64>) -> anyhow::Result<Vec<Side>> {
    if text.trim_start().starts_with(['{', '[']) && !text.contains("\"counter-value\"") {
        let document = Document::parse(text)?;
        return match document.is::<Campaign>() {
            true => Side::of_campaign(document.into()?),
            false => Ok(vec![Side::of_runs(file.to_owned(), vec![document.into()?])]),
        };
    }
    let runs = perf_stat::parse(text).map_err(|error| match error {
        perf_stat::Error::Foreign => {
            anyhow!("it is neither a result of systoll (from -o or --json) nor the output of perf stat")
        }
        other => other.into(),
    })?;
    perf::sides(file, runs, calls)
}

/// `first` is the text of the first file, which may have come from a pipe. The error names every file at fault.
pub fn read_all(paths: &[PathBuf], first: anyhow::Result<String>, calls: Option<f64>) -> anyhow::Result<Vec<Side>> {
    let texts = [first].into_iter().chain(paths.iter().skip(1).map(|path| systoll_store::read_text(path)));
    let (mut sides, mut mistakes) = (Vec::new(), Vec::new());
    for (name, text) in paths.iter().map(|path| name_of(path)).zip(texts) {
        match text.and_then(|text| read_sides(&name, &text, calls)) {
            Ok(found) => sides.extend(found),
            Err(error) => mistakes.push(format!("{name}: {error:#}")),
        }
        ensure!(
            sides.len() <= MAX_SIDES,
            "there are more than {MAX_SIDES} things to compare, which is systoll's limit; for many hosts, name their folder"
        );
    }
    ensure!(mistakes.is_empty(), mistakes.join("\nerror: "));
    Ok(sides)
}
