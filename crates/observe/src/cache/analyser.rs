//! Finding the entries' addresses, and timing their walk in a trial.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use systoll_formats::kallsyms::Symbols;
use systoll_host::fingerprint::Fingerprint;
use systoll_host::loaded::{self, Loaded};
use systoll_host::scratch::ScratchRoot;
use systoll_host::scratch_sets::ScratchSets;
use systoll_host::{Host, input};
use systoll_measure::addresses::{self, Allocations};
use systoll_measure::results::rounded;
use systoll_measure::trial::figures::Figures;
use systoll_measure::trial::{self, Availability, LoadOutcome, Permit, Testbed};
use systoll_measure::{CONFIDENCE, Probe, bench};
use systoll_rules::cache::{Cliff, Geometry, Layout, Placement};
use systoll_rules::rule::Rule;
use systoll_stats::{Correlation, mean};
use systoll_text::Messages;

use super::{AddressSource, CacheAnalysis, Load, Step, Sweep, TimeCorrelation};

const PAIRS: usize = 200;
const COUNTED_BATCHES: usize = 50;
const SWEEPS: usize = 3;
/// Up to three times what the cache can hold, in so many steps.
const SWEEP_STEPS: usize = 48;

/// Which list to look at: a growing one, that of some files, or else the loaded one.
pub struct Request<'a> {
    pub sweeps: bool,
    pub files: &'a [PathBuf],
    pub keep_going: bool,
    /// How often the files' rules are loaded afresh.
    pub loads: usize,
    /// In place of this machine's.
    pub geometry: Option<Geometry>,
    pub probe: Probe,
}

struct Analyser<'a> {
    geometry: Geometry,
    probe: Probe,
    nr: u32,
    cpu: usize,
    /// `None` without BTF, when the usual one stands in.
    layout: Option<Layout>,
    symbols: anyhow::Result<Symbols>,
    messages: &'a (dyn Messages + Sync),
}

/// A trial that knows where its entries are, as well as it can.
struct AddressFinder<'a> {
    analyser: &'a Analyser<'a>,
    allocations: anyhow::Result<Allocations<'a>>,
    analysis: CacheAnalysis,
}

fn permit() -> anyhow::Result<Permit> {
    match trial::availability()? {
        Availability::Free(permit) => Ok(permit),
        Availability::InUse { reason, .. } => bail!("audit is in use here ({reason}), so no trial can run"),
    }
}

fn entries_of<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> usize {
    rules.into_iter().filter(|rule| rule.is_on_exit_list()).count()
}

impl CacheAnalysis {
    /// `None` if `consent`, which is told what a trial will do, says no.
    pub fn run(
        request: &Request<'_>,
        consent: impl FnOnce(&str, &Permit) -> anyhow::Result<bool>,
        messages: &(dyn Messages + Sync),
    ) -> anyhow::Result<Option<CacheAnalysis>> {
        let (cpu, probe) = (bench::choose_cpu(None)?, request.probe);
        let own = Fingerprint::take("/".as_ref(), cpu, None).l1d_geometry();
        let geometry = request.geometry.or(own);
        let geometry =
            geometry.context("this machine does not describe its L1 data cache; name a CPU with --cpu-model")?;
        let abi = loaded::running_target().context("this architecture is not supported")?.machine.native();
        let nr = probe.calls().find_map(|name| abi.call_number(name)).context("that probe makes no syscall here")?;
        let (layout, symbols) = (addresses::layout(), addresses::kernel_symbols());
        let analyser = Analyser { geometry, probe, nr, cpu, layout, symbols, messages };
        let analysis = match request.files {
            _ if request.sweeps => analyser.sweep(consent)?,
            [] => Some(analyser.of_loaded_rules()?),
            _ => analyser.of_files(request, consent)?,
        };
        let Some(mut analysis) = analysis else { return Ok(None) };
        let notes = &mut analysis.notes;
        if own != Some(geometry) && (analysis.sweep.is_some() || !analysis.loads.is_empty()) {
            notes.push("The times are this machine's; only the sets and misses are for the other cache.".to_owned());
        }
        if layout.is_none() && analysis.addresses_from != AddressSource::Modelled {
            notes.push("This kernel has no BTF, so an entry is taken to be laid out as usual.".to_owned());
        }
        Ok(Some(analysis))
    }
}

