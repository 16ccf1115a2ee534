//! From the paths to the page's sections, in the order in which they were named. Results of one kind are compared.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use systoll_deploy::bundle::{self, Bundle};
use systoll_fleet::{Damaged, files_of_one_host};
use systoll_measure::campaign::Campaign;
use systoll_measure::compare::{Comparison, Side};
use systoll_measure::results::Run;
use systoll_measure::store;
use systoll_memory::report::Memory;
use systoll_observe::profile::Samples;
use systoll_observe::why::Why;
use systoll_page::Section;
use systoll_report::{self as report, Input};

use super::Args;
use crate::audit::input::name_of;
use crate::compare;
use crate::output::{Exit, Output};

pub struct Sections {
    pub sections: Vec<Section>,
    pub damaged: Vec<Damaged>,
    pub exit: Exit,
}

/// A result's place among all of them, and its name.
type Origin = (usize, String);

#[derive(Default)]
struct Builder {
    limit: Option<f64>,
    placed: Vec<(usize, Section)>,
    /// Of each thing that the limit was put to.
    exits: Vec<Exit>,
    benches: Vec<(Origin, Run)>,
    whys: Vec<(Origin, Why)>,
    memories: Vec<(Origin, Memory)>,
}

impl Builder {
    fn add(&mut self, origins: &[&Origin], section: Section) {
        let sources = origins.iter().map(|origin| origin.1.clone()).collect();
        self.placed.push((origins[0].0, Section { sources, ..section }));
    }

    fn compared(&mut self, comparison: &Comparison) -> anyhow::Result<Section> {
        let (json, exit) = compare::json_of(comparison, self.limit.filter(|_| comparison.sides.len() > 1))?;
        self.exits.extend((!json["fail_above"].is_null()).then_some(exit));
        report::of_json(&json)
    }

    fn campaign(&mut self, campaign: Campaign) -> anyhow::Result<Section> {
        let first = campaign.runs.first().map(|run| run.fingerprint.clone()).unwrap_or_default();
        let mut section = self.compared(&Comparison::of(Side::of_campaign(campaign)?)?)?;
        report::add_fingerprint(&mut section.body, "The machine, at the first boot", &first);
        Ok(section)
    }

    fn take(&mut self, origin: Origin, path: &Path) -> anyhow::Result<()> {
        let input = match path.is_dir() {
            true => Input::Bundle(Box::new(Bundle::read(path)?)),
            false => Input::parse(&store::read_text(path)?)?,
        };
        let section = match input {
            Input::Bench(run) => {
                self.benches.push((origin, *run));
                return Ok(());
            }
            Input::Why(why) => {
                let section = report::of_why(&why);
                self.whys.push((origin.clone(), *why));
                section
            }
            Input::Memory(memory) => {
                let section = report::of_memory(&memory)?;
                self.memories.push((origin.clone(), *memory));
                section
            }
            Input::Campaign(campaign) => self.campaign(campaign)?,
            Input::Bundle(bundle) => report::of_bundle(&bundle),
            Input::Json(json) => report::of_json(&json)?,
            Input::Folded(lines) => report::of_folded(&lines),
            Input::Trace(trace) => report::of_json(&crate::dive::outline(&trace))?,
            Input::Manifest => {
                ensure!(path.ends_with(bundle::MANIFEST), "it is a bundle's manifest; name the bundle's folder");
                report::of_bundle(&Bundle::read(&path.with_file_name("."))?)
            }
            Input::Unknown => {
                // A pipe cannot be read a second time.
                let (events, note) = path.is_file().then(|| Samples::open(path).ok()).flatten().context(
                    "it is not a result that systoll saved with -o or --json, a function_graph trace, folded stacks or a \
                     file of `perf script`",
                )?;
                report::of_perf(&events, note)?
            }
        };
        self.add(&[&origin], section);
        Ok(())
    }

