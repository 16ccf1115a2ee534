//! The confined timing trial: real nanoseconds under rule sets, on a machine where audit is unused.

mod fence;
pub mod figures;
pub mod schedule;
pub(crate) mod watchdog;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, bail};
use figures::{Figures, Pair};
use rustix::fs::{FlockOperation, flock};
use schedule::Schedule;
use systoll_linux::audit::Client;
use systoll_linux::process;
use systoll_referee::stage::Stage;
use systoll_rules::cost::Caller;
use systoll_rules::rule::{Action, Field, List, Rule, UNSET};
use watchdog::Watchdog;

use crate::Probe;
use crate::loaded::{self, Loaded};
use crate::worker::{Batch, Worker};

/// In the trial's own mount namespace: the files that the rules name, and beside them those of the probes.
const SCRATCH: &str = "/tmp";
const ROOT: &str = "/tmp/root";
const WORK: &str = "/tmp/work";
const NO_PROGRAM: &str = "/dev/null";
/// Of the twin. The shorter the batches, the likelier that both of a pair meet the same noise.
const BATCH_NS: f64 = 50_000.0;
/// One inode for all who can change audit, whatever their mounts, and no file to leave behind.
const LOCK: &str = "/proc/self/ns/pid";

/// What the user must agree to.
pub const TRACES: [&str; 5] = [
    "Audit is turned on for the trial, behind a fence that keeps all calls out of the log, and off again after it.",
    "The fence hides seccomp's records too. Start no auditd and load no rules meanwhile: the load could fail.",
    "Until reboot, new processes get an audit context, which costs a little per call.",
    "Processes that start during the trial can never be audited.",
    "Older processes that hold a context pay for the rules while the trial runs.",
];

pub enum Availability {
    /// Nobody uses audit, and no other trial can start while this is held.
    Free(Permit),
    InUse {
        loaded: Loaded,
        reason: String,
    },
}

pub struct Permit {
    lock: File,
    /// Whether a trial that was killed along with its watchdog has left its rules behind.
    pub has_leftovers: bool,
}

/// It changes nothing.
pub fn availability() -> anyhow::Result<Availability> {
    let lock = File::open(LOCK).with_context(|| format!("cannot open {LOCK}"))?;
    let is_locked = flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok();
    let loaded = Loaded::read().map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ConnectionRefused => anyhow::anyhow!(
            "timing audit rules needs root (CAP_AUDIT_CONTROL), outside any container; `audit cost --guest` counts instructions without"
        ),
        _ => anyhow::anyhow!("this kernel has no audit interface ({error}); `audit cost --guest` counts instructions in a guest"),
    })?;
    if !is_locked {
        bail!("another timing trial is running on this machine; wait until it has ended");
    }
    let has_leftovers = fence::count_own(&loaded) > 0;
    match fence::other_use(&loaded) {
        Some(_) if has_leftovers => bail!(
            "a trial that was killed has left its rules among yours, and its fence HIDES EVERY SYSCALL RECORD; run `auditctl -D`, and load your rules again"
        ),
        Some(reason) => Ok(Availability::InUse { loaded, reason }),
        None => Ok(Availability::Free(Permit { lock, has_leftovers })),
    }
}

pub struct Trial<'a> {
    /// Each highest priority first. Only the exit rules are loaded.
    pub sets: &'a [Vec<Rule>],
    /// Has every path that they name.
    pub stage: &'a Stage,
    pub probes: &'a [Probe],
    pub cpu: usize,
    pub schedule: &'a Schedule,
}

pub struct Timings {
    /// For each probe.
    pub figures: Vec<Figures>,
    /// For each set, the index and the error of each rule that the kernel refused.
    pub refused: Vec<Vec<(usize, String)>>,
    /// Whether the probes ran under the user's login id, which could not be unset.
    pub keeps_login_id: bool,
}

/// With its paths in the scratch root. But the kernel looks up an `exe` even to delete its rule, and anyone's
/// `auditctl -D` would fail on one that only the trial can see.
fn confined(rule: &Rule) -> Rule {
    let mut rule = Stage::moved_under(rule, ROOT);
    for field in &mut rule.fields {
        if let Field::Exe { path, .. } = field {
            NO_PROGRAM.clone_into(path);
        }
    }
    rule
}

