//! Calibrating the cost model: on synthetic sets in a trial, or on whatever rules are loaded.

use std::path::Path;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use systoll_host::loaded::{self, Loaded};
use systoll_rules::calibration::{Calibration, Fixed, Observed};
use systoll_rules::calls::Kernels;
use systoll_rules::cost::{Caller, Model};
use systoll_rules::rule::{List, UNSET};
use systoll_rules::set::RuleSet;
use systoll_rules::source::Source;
use systoll_rules::target::Target;
use systoll_store::Stored;

use crate::Probe;
use crate::results::Run;
use crate::trial::Timings;

/// Close together where CPUs have their cliff.
const LENGTHS: [usize; 13] = [1, 2, 4, 8, 16, 24, 36, 48, 64, 80, 96, 128, 192];
/// One rule in so many is entered.
const ENTERED_EVERY: [Option<usize>; 3] = [None, Some(4), Some(1)];

/// The file that `--calibrate` writes.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct CalibrationFile(pub Calibration);

/// That of the file, or else the one that is built in.
pub fn open(file: Option<&Path>) -> anyhow::Result<Calibration> {
    Ok(file.map(systoll_store::open::<CalibrationFile>).transpose()?.map_or_else(Calibration::default, |file| file.0))
}

impl Stored for CalibrationFile {
    const FORMAT: &str = "systoll-calibration";

    fn check(&self) -> anyhow::Result<()> {
        ensure!(self.0.is_sound(), "its lengths and costs do not rise");
        let works = self.0.lengths.iter().flat_map(|length| &length.costs).map(|work| work.instructions_per_entry);
        // Times are divided by the steps between these.
        let mut counts = self.0.lengths.iter().map(|length| length.entries).chain(works);
        ensure!(
            counts.all(|count| count == 0.0 || (1e-9..1e12).contains(&count)),
            "it has a count that no trial gives"
        );
        Ok(())
    }
}

/// Lists that know nothing of any real set. Each begins like the next longer one, which makes them quick to load.
pub fn synthetic_sources() -> Vec<Source> {
    let line = |index: usize, every: Option<usize>| match every
        .filter(|every| index.is_multiple_of(*every))
        .map(|every| index / every % 4)
    {
        None => format!("-a always,exit -F arch=b64 -S mount -F uid={index} -k passed\n"),
        Some(0 | 2) => format!("-w /systoll/{index}/ -p wa -k tree\n"),
        Some(1) => format!("-a always,exit -F uid={} -S all -k id\n", 2000 + index),
        Some(_) => format!("-a always,exit -F arch=b64 -S all -F euid={} -k ids\n", 2000 + index),
    };
    let texts = ENTERED_EVERY
        .iter()
        .flat_map(|every| LENGTHS.map(|length| (0..length).map(|index| line(index, *every)).collect::<String>()));
    texts.filter_map(|text| Source::from_text("a calibration set", &text).ok()).collect()
}

/// `sets` are the synthetic ones, each with its index in the trial. `None` if every probe looks up a name.
pub fn from_trial(
    cpu: String,
    sets: &[(usize, &RuleSet)],
    target: &Target,
    probes: &[Probe],
    timings: &Timings,
) -> Option<Calibration> {
    let (tables, reference) = (target.call_tables(Kernels::Target), Calibration::default());
    let nameless =
        probes.iter().zip(&timings.figures).filter(|(probe, _)| !matches!(probe, Probe::Stat | Probe::OpenClose));
    let mut observed = Vec::new();
    for (probe, figures) in nameless {
        let nr = tables[0].abi.call_number(probe.name())?;
        observed.extend(sets.iter().map(|(index, set)| {
            let cost = Model::new(set, target, &tables, &reference).of_call(set, nr, Caller::Service);
            Observed {
                timed_ns: figures.rules_of(*index).estimate().mean,
                entries: cost.entries_walked as f64,
                instructions: cost.work(),
            }
        }));
    }
    let above_unaudited = |wanted: Probe| {
        let (_, figures) = probes.iter().zip(&timings.figures).find(|(probe, _)| **probe == wanted)?;
        Some((figures.floor.estimate().mean - figures.unaudited_ns).max(0.0))
    };
    let fixed = above_unaudited(Probe::Getpid).map(|call_ns| Fixed {
        call_ns,
        name_ns: above_unaudited(Probe::Stat)
            .map_or(Fixed::REFERENCE.scaled_to(call_ns).name_ns, |ns| (ns - call_ns).max(0.0)),
    });
    Some(Calibration { fixed, ..Calibration::from_trial(cpu, &observed)? })
}

/// By getpid and the invalid call, which do no work of their own. `None` if neither was timed under any rule.
pub fn from_loaded_rules(loaded: &Loaded, run: &Run) -> Option<Calibration> {
    let (set, target) = loaded.set().zip(loaded::running_target()).filter(|_| loaded.status.enabled != 0)?;
    let (tables, reference) = (target.call_tables(Kernels::Target), Calibration::default());
    let model = Model::new(&set, &target, &tables, &reference);
    let caller = if loaded::login_id() == UNSET { Caller::RootDaemon } else { Caller::LoggedIn };
    let calls = [(Probe::Getpid, tables[0].abi.call_number("getpid")?), (Probe::Invalid, Probe::INVALID_NUMBER)];
    let observed = calls.into_iter().filter_map(|(probe, nr)| {
        let timed_ns = run.results.iter().find(|result| result.probe == probe.name())?.quiet_ns;
        let cost = model.of_call(&set, nr, caller);
        (cost.entries_walked > 0).then_some(Observed {
            timed_ns,
            entries: cost.entries_walked as f64,
            instructions: cost.work(),
        })
    });
    // A rule on the task list may have left the probes without a context, and so without a walk.
    let has_context = !set.rules().any(|rule| rule.list == List::Task);
    let ways = run.fingerprint.cpu.caches.get("l1d").and_then(|cache| cache.ways).map(|ways| ways as f64);
    Calibration::from_loaded_rules(
        run.fingerprint.cpu_name(),
        ways,
        &observed.filter(|_| has_context).collect::<Vec<_>>(),
    )
}
