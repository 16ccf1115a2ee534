//! Init's part in the churn: it starts the actors, takes the records and makes allocations fail.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::mount::{MountFlags, mount};
use systoll_guest::inside::HostPort;
use systoll_linux::audit::{Client, Daemon, Setting};

use super::actors::{self, Act, Actor, MARK, MORTAL, ONCE_DELETED, STEADY, STEADY_PER_LOOP, WHILE_LOADED};
use super::log::Log;
use super::{Job, Outcome};
use crate::kcore::Kernel;

const FAILSLAB: &str = "/debug/failslab";
/// The kernel counts its failures down from this.
const FAILURES_ALLOWED: u64 = 1_000_000_000;
/// Where x86_64 puts them. The fast path's is the only one.
const MODULES: Range<u64> = 0xffff_ffff_a000_0000..0xffff_ffff_ff00_0000;
const INDEX_STATE: &str = "/sys/module/systoll_fastpath/parameters/index";
const LOOK_EVERY: Duration = Duration::from_millis(20);
const LOOPS: &str = "syscall loops";
const TOGGLES: &str = "times a rule was added, fired and deleted";

fn set_failslab(name: &str, value: impl ToString) -> anyhow::Result<()> {
    fs::write(format!("{FAILSLAB}/{name}"), value.to_string()).with_context(|| format!("{FAILSLAB}/{name}"))
}

/// Only what the index's worker allocates can fail. The kernel writes its records below a frame of the module too.
fn prepare_failures(worker: Range<u64>, logging: Range<u64>) -> anyhow::Result<()> {
    fs::create_dir("/debug")?;
    mount("debug", "/debug", "debugfs", MountFlags::empty(), None)?;
    [
        ("require-start", worker.start),
        ("require-end", worker.end),
        ("reject-start", logging.start),
        ("reject-end", logging.end),
        ("times", FAILURES_ALLOWED),
        ("verbose", 0),
        ("ignore-gfp-wait", 0),
    ]
    .into_iter()
    .try_for_each(|(name, value)| set_failslab(name, value))
}

/// Counts the marked calls that have arrived, by kind.
fn take_records(daemon: &Daemon, marked: &mut BTreeMap<u64, u64>) -> anyhow::Result<()> {
    let (mut records, mark) = (Vec::new(), format!(" a0={MARK:x} a1="));
    daemon.collect(&mut records)?;
    let kinds = records.iter().filter_map(|(_, text)| text.split_once(&mark)?.1.split(' ').next()?.parse().ok());
    kinds.for_each(|kind| *marked.entry(kind).or_default() += 1);
    Ok(())
}

fn act_until(end: Instant, seed: u64, mut act: Act) -> anyhow::Result<u64> {
    let (mut actor, mut times) = (Actor::new(seed)?, 0);
    while Instant::now() < end {
        act(&mut actor)?;
        times += 1;
    }
    Ok(times)
}

pub fn inside(job: Job, host: &HostPort) -> anyhow::Result<Outcome> {
    let (audit, daemon, kernel) = (Client::open()?, Client::open()?.into_daemon()?, Kernel::open()?);
    let mut log = Log::open()?;
    audit.set(Setting::BacklogLimit, 0)?;
    audit.set(Setting::Enabled, 1)?;
    systoll_guest::inside::load_selinux_policy("/selinux".as_ref(), &job.policies[0])?;
    let symbol = |name: &str| kernel.symbol(name).with_context(|| format!("this kernel has no {name}"));
    prepare_failures(
        if job.has_module { MODULES } else { symbol("audit_index_rebuild")? },
        symbol("__audit_syscall_exit")?,
    )?;
    actors::load_steady_rules(&audit)?;
    let mut acts = vec![
        (LOOPS, actors::syscall_loop()),
        (LOOPS, actors::syscall_loop()),
        (TOGGLES, actors::toggle()?),
        ("other rules added or deleted", actors::shuffle()?),
        ("directories removed under their rules", actors::doom(0)?),
        ("directories removed under their rules", actors::doom(1)?),
        ("policy reloads", actors::reload(job.policies)),
    ];

    acts.extend(job.has_module.then(|| ("times the module was turned off and on", actors::switch())));
    let pointer = (!job.has_module).then(|| symbol("audit_index")).transpose()?;
    let has_index = || match &pointer {
        None => anyhow::Ok(fs::read(INDEX_STATE).is_ok_and(|state| state == b"current\n")),
        Some(pointer) => Ok(kernel.word(pointer.start)? != 0),
    };
    let (start, mut outcome, mut marked) = (Instant::now(), Outcome::default(), BTreeMap::new());
    let end = start + Duration::from_secs(job.seconds);
    let threads: Vec<_> = (acts.into_iter().zip(100 * job.seed..))
        .map(|((deed, act), seed)| (deed, std::thread::spawn(move || act_until(end, seed, act))))
        .collect();
    // With a fair share of the CPUs, this thread can fall behind for good. The actors keep their priority.
    rustix::process::setpriority_process(None, -20)?;
    while threads.iter().any(|(_, thread)| !thread.is_finished()) {
        // For five seconds in twenty.
        set_failslab("probability", if start.elapsed().as_secs() % 20 >= 15 { 10 } else { 0 })?;
        outcome.looks[usize::from(has_index()?)] += 1;
        take_records(&daemon, &mut marked)?;
        log.read_on()?;
        host.step_is_done();
        std::thread::sleep(LOOK_EVERY);
    }
    set_failslab("probability", 0)?;
    let mut deeds: BTreeMap<&str, u64> = BTreeMap::new();
    for (deed, thread) in threads {
        *deeds.entry(deed).or_default() += thread.join().unwrap().context(deed)?;
    }

    // The module builds its index when a call finds it outdated.
    actors::syscall_loop()(&mut Actor::new(0)?)?;
    *deeds.entry(LOOPS).or_default() += 1;
    // Longer than the worker waits before it tries again.
    std::thread::sleep(Duration::from_secs(5));
    take_records(&daemon, &mut marked)?;
    let due = [
        ("calls under a rule that stayed", STEADY, deeds[LOOPS] * STEADY_PER_LOOP),
        ("calls right after their rule was added", WHILE_LOADED, deeds[TOGGLES]),
        ("calls right after their rule was deleted", ONCE_DELETED, 0),
    ];
    let failures_left: u64 = fs::read_to_string(format!("{FAILSLAB}/times"))?.trim().parse()?;
    Ok(Outcome {
        cpus: std::thread::available_parallelism()?.get(),
        marked: due.map(|(name, kind, due)| (name.to_owned(), due, marked.get(&kind).copied().unwrap_or(0))).into(),
        deeds: deeds.into_iter().map(|(deed, times)| (deed.to_owned(), times)).collect(),
        failed_allocations: FAILURES_ALLOWED - failures_left,
        has_index_at_end: has_index()?,
        undead_rules: audit.rules()?.iter().filter(|rule| String::from_utf8_lossy(rule).contains(MORTAL)).count(),
        reports: log.reports(job.has_module)?,
        ..outcome
    })
}
