//! Sleeping under each of the experiment's conditions. Every run has a thread or a process of its own.

use std::io::{Read, Seek, Write};
use std::num::NonZeroU64;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use systoll_linux::process;
use systoll_linux::ptrace::Tracee;
use systoll_text::worded;

/// The name under which this program is the sleeper that is traced.
pub const HELPER: &str = "systoll-sleeper";

worded! {
    /// How the sleeping thread is set up: as usual, with a timer slack of 1 ns, under SCHED_FIFO, or traced.
    Condition { Default = "default", NoSlack = "no-slack", Realtime = "realtime", Ptrace = "ptrace" }
}

/// The CPU that sleeps are pinned to, and the priority of the real-time ones.
#[derive(Clone, Copy, Debug)]
pub struct Sleeper {
    pub cpu: Option<usize>,
    pub priority: i32,
}

/// What each sleep took.
pub fn sleep(asked_ns: u64, count: usize) -> Vec<u64> {
    let one = |_| {
        let start = Instant::now();
        std::thread::sleep(Duration::from_nanos(asked_ns));
        start.elapsed().as_nanos() as u64
    };
    (0..count).map(one).collect()
}

/// Its arguments are the nanoseconds and the count.
pub fn serve() -> anyhow::Result<()> {
    let number = |place| std::env::args().nth(place).and_then(|word| word.parse::<u64>().ok()).context("bad arguments");
    let times = sleep(number(1)?, number(2)? as usize);
    Ok(std::io::stdout().write_all(&times.into_iter().flat_map(u64::to_ne_bytes).collect::<Vec<_>>())?)
}

fn sleep_under_ptrace(asked_ns: u64, count: usize) -> anyhow::Result<Vec<u64>> {
    let mut answer = std::fs::File::from(rustix::fs::memfd_create(HELPER, rustix::fs::MemfdFlags::CLOEXEC)?);
    let mut command = Command::new("/proc/self/exe");
    command.arg0(HELPER).args([asked_ns.to_string(), count.to_string()]).stdout(answer.try_clone()?);
    Tracee::spawn(&mut command).and_then(Tracee::run_stopping_at_syscalls).context("ptrace is not allowed here")?;
    let mut bytes = Vec::new();
    answer.rewind().and_then(|()| answer.read_to_end(&mut bytes))?;
    ensure!(bytes.len() == 8 * count, "the sleeper ended early");
    Ok(bytes.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes)).collect())
}

impl Sleeper {
    /// Does the work in a thread that is in the condition. For `Ptrace` that is the tracer.
    pub fn within<T: Send>(
        self,
        condition: Condition,
        work: impl FnOnce() -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        let prepared = move || {
            self.cpu.map(process::pin_to).transpose()?;
            match condition {
                // Zero would mean the default.
                Condition::NoSlack => rustix::thread::set_current_timer_slack(NonZeroU64::new(1))?,
                Condition::Realtime => process::become_realtime(self.priority).context(
                    "real-time priority takes root, CAP_SYS_NICE or `ulimit -r`, and a cgroup that allows it",
                )?,
                Condition::Default | Condition::Ptrace => {}
            }
            work()
        };
        std::thread::scope(|scope| scope.spawn(prepared).join()).map_err(|_| anyhow!("the sleeper failed"))?
    }

    pub fn times_ns(self, condition: Condition, asked_ns: u64, count: usize) -> anyhow::Result<Vec<u64>> {
        self.within(condition, || match condition {
            Condition::Ptrace => sleep_under_ptrace(asked_ns, count),
            _ => Ok(sleep(asked_ns, count)),
        })
    }
}