    fn compare_benches(&mut self, output: &Output) -> anyhow::Result<()> {
        let benches = std::mem::take(&mut self.benches);
        let sides = benches.iter().map(|((_, name), run)| Side::of_runs(name.clone(), vec![run.clone()]));
        match (benches.len() > 1).then(|| Comparison::of(sides.collect())) {
            Some(Ok(comparison)) => {
                let mut section = self.compared(&comparison)?;
                let runs: Vec<_> = benches.iter().map(|((_, name), run)| (name.as_str(), run)).collect();
                report::add_bench_details(&mut section.body, &runs);
                self.add(&benches.iter().map(|bench| &bench.0).collect::<Vec<_>>(), section);
                return Ok(());
            }
            Some(Err(error)) if self.limit.is_some() => return Err(error),
            Some(Err(error)) => {
                output.warn(&systoll_rules::source::printable(&format!("{error:#}; each is shown alone")))
            }
            None => {}
        }
        benches.iter().for_each(|(origin, run)| self.add(&[origin], report::of_bench(&origin.1, run)));
        Ok(())
    }

    /// Two results of `why` or of `mem` are a before and an after. Their comparison goes in front of them.
    fn compare_pairs(&mut self) -> anyhow::Result<()> {
        let mut changes: Vec<([Origin; 2], Value)> = Vec::new();
        if let [(a, before), (b, after)] = &self.whys[..] {
            let is_alike = before.has_split() && after.has_split() && before.per == after.per;
            changes.extend(is_alike.then(|| ([a.clone(), b.clone()], compare::why::json_of(before, after))));
        }
        if let [(a, before), (b, after)] = &self.memories[..] {
            let found = systoll_memory::changes::between(before, after);
            changes.push(([a.clone(), b.clone()], json!({ "changes": found, "fail_above": null, "notes": [] })));
        }
        for (origins, json) in changes {
            self.add(&origins.each_ref(), report::of_json(&json)?);
            self.placed.rotate_right(1);
        }
        Ok(())
    }
}

/// A single host's folder stands for its files.
fn spelled_out(path: &Path) -> Vec<PathBuf> {
    files_of_one_host(path).filter(|_| !Bundle::is_in(path)).unwrap_or_else(|| vec![path.to_owned()])
}

impl Sections {
    pub fn of(args: &Args, output: &Output) -> anyhow::Result<Sections> {
        let mut builder = Builder { limit: args.fail_above, ..Builder::default() };
        let (mut fleets, mut mistakes) = (Vec::<(Origin, &Path)>::new(), Vec::new());
        let paths: Vec<PathBuf> = args.results.iter().flat_map(|path| spelled_out(path)).collect();
        for (place, path) in paths.iter().enumerate() {
            let origin = (place, name_of(path));
            if path.is_dir() && !Bundle::is_in(path) {
                fleets.push((origin, path));
            } else if let Err(error) = builder.take(origin, path) {
                mistakes.push(format!("{}: {error:#}", name_of(path)));
            }
        }
        // A page that lacks a result which was asked for by name could pass for the whole story.
        ensure!(mistakes.is_empty(), mistakes.join("\nerror: "));
        builder.compare_benches(output)?;
        builder.compare_pairs()?;

        let (origins, folders): (Vec<&Origin>, Vec<&Path>) =
            fleets.iter().map(|(origin, path)| (origin, *path)).unzip();
        let mut damaged = Vec::new();
        if folders.is_empty() {
            args.canaries.check_unused()?;
        } else {
            let summary = args.canaries.summary(&folders, args.fail_above, output)?;
            builder.exits.extend(summary.fail_above.as_ref().map(|gate| Exit::from(gate.judgement())));
            builder.add(&origins, report::of_fleet(&summary));
            damaged = summary.damaged;
        }
        ensure!(
            args.fail_above.is_none() || !builder.exits.is_empty(),
            "--fail-above needs two results of bench, a campaign or a folder of hosts"
        );
        let worst = [Exit::Different, Exit::Undecided].into_iter().find(|exit| builder.exits.contains(exit));
        builder.placed.sort_by_key(|placed| placed.0);
        let sections = builder.placed.into_iter().map(|placed| placed.1).collect();
        Ok(Sections { sections, damaged, exit: worst.unwrap_or(Exit::Fine) })
    }
}
