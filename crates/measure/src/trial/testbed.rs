//! A trial that stands: the fence is up, rules can be loaded, and processes started on either side of it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, bail};
use systoll_host::loaded::{self, Loaded};
use systoll_host::scratch::ScratchRoot;
use systoll_linux::audit::Client;
use systoll_linux::process;
use systoll_rules::cost::Caller;
use systoll_rules::rule::{Field, Rule, UNSET};

use super::fence;
use super::figures::Pair;
use super::permit::Permit;
use super::schedule::shared_start;
use super::watchdog::Watchdog;
use crate::worker::{Batch, Worker};

/// In the trial's own mount namespace: the files that the rules name, and beside them those of the probes.
const SCRATCH: &str = "/tmp";
const ROOT: &str = "/tmp/root";
const WORK: &str = "/tmp/work";
const NO_PROGRAM: &str = "/dev/null";

/// What became of a rule in a load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoadOutcome {
    /// It is no exit rule.
    LeftOut,
    /// It stayed from the last load, where it was.
    Kept,
    Added,
    Refused(String),
}

/// A trial in progress, in which rules can be loaded and audited processes started.
/// Whoever holds it must call one of its methods every few seconds, or the watchdog ends the trial.
pub struct Testbed {
    watchdog: Watchdog,
    cpu: usize,
    loaded: Vec<Vec<u8>>,
    /// Whether the probes run under the user's login id, which could not be unset.
    pub keeps_login_id: bool,
}

/// With its paths in the scratch root. But the kernel looks up an `exe` even to delete its rule, and anyone's
/// `auditctl -D` would fail on one that only the trial can see.
fn confined(rule: &Rule) -> Rule {
    let mut rule = ScratchRoot::moved_under(rule, ROOT);
    for field in &mut rule.fields {
        if let Field::Exe { path, .. } = field {
            NO_PROGRAM.clone_into(path);
        }
    }
    rule
}

fn make_scratch(scratch_root: &ScratchRoot) -> io::Result<()> {
    process::cover_privately(Path::new(SCRATCH))?;
    scratch_root.build_in(Path::new(ROOT), b"")?;
    fs::create_dir(WORK)?;
    fs::set_permissions(WORK, Permissions::from_mode(0o777))
}

impl Testbed {
    /// Raises the fence, does the work and takes it all back. `scratch_root` has every path that the rules will name.
    pub fn with<T: Send>(
        permit: Permit,
        scratch_root: &ScratchRoot,
        cpu: usize,
        work: impl FnOnce(&mut Testbed) -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        let conduct = || {
            let mut testbed = Testbed::open(&permit, scratch_root, cpu)?;
            // On the workers' CPU this thread hands over to them directly, and the CPU never idles between batches.
            let result = process::pin_to(cpu).map_err(Into::into).and_then(|()| work(&mut testbed));
            testbed.watchdog.finish().and(result)
        };
        // Mounts, group and CPU belong to a thread, so the rest of the program keeps its own.
        std::thread::scope(|scope| scope.spawn(conduct).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn open(permit: &Permit, scratch_root: &ScratchRoot, cpu: usize) -> anyhow::Result<Testbed> {
        if permit.has_leftovers {
            fence::withdraw(&Client::open()?, false)?;
        }
        make_scratch(scratch_root)
            .context("cannot make a private scratch root, which needs CAP_SYS_ADMIN and a /tmp")?;
        let keeps_login_id =
            loaded::login_id() != UNSET && fs::write("/proc/thread-self/loginuid", UNSET.to_string()).is_err();
        // The user may have thought about it for a long time.
        if let Some(reason) = fence::other_use(&Loaded::read()?) {
            bail!("audit has come into use: {reason}");
        }
        Ok(Testbed { watchdog: Watchdog::start(permit.lock.try_clone()?)?, cpu, loaded: Vec::new(), keeps_login_id })
    }

    /// In place of the last rules, highest priority first.
    pub fn load(&mut self, rules: &[Rule]) -> anyhow::Result<Vec<LoadOutcome>> {
        let encode = |(index, rule)| Some((index, fence::encode(&confined(rule), index as u32)?));
        let (places, encoded): (Vec<usize>, Vec<Vec<u8>>) = rules.iter().enumerate().filter_map(encode).unzip();
        let (kept, mut outcomes) = (shared_start(&self.loaded, &encoded), vec![LoadOutcome::LeftOut; rules.len()]);
        for (at, place) in places.iter().enumerate() {
            outcomes[*place] = if at < kept { LoadOutcome::Kept } else { LoadOutcome::Added };
        }
        for (at, cause) in self.watchdog.load(encoded.clone())? {
            outcomes[places[at]] = LoadOutcome::Refused(cause);
        }
        let accepted =
            encoded.into_iter().zip(places).filter(|(_, place)| !matches!(outcomes[*place], LoadOutcome::Refused(_)));
        self.loaded = accepted.map(|(rule, _)| rule).collect();
        Ok(outcomes)
    }

    /// Fails if the trial has been called off, so that nothing timed since counts.
    pub fn check(&mut self) -> anyhow::Result<()> {
        self.watchdog.check()
    }

    pub fn loader_pid(&self) -> i32 {
        self.watchdog.pid()
    }

    /// Processes that `start` starts are audited: the task list judges a process by its parent's group at the fork.
    pub fn audited<T>(&self, start: impl FnOnce() -> T) -> io::Result<T> {
        let own_group = rustix::process::getegid().as_raw();
        process::set_group(fence::PROBE_GROUP)?;
        let started = start();
        process::set_group(own_group).map(|()| started)
    }

    /// An audited one and its unaudited twin. Both run as the cost model's caller.
    pub fn start_workers(&self) -> anyhow::Result<[Worker; 2]> {
        let start = || Worker::start(self.cpu, Path::new(WORK), Some(Caller::SERVICE_ID));
        Ok([self.audited(start)??, start()?])
    }

    pub fn alternate(
        &mut self,
        [audited, twin]: &mut [Worker; 2],
        batch: Batch,
        count: usize,
    ) -> anyhow::Result<Vec<Pair>> {
        let (mut pairs, mut last_word) = (Vec::with_capacity(count), Instant::now());
        for _ in 0..count {
            let (audited, twin) = (audited.time(batch, 1)?[0], twin.time(batch, 1)?[0]);
            pairs.push(Pair {
                audited_ns: audited.call_ns,
                twin_ns: twin.call_ns,
                control_ns: audited.control_ns.max(twin.control_ns),
            });
            if last_word.elapsed().as_secs() > 0 {
                self.check()?;
                last_word = Instant::now();
            }
        }
        self.check().map(|()| pairs)
    }
}
