//! One run of the benchmark: each probe in many fresh processes, the probes taking turns.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use systoll_host::fingerprint::Fingerprint;
use systoll_host::loaded::Loaded;
use systoll_stats::mean;
use systoll_store::Printed;

use crate::Probe;
use crate::flood_guard::FloodGuard;
use crate::results::{Measured, Method, ProbeResult, Run, Skipped};
use crate::worker::{Batch, CounterValues, Worker};

/// Short enough that most batches meet no timer tick, and that some fall into a neighbour's pauses.
const BATCH_NS: f64 = 100_000.0;
const FEWEST_BATCHES: usize = 5;
/// Of each probe, in all. A long run gets longer batches, so that its samples still fit into a file.
const MOST_BATCHES: f64 = 200_000.0;
/// Counters need far fewer batches than times do.
const BATCHES_PER_COUNTED: usize = 10;
/// Of each probe, in all; fewer if they would take longer than its batches.
const SINGLE_CALLS: usize = 200_000;

/// Processes and seconds for each probe. A count repeats, so a few short runs are enough, and emulation is slow.
const TIMED_EFFORT: (usize, f64) = (32, 0.7);
const COUNTED_EFFORT: (usize, f64) = (3, 0.006);

/// Names that stand for several probes.
const SETS: [(&str, &[Probe]); 3] = {
    use Probe::*;
    const DATABASE: &[Probe] = &[
        Pread,
        Pwrite,
        Fdatasync,
        IoSubmit,
        Futex,
        EpollWait,
        Semop,
        Semtimedop,
        Getrusage,
        Times,
        ClockGettime,
        Loopback,
    ];
    [
        ("default", &[Getpid, Read, Write, Futex, Stat, OpenClose, ClockGettime]),
        ("database", DATABASE),
        ("all", Probe::ALL),
    ]
};

/// Every probe and every set of them, for `bench --list`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ProbeList {
    pub probes: Vec<ProbeAbout>,
    pub sets: Vec<ProbeSet>,
}

/// A probe, and what its loop does.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ProbeAbout {
    pub probe: Probe,
    pub about: String,
}

/// A name that stands for several probes.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ProbeSet {
    pub name: String,
    pub probes: Vec<Probe>,
}

impl Printed for ProbeList {
    const KIND: &str = "bench-list";
}

pub fn list() -> ProbeList {
    ProbeList {
        probes: Probe::ALL.iter().map(|probe| ProbeAbout { probe: *probe, about: probe.about().to_owned() }).collect(),
        sets: SETS.map(|(name, probes)| ProbeSet { name: name.to_owned(), probes: probes.to_vec() }).into(),
    }
}

fn named(name: &str) -> anyhow::Result<Vec<Probe>> {
    let set = SETS.iter().find(|set| set.0 == name).map(|set| set.1.to_vec());
    set.or_else(|| Some(vec![Probe::named(name)?])).ok_or_else(|| {
        let names: Vec<&str> = Probe::ALL.iter().map(|probe| probe.name()).chain(SETS.map(|set| set.0)).collect();
        anyhow!("there is no probe `{name}`; choose from {}", names.join(", "))
    })
}

/// What a run is to measure, where, and for how long.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub probes: Vec<Probe>,
    pub processes: usize,
    /// For each probe, over all its processes.
    pub seconds: f64,
    pub cpu: Option<usize>,
    pub folder: PathBuf,
    pub tails: bool,
    /// Whether to run probes that audit may log.
    pub allow_logged: bool,
}

/// The wanted CPU, or else the last that is allowed: the first usually takes more interrupts.
pub fn choose_cpu(wanted: Option<usize>) -> anyhow::Result<usize> {
    let allowed = systoll_linux::process::allowed_cpus()?;
    let (first, last) = allowed.first().zip(allowed.last()).context("no CPU is allowed")?;
    let cpu = wanted.unwrap_or(*last);
    ensure!(allowed.contains(&cpu), "--cpu {cpu}: this process may use {} CPUs, from {first} to {last}", allowed.len());
    Ok(cpu)
}

struct Series {
    batch: Batch,
    /// At the best speed. The empty loop, which no sample includes, would make a very quick probe overshoot.
    most_batches: usize,
    measured: Vec<Measured>,
}

