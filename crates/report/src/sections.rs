//! From the paths to the page's sections, in the order in which they were named. Results of one kind are compared.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant, take};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use systoll_audit::tune::{Tuning, Undecided};
use systoll_deploy::attest::{Altered, Attestation};
use systoll_deploy::bundle::Bundle;
use systoll_fleet::{Damaged, Summary, files_of_one_host};
use systoll_host::input::name_of;
use systoll_measure::campaign::Campaign;
use systoll_measure::compare::{Comparison, Judgement, Side};
use systoll_measure::results::Run;
use systoll_memory::changes;
use systoll_memory::report::Memory;
use systoll_observe::changes::{Changes, Observed};
use systoll_observe::why::{self, Why};
use systoll_page::Section;
use systoll_referee::verify::Verification;
use systoll_store::Printed;
use systoll_text::{Messages, printable};

use crate::approval::Approval;
use crate::input::Input;
use crate::{catalogue, views};

/// The results whose verdicts an approver needs, each with what it is a verdict on.
const VERDICTS: [(&str, &str); 5] = [
    (Tuning::KIND, "the tuned rules"),
    (Undecided::KIND, "the tuned rules"),
    (Verification::KIND, "on a real kernel"),
    (Attestation::KIND, "on the host"),
    (Altered::KIND, "on the host"),
];

/// A result's place among all of them, and its name.
type Origin = (usize, String);

/// The sections of one page, which grow as results are taken in.
#[derive(Default)]
pub struct Sections {
    /// Files in a folder of hosts that were left out.
    pub damaged: Vec<Damaged>,
    /// The worst of all that the limit was put to.
    pub judgement: Option<Judgement>,
    limit: Option<f64>,
    approval: Approval,
    placed: Vec<(usize, Section)>,
    benches: Vec<(Origin, Run)>,
    whys: Vec<(Origin, Why)>,
    /// By their kind.
    observed: HashMap<Discriminant<Observed>, Vec<(Origin, Observed)>>,
    memories: Vec<(Origin, Memory)>,
    logs: Vec<(Origin, systoll_log::result::Summary)>,
}

impl Sections {
    fn add(&mut self, origins: &[&Origin], section: Section) {
        let sources = origins.iter().map(|origin| origin.1.clone()).collect();
        self.placed.push((origins[0].0, Section { sources, ..section }));
    }

    fn noting(&mut self, what: &str, section: Section) -> Section {
        section.verdict.iter().for_each(|(_, verdict)| self.approval.take_verdict(what, verdict));
        section
    }

    /// `date` is the page's.
    pub fn approval(&self, date: &str) -> Vec<(&'static str, String)> {
        self.approval.facts(date)
    }

    fn compared(&mut self, sides: Vec<Side>) -> anyhow::Result<Section> {
        let limit = self.limit.filter(|_| sides.len() > 1);
        let comparison = Comparison::of(sides, &[], limit)?;
        self.judgement = self.judgement.max(comparison.fail_above.as_ref().map(|limit| limit.judgement()));
        Ok(views::change::view(&comparison))
    }

    fn campaign(&mut self, campaign: Campaign) -> anyhow::Result<Section> {
        let first = campaign.runs.first().map(|run| run.fingerprint.clone()).unwrap_or_default();
        let mut section = self.compared(Side::of_campaign(campaign)?)?;
        views::fingerprint::add(&mut section.body, "The machine, at the first boot", &first);
        Ok(section)
    }

    pub fn take_in(&mut self, origin: Origin, input: Input) -> anyhow::Result<()> {
        let section = match input {
            Input::Bench(run) => {
                self.benches.push((origin, *run));
                return Ok(());
            }
            Input::Why(why) => {
                let section = views::why::view(&why);
                self.whys.push((origin.clone(), *why));
                section
            }
            Input::Memory(memory) => {
                let section = views::mem::view(&memory);
                self.memories.push((origin.clone(), *memory));
                section
            }
            Input::Log(log) => {
                let section = views::log::view(&log);
                self.logs.push((origin.clone(), *log));
                section
            }
            Input::Campaign(campaign) => self.campaign(campaign)?,
            Input::Bundle(bundle) => {
                bundle.iter().for_each(|bundle| self.approval.take_bundle(bundle));
                self.noting("the bundle's files", views::deploy::bundle(&bundle))
            }
            Input::Json(json) => {
                let kind = systoll_store::kind_of(&json)?;
                if kind == Some(Tuning::KIND) {
                    self.approval.take_tuning(&systoll_store::from_json(json.clone())?);
                }
                let verdict = VERDICTS.iter().find(|verdict| Some(verdict.0) == kind);
                if let Some(result) = Observed::of(&json)? {
                    self.observed.entry(discriminant(&result)).or_default().push((origin.clone(), result));
                }
                let section = catalogue::section(json)?;
                if let Some((_, what)) = verdict { self.noting(what, section) } else { section }
            }
            Input::Folded(lines) => views::stacks::folded(&lines),
            Input::Trace(trace) => views::dive::trace(*trace),
            Input::Perf(events, note) => views::stacks::perf(&events, note),
        };
        self.add(&[&origin], section);
        Ok(())
    }