impl Analyser<'_> {
    fn symbols(&self) -> anyhow::Result<&Symbols> {
        self.symbols.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))
    }

    fn place(&self, entries: &[u64]) -> Placement {
        Placement::of(entries, self.layout.unwrap_or(Layout::USUAL), self.nr, self.geometry)
    }

    fn by_kcore(&self) -> anyhow::Result<Vec<u64>> {
        addresses::from_kcore(self.symbols()?, self.layout.unwrap_or(Layout::USUAL))
    }

    fn analysis(&self, addresses_from: AddressSource, placement: Option<Placement>) -> CacheAnalysis {
        let (cache, call, (loads, correlations, notes)) = (self.geometry, self.probe.to_string(), Default::default());
        CacheAnalysis { addresses_from, cache, call, placement, loads, correlations, sweep: None, notes }
    }

    fn modelled(&self, entries: usize, reason: &anyhow::Error) -> CacheAnalysis {
        let analysis =
            self.analysis(AddressSource::Modelled, Some(Placement::if_even(entries, self.nr, self.geometry)));
        CacheAnalysis { notes: vec![format!("No addresses: {reason:#}.")], ..analysis }
    }

    fn of_loaded_rules(&self) -> anyhow::Result<CacheAnalysis> {
        let loaded =
            Loaded::read().context("the loaded rules are only shown to root; name a rule file to model its list")?;
        let entries = loaded.rules().map(|rules| entries_of(&rules));
        ensure!(entries != Some(0), "the exit list is empty here; name rules to try in a trial, or pass --sweep");
        match self.by_kcore() {
            Ok(addresses) => Ok(self.analysis(AddressSource::Kcore, Some(self.place(&addresses)))),
            Err(reason) => entries.map(|entries| self.modelled(entries, &reason)).ok_or(reason),
        }
    }

    fn in_trial(
        &self,
        permit: Permit,
        scratch_root: &ScratchRoot,
        work: impl FnOnce(&mut Testbed, &mut AddressFinder<'_>) -> anyhow::Result<()> + Send,
    ) -> anyhow::Result<Option<CacheAnalysis>> {
        Testbed::with(permit, scratch_root, self.cpu, |testbed| {
            let allocations = self.symbols().and_then(|symbols| Allocations::follow(testbed, symbols));
            let analysis = self.analysis(AddressSource::Modelled, None);
            let mut finder = AddressFinder { analyser: self, allocations, analysis };
            work(testbed, &mut finder)?;
            self.messages.progress("timing", 1, 1);
            Ok(Some(finder.analysis))
        })
    }

    fn of_files(
        &self,
        &Request { files, keep_going, loads, .. }: &Request<'_>,
        consent: impl FnOnce(&str, &Permit) -> anyhow::Result<bool>,
    ) -> anyhow::Result<Option<CacheAnalysis>> {
        let (sources, target) = input::read_sets(files, &Host::this_machine())?;
        let scratch = ScratchSets::of(vec![input::join(sources)?], &target, keep_going)?;
        systoll_host::loading::warn_of_refusals(&scratch.loads[0], self.messages);
        let rules: Vec<Rule> = scratch.loads[0].set.rules().cloned().collect();
        let permit = match permit() {
            Ok(permit) => permit,
            Err(reason) => return Ok(Some(self.modelled(entries_of(&rules), &reason))),
        };
        let times = if loads == 1 { "once" } else { &format!("{loads} times") };
        if !consent(&format!("load the set {times}"), &permit)? {
            return Ok(None);
        }
        self.in_trial(permit, &scratch.scratch_root, |testbed, finder| {
            let (mut workers, floor) = (testbed.start_workers()?, [trial::floor_rule()?]);
            let batch = workers[1].size(self.probe, trial::BATCH_NS)?.0;
            let (mut pairs, mut seen) = (vec![Vec::new(); 2], Vec::new());
            for load in 0..loads {
                self.messages.progress("timing", load, loads);
                finder.load(testbed, &floor)?;
                pairs[0].push(testbed.alternate(&mut workers, batch, PAIRS)?);
                let placement = finder.load(testbed, &rules)?;
                pairs[1].push(testbed.alternate(&mut workers, batch, PAIRS)?);
                seen.push((placement, workers[0].count(batch, COUNTED_BATCHES)?.per_call.get("l1d_misses").copied()));
            }
            let analysis = &mut finder.analysis;
            for ((placement, misses), ns) in seen.into_iter().zip(Figures::of(&pairs).rules_of(0).0) {
                analysis.loads.push(Load {
                    placement,
                    timed_rule_ns: rounded(ns),
                    l1d_misses_per_call: misses.map(rounded),
                });
            }
            analysis.placement = analysis.loads.first().map(|load| load.placement.clone());
            analysis.correlations = if loads > 1 { correlations(&analysis.loads) } else { Vec::new() };
            Ok(())
        })
    }

    /// Times lists of rules about another call as they grow.
    fn sweep(
        &self,
        consent: impl FnOnce(&str, &Permit) -> anyhow::Result<bool>,
    ) -> anyhow::Result<Option<CacheAnalysis>> {
        let step = (3 * self.geometry.capacity() as usize).div_ceil(SWEEP_STEPS);
        let lengths: Vec<usize> = (1..=SWEEP_STEPS).map(|index| (index * step).max(2)).collect();
        let (permit, longest) = (permit()?, lengths[SWEEP_STEPS - 1]);
        if !consent(&format!("grow a list to {longest} rules {SWEEPS} times"), &permit)? {
            return Ok(None);
        }
        let (scratch_root, rules) =
            (ScratchRoot::for_sources(&[], &Default::default()), vec![trial::floor_rule()?; longest]);
        self.in_trial(permit, &scratch_root, |testbed, finder| {
            let mut pairs = vec![Vec::new(); 1 + SWEEP_STEPS];
            let mut placements = vec![Vec::new(); 1 + SWEEP_STEPS];
            for sweep in 0..SWEEPS {
                let mut workers = testbed.start_workers()?;
                let batch = workers[1].size(self.probe, trial::BATCH_NS)?.0;
                for (step, length) in [&1].into_iter().chain(&lengths).enumerate() {
                    self.messages.progress("timing", sweep * pairs.len() + step, SWEEPS * pairs.len());
                    placements[step].push(finder.load(testbed, &rules[..*length])?);
                    pairs[step].push(testbed.alternate(&mut workers, batch, PAIRS)?);
                }
            }
            finder.analysis.sweep = Some(self.sum_up(&Figures::of(&pairs), &placements[1..]));
            Ok(())
        })
    }

    fn sum_up(&self, figures: &Figures, placements: &[Vec<Placement>]) -> Sweep {
        let step = |(index, sweeps): (usize, &Vec<Placement>)| Step {
            entries: sweeps[0].entries,
            timed_rule_ns: rounded(figures.rules_of(index).estimate().mean),
            predicted_misses: rounded(mean(&sweeps.iter().map(|one| one.predicted_misses as f64).collect::<Vec<_>>())),
        };
        let steps: Vec<Step> = placements.iter().enumerate().map(step).collect();
        // A full set has no way to spare for the syscall's own data.
        let has_full_set = |one: &Placement| one.populations.iter().any(|lines| *lines >= self.geometry.ways);
        let overflows_all = |one: &Placement| one.predicted_misses == one.populations.iter().sum::<u64>();
        let first = placements.iter().find(|sweeps| sweeps.iter().any(has_full_set));
        let last = placements.iter().find(|sweeps| sweeps.iter().all(overflows_all)).or(placements.last());
        Sweep {
            cliff: Cliff::find(&steps.iter().map(|step| (step.entries, step.timed_rule_ns)).collect::<Vec<_>>()),
            predicted_range: first.zip(last).map(|(first, last)| [first[0].entries, last[0].entries]),
            steps,
        }
    }
}

