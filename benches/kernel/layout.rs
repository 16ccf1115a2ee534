//! What loading a set costs, where its entries land in the L1 cache, and how large its index is.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use systoll_guest::Clock;
use systoll_guest::inside::HostPort;
use systoll_host::scratch::ScratchRoot;
use systoll_linux::audit::{Client, Setting};
use systoll_linux::script::Script;
use systoll_rules::abi::Abi;

use crate::Args;
use crate::common::{report_goal, synthetic};
use crate::inputs::{self, Set};
use crate::inside::{self, STAGE};
use crate::kcore::Kernel;

pub const ROLE: &str = "layout";
const CACHE_SETS: usize = 64;
const LINE_BYTES: u64 = 64;
/// The fewest of a current x86 server.
const WAYS: usize = 8;
const MOST_SLOWER: f64 = 2.0;

#[derive(Serialize, Deserialize)]
pub struct Job {
    stage: ScratchRoot,
    rules: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub struct Loaded {
    entries: Vec<u64>,
    index_bytes: Option<u64>,
    /// Until the index is in use. The pause before its build counts as one instruction a nanosecond.
    load_instructions: u64,
}

/// Waits for the index, and gives its address. A kernel without the patch has none.
fn await_index(kernel: &Kernel, pointer: Option<u64>) -> anyhow::Result<Option<u64>> {
    let (Some(pointer), start) = (pointer, Instant::now()) else { return Ok(None) };
    while kernel.word(pointer)? == 0 {
        ensure!(start.elapsed() < Duration::from_secs(10), "no index was built");
        std::thread::sleep(Duration::from_micros(200));
    }
    kernel.word(pointer).map(Some)
}

/// So that both ABIs are indexed. Audit is off again afterwards: records would hide the cost of the load.
fn make_32_bit_call(
    audit: &Client,
    any_rule: &[u8],
    settle: impl Fn() -> anyhow::Result<Option<u64>>,
) -> anyhow::Result<()> {
    audit.set(Setting::Enabled, 1)?;
    audit.add_rule(any_rule)?;
    settle()?;
    inside::run(&Script { steps: vec![inside::call(Abi::I386, "getpid", &[])], data: Vec::new() })?;
    audit.delete_rule(any_rule)?;
    audit.set(Setting::Enabled, 0)?;
    settle().map(drop)
}

pub fn inside(job: Job, _: &HostPort) -> anyhow::Result<Loaded> {
    let (audit, kernel) = (Client::open()?, Kernel::open()?);
    let pointer = kernel.symbol("audit_index").map(|symbol| symbol.start);
    job.stage.build_in(Path::new(STAGE), b"")?;
    let any_rule = inside::encoded(&Set::new("", systoll_referee::count::FLOOR_RULES));
    make_32_bit_call(&audit, &any_rule[0], || await_index(&kernel, pointer))?;

    let start = Instant::now();
    job.rules.iter().try_for_each(|rule| audit.add_rule(rule))?;
    let index = await_index(&kernel, pointer)?;
    let load_instructions = start.elapsed().as_nanos() as u64;
    // The index starts with its size.
    let (entries, index_bytes) = (kernel.exit_list()?, index.map(|index| kernel.word(index)).transpose()?);
    Ok(Loaded { entries, index_bytes, load_instructions })
}

fn populations(entries: &[u64]) -> [usize; CACHE_SETS] {
    let mut sets = [0; CACHE_SETS];
    entries.iter().for_each(|address| sets[(address / LINE_BYTES) as usize % CACHE_SETS] += 1);
    sets
}

fn show_populations(name: &str, sets: &[usize; CACHE_SETS]) {
    let (used, fullest) = (sets.iter().filter(|entries| **entries > 0).count(), sets.iter().max().unwrap());
    println!("  {name}: {used} of {CACHE_SETS} sets used, {fullest} entries in the fullest");
    for half in sets.chunks(CACHE_SETS / 2) {
        println!("   {}", half.iter().map(|entries| format!("{entries:>4}")).collect::<String>());
    }
}

pub fn check(args: &Args) -> anyhow::Result<bool> {
    let guests = inputs::stock_and_indexed(args, ROLE)?;
    let on_exit_list = |set: &Set| set.rules().iter().filter(|rule| rule.is_on_exit_list()).count();
    let longest = inputs::corpus(args).into_iter().max_by_key(on_exit_list).unwrap();
    let mut all_met = true;
    for set in [longest, Set::new("5000 rules like real ones", synthetic::rules(5000, 1)), inputs::unrelated(5000)] {
        let job = Job { stage: set.stage(), rules: inside::encoded(&set) };
        let loaded: Vec<Loaded> =
            inputs::at_once(&guests, |guest| Ok(guest.run(&job, Clock::Instructions, "selinux=0", &|_| {})?))?;
        let (stock, indexed) = (&loaded[0], &loaded[1]);
        println!("\n{}: {} rules, {} on the exit list", set.name, job.rules.len(), indexed.entries.len());
        println!("  the index takes {} KiB for both ABIs", indexed.index_bytes.unwrap_or_default().div_ceil(1024));
        let [before, after] = [stock, indexed].map(|loaded| populations(&loaded.entries));
        show_populations("stock", &before);
        show_populations("patched", &after);
        if indexed.entries.len() <= CACHE_SETS * WAYS / 2 {
            // Entries land at random, so once in a while one set does overflow.
            let [before, after] =
                [before, after].map(|sets| sets.iter().filter(|entries| **entries > WAYS).sum::<usize>());
            let line =
                format!("  entries in sets that hold more than {WAYS}: {before} → {after} (target a fifth of all)");
            all_met &= report_goal(line, 5 * after <= indexed.entries.len());
            continue;
        }
        all_met &= report_goal("  every cache set is used".to_owned(), !after.contains(&0));
        let [before, after] = [stock, indexed].map(|loaded| loaded.load_instructions as f64 / 1e6);
        let ratio = after / before;
        let line = format!(
            "  loading: {before:.0} → {after:.0} million instructions, {ratio:.2} times (target {MOST_SLOWER})"
        );
        all_met &= report_goal(line, ratio <= MOST_SLOWER);
    }
    Ok(all_met)
}
