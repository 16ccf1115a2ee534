//! What probes cost, found by putting the same kinds on a function of ours that does nothing.

use std::fs::File;
use std::rc::Rc;

use anyhow::{Context, ensure};
use systoll_linux::empty_functions::FirstInstruction;
use systoll_linux::perf::{Recorder, Subject};
use systoll_measure::flood_guard::{FloodGuard, Risk};
use systoll_trace::ordered_events::Round;
use systoll_trace::overhead::{median_ns, this_thread};
use systoll_trace::probes::{Installer, ProbePoint, ProbedFunction, ReturnMethod};
use systoll_trace::scope::refusal;
use systoll_trace::session::Consumer;
use systoll_trace::symbols::maps::Mapping;
use systoll_trace::symbols::names::KernelFunctions;

use super::calls::{Calls, Overhead};

const BATCH: usize = 20;
const BATCHES: usize = 50;

fn empty_function(first_instruction: FirstInstruction, like: &ProbedFunction) -> anyhow::Result<ProbedFunction> {
    let address = first_instruction.empty_function() as usize as u64;
    let mappings = Mapping::all_of(std::process::id() as i32);
    let own = mappings
        .iter()
        .find(|mapping| mapping.addresses.contains(&address))
        .context("cannot find systoll's own code")?;
    let file = Rc::new(own.open(std::process::id() as i32).map_or_else(|| File::open("/proc/self/exe"), Ok)?);
    let place =
        |more: u64| ProbePoint::User { file: file.clone(), offset: address - own.addresses.start + own.offset + more };
    let returns =
        (like.return_method == ReturnMethod::ReturnInstructions).then(|| place(first_instruction.return_offset()));
    Ok(ProbedFunction {
        entry: place(0),
        returns: returns.into_iter().collect(),
        loops_to_start: false,
        ..like.clone()
    })
}

/// Only a probe in the kernel is calibrated by syscalls.
pub fn risk(like: &ProbedFunction, flood_guard: &mut FloodGuard) -> Option<Risk> {
    like.first_instruction
        .is_none()
        .then(|| flood_guard.risk_of_own(&["getppid"], None, || _ = rustix::process::getppid()))?
}

pub fn calibrate(like: &ProbedFunction, installer: &mut Installer<'_>) -> anyhow::Result<Overhead> {
    let (function, call): (ProbedFunction, &dyn Fn()) = match like.first_instruction {
        Some(first_instruction) => (empty_function(first_instruction, like)?, &move || {
            std::hint::black_box(first_instruction.empty_function())()
        }),
        None => {
            let kernel = KernelFunctions::read()?;
            let name = kernel.of_syscall("getppid").first().copied().context("cannot find the kernel's getppid")?;
            (ProbedFunction::in_kernel(name, like.return_method == ReturnMethod::NotTimed), &|| {
                _ = rustix::process::getppid()
            })
        }
    };
    let call_ns = || median_ns(BATCHES, BATCH, call);
    let (plain_ns, functions) = (call_ns(), [function]);
    let mut recorder =
        Recorder::open(&installer.sources(&functions)?, &Subject::Threads(vec![this_thread()])).map_err(refusal)?;
    recorder.enable()?;
    let probed_ns = call_ns();
    recorder.disable()?;
    let unknown = [Overhead::default()];
    let mut calls = Calls::new(&functions, &unknown, None);
    recorder.drain_all(|record| calls.consume(record));
    calls.drained(Round::Last);
    let tally = &calls.tallies[0];
    ensure!(
        tally.calls > 0 && (tally.raw.count() > 0 || like.return_method == ReturnMethod::NotTimed),
        "a probe on a known function did not fire"
    );
    Ok(Overhead {
        floor_ns: tally.raw.median_ns(),
        spread_ns: tally.raw.quantile_ns(0.9) - tally.raw.quantile_ns(0.1),
        call_ns: (probed_ns - plain_ns) as u64,
    })
}
