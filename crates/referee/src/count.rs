//! `audit cost --guest`: instructions per call, counted under emulation.

use serde::{Deserialize, Serialize};
use systoll_guest::{Clock, Error, Guest};
use systoll_host::scratch::ScratchRoot;
use systoll_linux::script::Step;
use systoll_rules::abi::Machine;
use systoll_rules::cost::Caller;
use systoll_rules::source::Source;

use crate::job::{self, Answer, Fixture, FixtureKind, HOME, Probe, ProbeResult, Round, Versions};
use crate::script::Calls;

/// One rule about another call: the least that a stock kernel with any rule can cost.
pub const FLOOR_RULES: &str = "-a always,exit -F arch=b64 -S mount\n";
/// They make a count the same on every boot.
const KERNEL_ARGS: &str = "mitigations=off nokaslr";
/// One file in each bucket of the inode hash, so that the count is the mean over them.
const FILES: usize = 32;
/// The loop runs for both numbers of laps. Their difference leaves out the cost of reading the clock.
const LAPS: [u64; 2] = [1, 3];
/// The least of so many runs leaves out timer interrupts.
const RUNS: usize = 5;

/// The instructions that one call takes under emulation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Count {
    pub call: String,
    /// With some 20 of the loop around the call.
    pub counted_instructions: f64,
    /// Above the floor.
    pub counted_rule_instructions: f64,
    /// Whether the set logs the call, so that the count includes writing its records.
    pub logged: bool,
}

/// A name, and the syscalls that are made in turn for it.
pub type Loop = (&'static str, &'static [&'static str]);

/// The instructions per call under each set, and under the floor's one rule.
pub struct Counted {
    pub versions: Versions,
    pub floor: Vec<Count>,
    /// For each set, in the order of the loops.
    pub sets: Vec<Vec<Count>>,
}

fn probe(machine: Machine, calls: &[&str], laps: u64, run: usize) -> Probe {
    const CLOCK_MONOTONIC_RAW: u64 = 4;
    const FUTEX_WAKE_PRIVATE: u64 = 129;
    let at_cwd = 100u64.wrapping_neg();
    let mut script = Calls::native(machine);
    let [start, end] = [(); 2].map(|()| script.bytes(&[0; 16]));
    let buffer = script.bytes(&[0; 256]);
    let id = Caller::SERVICE_ID.into();
    ["setresgid", "setresuid"].iter().for_each(|name| script.prepare(name, &[id; 3]));
    if calls.contains(&"epoll_wait") {
        script.prepare("epoll_create1", &[0]);
    }

    let paths: Vec<String> = (0..FILES).map(|index| format!("{HOME}/{index:02}")).collect();
    script.prepare("clock_gettime", &[CLOCK_MONOTONIC_RAW, start]);
    for path in &paths {
        let path = script.string(path);
        for name in calls {
            // The agent gives every probe /dev/null as descriptor 1 and /dev/zero as 2.
            let [a0, a1, a2] = match *name {
                "futex" => [buffer, FUTEX_WAKE_PRIVATE, 1],
                "read" => [2, buffer, 1],
                "write" => [1, buffer, 1],
                "epoll_wait" => [3, buffer, 1],
                "newfstatat" => [at_cwd, path, buffer],
                "openat" => [at_cwd, path, 0],
                _ => [3, 0, 0],
            };
            let nr = script.number(name);
            script.steps.push(Step::Call { nr, args: [a0, a1, a2, 0, 0, 0] });
        }
    }
    let body = (FILES * calls.len()) as u64;
    script.steps.push(Step::Repeat { steps: body, times: laps });
    script.prepare("clock_gettime", &[CLOCK_MONOTONIC_RAW, end]);
    // Only the last time round counts. The others warm the kernel's caches, and keep the runs out of step with its tick.
    script.steps.push(Step::Repeat { steps: body + 3, times: 2 + run as u64 });
    let fixtures = paths
        .iter()
        .filter(|_| calls[0].ends_with("at"))
        .map(|path| Fixture::new(path, FixtureKind::Program))
        .collect();
    Probe { fixtures, script: script.script, read_back: 32, ..Probe::default() }
}

fn elapsed(observed: &ProbeResult) -> Option<i64> {
    let words: Vec<i64> = observed.data.as_chunks().0.iter().map(|word| i64::from_le_bytes(*word)).collect();
    let [start_s, start_ns, end_s, end_ns] = words[..] else { return None };
    Some((end_s - start_s) * 1_000_000_000 + end_ns - start_ns).filter(|elapsed| *elapsed > 0)
}

/// Counts every loop under each set, in one guest. Each set gets its own scratch root, and is read as with `-i`.
pub fn count(
    guest: &Guest,
    loops: &[Loop],
    sets: &[(&Source, &ScratchRoot)],
    progress: &dyn Fn(usize, usize),
) -> Result<Counted, Error> {
    let machine = guest.machine()?;
    let probes: Vec<Probe> = loops
        .iter()
        .flat_map(|(_, calls)| LAPS.map(|laps| (0..RUNS).map(move |run| probe(machine, calls, laps, run))))
        .flatten()
        .collect();
    let texts = sets
        .iter()
        .map(|(source, scratch_root)| (job::unlocked(&job::rules_text(source, true)), (*scratch_root).clone()));
    let floor = (FLOOR_RULES.to_owned(), ScratchRoot::for_sources(&[], &Default::default()));
    let rounds: Vec<Round> = [floor]
        .into_iter()
        .chain(texts)
        .map(|(rules, scratch_root)| Round::new(scratch_root, rules, probes.clone()))
        .collect();
    let (versions, results): Answer =
        guest.run(&rounds, Clock::Instructions, KERNEL_ARGS, &|done| progress(done, rounds.len() * probes.len()))?;

    let counts = results.iter().map(|round| {
        let per_call = round.probes.chunks(LAPS.len() * RUNS).zip(loops).map(|(runs, (name, _))| {
            let least = |runs: &[ProbeResult]| {
                runs.iter()
                    .filter_map(elapsed)
                    .min()
                    .ok_or_else(|| Error::Job(format!("the {name} loop did not finish")))
            };
            let instructions =
                (least(&runs[RUNS..])? - least(&runs[..RUNS])?) as f64 / ((LAPS[1] - LAPS[0]) * FILES as u64) as f64;
            let logged = runs[RUNS].events >= runs[0].events + FILES;
            Ok(Count {
                call: (*name).to_owned(),
                counted_instructions: instructions.round(),
                counted_rule_instructions: 0.0,
                logged,
            })
        });
        per_call.collect::<Result<Vec<Count>, Error>>()
    });
    let mut sets = counts.collect::<Result<Vec<_>, Error>>()?;
    let floor = sets.remove(0);
    for (count, floor) in sets.iter_mut().flat_map(|set| set.iter_mut().zip(&floor)) {
        count.counted_rule_instructions = count.counted_instructions - floor.counted_instructions;
    }
    Ok(Counted { versions, floor, sets })
}