    fn compare_benches(&mut self, messages: &dyn Messages) -> anyhow::Result<()> {
        let benches = take(&mut self.benches);
        let sides = benches.iter().map(|((_, name), run)| Side::of_runs(name.clone(), vec![run.clone()]));
        match (benches.len() > 1).then(|| self.compared(sides.collect())) {
            Some(Ok(mut section)) => {
                let runs: Vec<_> = benches.iter().map(|((_, name), run)| (name.as_str(), run)).collect();
                views::bench::add_details(&mut section.body, &runs);
                self.add(&benches.iter().map(|bench| &bench.0).collect::<Vec<_>>(), section);
                return Ok(());
            }
            Some(Err(error)) if self.limit.is_some() => return Err(error),
            Some(Err(error)) => messages.warn(&printable(&format!("{error:#}; each is shown alone"))),
            None => {}
        }
        benches.iter().for_each(|(origin, run)| self.add(&[origin], views::bench::alone(&origin.1, run)));
        Ok(())
    }

    /// Two results of one kind are a before and an after. Their comparison goes in front of them.
    fn compare_pairs(&mut self) {
        let (whys, memories, logs) = (take(&mut self.whys), take(&mut self.memories), take(&mut self.logs));
        let (observed, mut pairs) = (take(&mut self.observed), Vec::new());
        for results in observed.values() {
            if let [(a, before), (b, after)] = &results[..]
                && let Ok(changes) = Changes::of([(&a.1, before), (&b.1, after)])
            {
                pairs.push(([a, b], views::changes::of_results(&changes, [before, after])));
            }
        }
        if let [(a, before), (b, after)] = &whys[..]
            && let Ok(comparison) = why::Comparison::of([(&a.1, before), (&b.1, after)])
        {
            pairs.push(([a, b], views::why::comparison(&comparison)));
        }
        if let [(a, before), (b, after)] = &memories[..] {
            let found = changes::Comparison { changes: changes::between(before, after), ..Default::default() };
            pairs.push(([a, b], views::mem::change(&found)));
        }
        if let [(a, before), (b, after)] = &logs[..] {
            let found = systoll_log::compare::Comparison::of([a.1.clone(), b.1.clone()], [before, after]);
            pairs.push(([a, b], views::log::comparison(&found)));
        }
        for (origins, section) in pairs {
            self.add(&origins, section);
            self.placed.rotate_right(1);
        }
    }

    /// `canaries` are patterns of hosts' names, and `limit` is that of `--fail-above`.
    pub fn read(
        paths: &[PathBuf],
        canaries: &[String],
        limit: Option<f64>,
        messages: &dyn Messages,
    ) -> anyhow::Result<Sections> {
        let mut sections = Sections { limit, ..Sections::default() };
        let (mut origins, mut folders, mut mistakes) = (Vec::new(), Vec::<&Path>::new(), Vec::new());
        // A single host's folder stands for its files.
        let spelled_out = |path: &PathBuf| {
            files_of_one_host(path).filter(|_| !Bundle::is_in(path)).unwrap_or_else(|| vec![path.clone()])
        };
        let paths: Vec<PathBuf> = paths.iter().flat_map(spelled_out).collect();
        for (place, path) in paths.iter().enumerate() {
            let origin = (place, name_of(path));
            if path.is_dir() && !Bundle::is_in(path) {
                origins.push(origin);
                folders.push(path);
            } else if let Err(error) = Input::read(path).and_then(|input| sections.take_in(origin, input)) {
                mistakes.push(format!("{}: {error:#}", name_of(path)));
            }
        }
        // A page that lacks a result which was asked for by name could pass for the whole story.
        ensure!(mistakes.is_empty(), mistakes.join("\nerror: "));
        sections.compare_benches(messages)?;
        sections.compare_pairs();

        if folders.is_empty() {
            ensure!(canaries.is_empty(), "--canaries needs a folder of hosts");
        } else {
            let summary = Summary::read(&folders, canaries, limit, messages)?;
            sections.judgement = sections.judgement.max(summary.fail_above.as_ref().map(|gate| gate.judgement()));
            sections.add(&Vec::from_iter(&origins), views::fleet::view(&summary));
            sections.damaged = summary.damaged;
        }
        ensure!(
            limit.is_none() || sections.judgement.is_some(),
            "--fail-above needs two results of bench, a campaign or a folder of hosts"
        );
        Ok(sections)
    }

    /// In the order in which their results were named.
    pub fn drain(&mut self) -> Vec<Section> {
        self.placed.sort_by_key(|placed| placed.0);
        self.placed.drain(..).map(|placed| placed.1).collect()
    }
}