impl AddressFinder<'_> {
    fn load(&mut self, testbed: &mut Testbed, rules: &[Rule]) -> anyhow::Result<Placement> {
        let (outcomes, analyser, analysis) = (testbed.load(rules)?, self.analyser, &mut self.analysis);
        let traced = self.allocations.as_mut().map_err(|error| anyhow::anyhow!("{error:#}"));
        let (source, addresses) =
            match (analyser.by_kcore(), traced.and_then(|traced| traced.after_load(rules, &outcomes))) {
                (Ok(read), Ok(traced)) if read == traced => (AddressSource::Both, read),
                (Ok(_), Ok(_)) => {
                    bail!("/proc/kcore and the kmalloc tracepoint give different addresses, so neither is trusted")
                }
                (Ok(read), Err(_)) => (AddressSource::Kcore, read),
                (Err(_), Ok(traced)) => (AddressSource::Tracepoint, traced),
                (Err(unread), Err(untraced)) => {
                    analysis.notes = [unread, untraced].map(|error| format!("No addresses: {error:#}.")).to_vec();
                    analysis.notes.dedup();
                    analysis.addresses_from = AddressSource::Modelled;
                    let loaded = rules.iter().zip(&outcomes).filter(|rule| !matches!(rule.1, LoadOutcome::Refused(_)));
                    return Ok(Placement::if_even(
                        entries_of(loaded.map(|rule| rule.0)),
                        analyser.nr,
                        analyser.geometry,
                    ));
                }
            };
        analysis.addresses_from = source;
        Ok(analyser.place(&addresses))
    }
}

/// With each figure that every load has.
fn correlations(loads: &[Load]) -> Vec<TimeCorrelation> {
    let of = |with: &str, figure: fn(&Load) -> Option<f64>| {
        let pairs = loads.iter().map(|load| Some((figure(load)?, load.timed_rule_ns))).collect::<Option<Vec<_>>>()?;
        let found = Correlation::of(&pairs, CONFIDENCE);
        let interval = found.and_then(|found| found.interval).map(|interval| interval.ends().map(rounded));
        Some(TimeCorrelation { with: with.to_owned(), r: found.map(|found| rounded(found.r)), interval })
    };
    let all = [
        of("cacheline_spread", |load| Some(load.placement.cacheline_spread)),
        of("predicted_misses", |load| Some(load.placement.predicted_misses as f64)),
        of("l1d_misses_per_call", |load| load.l1d_misses_per_call),
    ];
    all.into_iter().flatten().collect()
}
