//! `compare`.

pub mod flags;
mod fleet;
mod log;
mod mem;
pub mod runs;
pub mod why;
mod workload;

use anyhow::{Context, bail, ensure};
use flags::{Args, Format, NO_FLAME, check_one_pipe};
use systoll_host::input::name_of;
use systoll_measure::compare::{Comparison, read_all};

use crate::output::{Exit, Output};

fn named_texts(args: &Args, first: String) -> anyhow::Result<Vec<(String, String)>> {
    let others = args.results[1..].iter().map(|path| systoll_store::read_text(path).with_context(|| name_of(path)));
    let texts = [Ok(first)].into_iter().chain(others).collect::<anyhow::Result<Vec<String>>>()?;
    Ok(args.results.iter().map(|path| name_of(path)).zip(texts).collect())
}

fn compare_why(args: &Args, first: String, output: &Output) -> anyhow::Result<Exit> {
    ensure!(
        args.calls.is_none() && args.fail_above.is_none() && args.correlate.is_empty() && args.format == Format::Text,
        "results of `why` are compared with no flag but --json; to judge a change, compare results of `bench`"
    );
    why::compare(&named_texts(args, first)?, output)?;
    Ok(Exit::Fine)
}

fn compare_mem(args: &Args, first: String, output: &Output) -> anyhow::Result<Exit> {
    ensure!(
        args.calls.is_none() && args.correlate.is_empty() && args.format == Format::Text,
        "results of `mem` are compared with no flag but --json and --fail-above"
    );
    mem::compare(&named_texts(args, first)?, args.fail_above, output)
}

fn compare_logs(args: &Args, first: String, output: &Output) -> anyhow::Result<Exit> {
    ensure!(
        args.calls.is_none() && args.fail_above.is_none() && args.correlate.is_empty() && args.format != Format::Csv,
        "results of `audit log` are compared with no flag but --json and --format markdown"
    );
    log::compare(&named_texts(args, first)?, args.format, output).map(|()| Exit::Fine)
}

pub fn run(args: &Args, output: &Output) -> anyhow::Result<Exit> {
    let output = &output.verbatim(args.format != Format::Text);
    check_one_pipe(&args.results)?;
    args.flame.as_deref().map(systoll_store::check_writable).transpose()?;
    if args.results[0].is_dir() {
        ensure!(args.flame.is_none(), NO_FLAME);
        return fleet::compare(args, output);
    }
    ensure!(args.canaries.canaries.is_empty(), "--canaries needs a folder of hosts");
    let first = match systoll_store::read_text(&args.results[0]) {
        Ok(text) if workload::is_result(&text) => {
            return workload::compare(&named_texts(args, text)?, args, output).map(|()| Exit::Fine);
        }
        Ok(_) if args.flame.is_some() => bail!(NO_FLAME),
        Ok(text) if why::is_result(&text) => return compare_why(args, text, output),
        Ok(text) if mem::is_result(&text) => return compare_mem(args, text, output),
        Ok(text) if log::is_result(&text) => return compare_logs(args, text, output),
        first => first,
    };
    let sides = read_all(&args.results, first, args.calls)?;
    if let [only] = &sides[..] {
        let has_summary = args.format != Format::Csv && (only.has_many_runs() || !args.correlate.is_empty());
        ensure!(has_summary, "{} is one result; name another to compare it with", only.name);
    }
    let comparison = Comparison::of(sides, &args.correlate, args.fail_above)?;
    runs::show(&comparison, args.format, output)?;
    Ok(comparison.fail_above.map_or(Exit::Fine, |limit| limit.judgement().into()))
}