impl Plan {
    /// With the usual effort, for these probes and sets; with no names, for the default set.
    pub fn new(names: &[String], method: Method) -> anyhow::Result<Plan> {
        let mut probes = if names.is_empty() { named("default")? } else { Vec::new() };
        for name in names {
            let new: Vec<Probe> = named(name)?.into_iter().filter(|probe| !probes.contains(probe)).collect();
            probes.extend(new);
        }
        let (processes, seconds) = if method == Method::Timed { TIMED_EFFORT } else { COUNTED_EFFORT };
        Ok(Plan {
            probes,
            processes,
            seconds,
            cpu: None,
            folder: std::env::temp_dir(),
            tails: false,
            allow_logged: false,
        })
    }

    /// `progress` gets the processes done and their total.
    pub fn run(&self, method: Method, progress: &dyn Fn(usize, usize)) -> anyhow::Result<Run> {
        ensure!(self.folder.is_dir(), "--dir {}: no such folder", self.folder.display());
        let started_unix_s = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let (cpu, loaded) = (choose_cpu(self.cpu)?, Loaded::read().ok());
        let fingerprint = Fingerprint::take(Path::new("/"), cpu, loaded.as_ref());

        let (mut all, mut skipped, mut flood_guard) = (Vec::new(), Vec::new(), FloodGuard::new(self.allow_logged));
        for probe in &self.probes {
            match self.size(*probe, cpu, &mut flood_guard) {
                Ok(series) => all.push(series),
                Err(error) => skipped.push(Skipped { probe: probe.name().to_owned(), reason: format!("{error:#}") }),
            }
        }
        if all.is_empty() {
            bail!(
                "no probe can run{}",
                skipped.iter().map(|one| format!("\n    {}: {}", one.probe, one.reason)).collect::<String>()
            );
        }
        for process in 0..self.processes {
            for series in &mut all {
                let measured = self.measure(series, cpu, method).with_context(|| series.batch.probe)?;
                series.measured.push(measured);
            }
            progress(process + 1, self.processes);
        }
        Ok(Run {
            method,
            label: None,
            started_unix_s,
            cpu,
            fingerprint,
            results: all.iter().map(|series| ProbeResult::of(series.batch, &series.measured)).collect(),
            skipped,
            counters_missing: all[0].measured.first().and_then(|first| first.counted.missing.clone()),
            cacheline_spread: None,
        })
    }

    /// A run that also notes where this boot has put the rules.
    pub(crate) fn run_for_campaign(&self, method: Method, progress: &dyn Fn(usize, usize)) -> anyhow::Result<Run> {
        let run = self.run(method, progress)?;
        Ok(Run { cacheline_spread: crate::addresses::cacheline_spread(&run.fingerprint), ..run })
    }

    fn size(&self, probe: Probe, cpu: usize, flood_guard: &mut FloodGuard) -> anyhow::Result<Series> {
        let mut worker = Worker::start(cpu, &self.folder, None)?;
        if let Some(risk) = flood_guard.risk_of(probe, &mut worker, &self.folder)? {
            bail!(risk.with_remedy());
        }
        let (batch, batch_ns) = worker.size(probe, BATCH_NS.max(self.seconds * 1e9 / MOST_BATCHES))?;
        Ok(Series { batch, most_batches: self.batches_of(batch_ns), measured: Vec::new() })
    }

    /// How many fit into one process's share of the time.
    fn batches_of(&self, batch_ns: f64) -> usize {
        ((self.seconds * 1e9 / batch_ns).min(2.0 * MOST_BATCHES) as usize / self.processes).max(FEWEST_BATCHES)
    }

    /// At the last process's speed, so that the run keeps to its time on a machine that has slowed down.
    fn next_batches(&self, series: &Series) -> usize {
        let Some(last) = series.measured.last() else { return series.most_batches };
        let calls_ns: Vec<f64> = last.samples.iter().map(|sample| sample.call_ns).collect();
        self.batches_of(mean(&calls_ns) * series.batch.calls as f64).min(series.most_batches)
    }

    fn measure(&self, series: &Series, cpu: usize, method: Method) -> anyhow::Result<Measured> {
        let (batch, batches) = (series.batch, self.next_batches(series));
        let mut worker = Worker::start(cpu, &self.folder, None)?;
        let samples = worker.time(batch, batches)?;
        let single_calls = (SINGLE_CALLS / self.processes).min(batches * batch.calls as usize);
        let single_calls_ns = if self.tails { worker.single_calls(batch.probe, single_calls)? } else { Vec::new() };
        let counted = match method {
            Method::Timed => worker.count(batch, batches.div_ceil(BATCHES_PER_COUNTED))?,
            Method::Counted => CounterValues { running_share: 1.0, ..CounterValues::default() },
        };
        Ok(Measured { samples, counted, single_calls_ns })
    }
}
