//! Runs one target under libFuzzer. `scripts/fuzz` builds it, and sets its variables.
//!
//! A panic does not end the run: the shortest input for each place that panics is saved, so one run finds several
//! faults. Time is the CPU's, so that a busy machine neither cuts a run short nor makes an input seem to hang.
#![no_main]

mod json;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;
use std::{env, fs, panic, process, thread};

use libfuzzer_sys::{Corpus, fuzz_mutator, fuzz_target, fuzzer_mutate};
use rustix::process::{Signal, getpid, kill_process};
use systoll_fuzz::{TARGETS, Target};

const MOST_SECONDS_PER_INPUT: u64 = 20;

static TARGET: LazyLock<(&str, Target)> = LazyLock::new(|| {
    let name = variable("FUZZ_TARGET");
    TARGETS.into_iter().find(|target| target.0 == name).expect("FUZZ_TARGET names a target")
});
static INPUTS: AtomicU64 = AtomicU64::new(0);
/// The place and the message of the present input's first panic.
static PANIC: Mutex<Option<(String, String)>> = Mutex::new(None);
/// By place.
static SHORTEST: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use scripts/fuzz"))
}

fn cpu_seconds() -> u64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let user_and_system = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>() / rustix::param::clock_ticks_per_second()
}

/// libFuzzer saves the present input on an abort, and prints its figures and ends on SIGUSR1.
fn watch_time(seconds: u64) {
    let (mut input, mut since) = (0, 0);
    loop {
        thread::sleep(Duration::from_millis(500));
        let (now, inputs) = (cpu_seconds(), INPUTS.load(Ordering::Relaxed));
        if inputs != input {
            (input, since) = (inputs, now);
        } else if now - since > MOST_SECONDS_PER_INPUT {
            eprintln!("an input has taken more than {MOST_SECONDS_PER_INPUT} s");
            process::abort();
        }
        if now >= seconds {
            kill_process(getpid(), Signal::USR1).unwrap();
        }
    }
}

fn start() {
    let (_, seconds) = (*TARGET, variable("FUZZ_SECONDS").parse().expect("FUZZ_SECONDS is a number"));
    thread::spawn(move || watch_time(seconds));
    panic::set_hook(Box::new(|info| {
        let place = info.location().map(|at| format!("{}-{}", at.file().replace('/', "-"), at.line()));
        PANIC.lock().unwrap().get_or_insert_with(|| (place.unwrap_or_default(), info.to_string()));
    }));
}

fn run(input: &[u8]) -> Corpus {
    INPUTS.fetch_add(1, Ordering::Relaxed);
    let _ = panic::catch_unwind(|| TARGET.1(input));
    let Some((place, message)) = PANIC.lock().unwrap().take() else { return Corpus::Keep };
    let mut shortest = SHORTEST.lock().unwrap();
    if shortest.get(&place).is_none_or(|length| input.len() < *length) {
        let folder = PathBuf::from(variable("FUZZ_FINDINGS"));
        let saved = fs::write(folder.join(&place), input).and(fs::write(folder.join(format!("{place}.txt")), message));
        saved.unwrap_or_else(|_| process::abort());
        shortest.insert(place, input.len());
    }
    Corpus::Reject
}

fuzz_target!(init: start(), |input: &[u8]| -> Corpus { run(input) });

fuzz_mutator!(|input: &mut [u8], length: usize, room: usize, seed: u32| {
    let mutated = match TARGET.0 {
        "stored" | "report" => json::mutated(&input[..length], seed),
        "fleet" => json::with_a_line_mutated(&input[..length], seed),
        _ => None,
    };
    match mutated.filter(|text| text.len() <= room) {
        Some(text) => {
            input[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        None => fuzzer_mutate(input, length, room),
    }
});