impl Trial<'_> {
    /// `progress` gets the loads done and their total.
    pub fn run(&self, permit: Permit, progress: &(dyn Fn(usize, usize) + Sync)) -> anyhow::Result<Timings> {
        // Mounts, group and CPU belong to a thread, so the rest of the program keeps its own.
        let conducted = std::thread::scope(|scope| scope.spawn(|| self.conduct(&permit, progress)).join());
        conducted.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn conduct(&self, permit: &Permit, progress: &dyn Fn(usize, usize)) -> anyhow::Result<Timings> {
        if permit.has_leftovers {
            fence::withdraw(&Client::open()?, false)?;
        }
        self.make_scratch().context("cannot make a private scratch root, which needs CAP_SYS_ADMIN and a /tmp")?;
        let keeps_login_id =
            loaded::login_id() != UNSET && fs::write("/proc/thread-self/loginuid", UNSET.to_string()).is_err();
        // The user may have thought about it for a long time.
        if let Some(reason) = fence::other_use(&Loaded::read()?) {
            bail!("audit has come into use: {reason}");
        }
        let mut watchdog = Watchdog::start(permit.lock.try_clone()?)?;
        let timings = self.time_all(&mut watchdog, progress);
        watchdog.finish()?;
        Ok(Timings { keeps_login_id, ..timings? })
    }

    fn make_scratch(&self) -> io::Result<()> {
        process::cover_privately(Path::new(SCRATCH))?;
        self.stage.build_in(Path::new(ROOT), b"")?;
        fs::create_dir(WORK)?;
        fs::set_permissions(WORK, Permissions::from_mode(0o777))
    }

    /// The floor is set 0.
    fn time_all(&self, watchdog: &mut Watchdog, progress: &dyn Fn(usize, usize)) -> anyhow::Result<Timings> {
        let unrelated =
            loaded::running_target().context("this architecture is not supported")?.machine.native().mask_of("mount");
        let floor = vec![Rule {
            list: List::Exit,
            action: Action::Always,
            mask: unrelated,
            fields: Vec::new(),
            key: Some("floor".to_owned()),
        }];
        let encode = |set: &Vec<Rule>| -> (Vec<usize>, Vec<Vec<u8>>) {
            let encode = |(index, rule)| Some((index, fence::encode(&confined(rule), index as u32)?));
            set.iter().enumerate().filter_map(encode).unzip()
        };
        let sets: Vec<_> = [&floor].into_iter().chain(self.sets).map(encode).collect();
        // On the workers' CPU this thread hands over to them directly, and the CPU never idles between batches.
        process::pin_to(self.cpu)?;

        let mut pairs = vec![vec![Vec::new(); sets.len()]; self.probes.len()];
        let mut refused = vec![Vec::new(); sets.len()];
        for round in 0..self.schedule.loads {
            let [mut audited, mut twin] = self.start_workers()?;
            let batches = self.probes.iter().map(|probe| Ok(twin.size(*probe, BATCH_NS).context(*probe)?.0));
            let batches: Vec<Batch> = batches.collect::<anyhow::Result<_>>()?;
            // The floor comes first in every round, so no rule outlasts one.
            let order = [0].into_iter().chain(self.schedule.order_of(round).into_iter().map(|set| set + 1));
            for (turn, set) in order.enumerate() {
                progress(round * sets.len() + turn, self.schedule.loads * sets.len());
                let (places, rules) = &sets[set];
                refused[set] =
                    watchdog.load(rules.clone())?.into_iter().map(|(at, cause)| (places[at], cause)).collect();
                for (probe, batch) in batches.iter().enumerate() {
                    pairs[probe][set].push(self.alternate([&mut audited, &mut twin], *batch, watchdog)?);
                }
            }
        }
        progress(1, 1);
        Ok(Timings {
            figures: pairs.iter().map(|pairs| Figures::of(pairs)).collect(),
            refused: refused.split_off(1),
            keeps_login_id: false,
        })
    }

    /// The task list judges a process by its parent's group at the fork. Both then run as the cost model's caller.
    fn start_workers(&self) -> anyhow::Result<[Worker; 2]> {
        let start = || Worker::start(self.cpu, Path::new(WORK), Some(Caller::SERVICE_ID));
        let own_group = rustix::process::getegid().as_raw();
        process::set_group(fence::PROBE_GROUP)?;
        let audited = start();
        process::set_group(own_group)?;
        Ok([audited?, start()?])
    }

    fn alternate(
        &self,
        [audited, twin]: [&mut Worker; 2],
        batch: Batch,
        watchdog: &mut Watchdog,
    ) -> anyhow::Result<Vec<Pair>> {
        let mut pairs = Vec::with_capacity(self.schedule.pairs);
        let mut last_word = std::time::Instant::now();
        for _ in 0..self.schedule.pairs {
            let (audited, twin) = (audited.time(batch, 1)?[0], twin.time(batch, 1)?[0]);
            pairs.push(Pair {
                audited_ns: audited.call_ns,
                twin_ns: twin.call_ns,
                control_ns: audited.control_ns.max(twin.control_ns),
            });
            if last_word.elapsed().as_secs() > 0 {
                watchdog.check()?;
                last_word = std::time::Instant::now();
            }
        }
        watchdog.check().map(|()| pairs)
    }
}
