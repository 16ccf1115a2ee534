//! Whether a loop of calls may run. If audit logged each, that would flood the log and cost real records, so it runs
//! only where it is known to go unlogged, or when the user has asked for it.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use systoll_host::loaded::Loaded;
use systoll_linux::clocks::Clock;

use crate::Probe;
use crate::kauditd::Kauditd;
use crate::worker::{Batch, Worker};

const CLOCK_CALL: &str = "clock_gettime";

/// With some clock sources, the readings that time a loop are a loop of syscalls themselves.
static IS_TIMING_FREE: LazyLock<bool> = LazyLock::new(|| Clock::MONOTONIC.syscalls_in(1).is_ok_and(|calls| calls == 0));

/// Why a loop must not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Risk {
    #[error("the loaded audit rules may log it, which would flood the log")]
    Logged,
    #[error("whether audit logs it cannot be seen from a container or under hidepid, and it could flood the log")]
    Hidden,
    #[error("audit is too busy to tell without root whether it is logged, and it could flood the log")]
    Busy,
}

impl Risk {
    pub fn with_remedy(self) -> String {
        let other = if self == Risk::Logged { "" } else { "root on the host can tell, and " };
        format!("{self}; {other}--allow-logged runs it all the same")
    }
}

/// What there is to tell by.
enum Evidence {
    /// The user has asked, or this kernel logs nothing until it is rebooted.
    Clear,
    Rules(Loaded),
    Thread(Kauditd),
    Blind(Risk),
}

/// Keeps a loop of calls from running where audit may log each of them.
pub struct FloodGuard(Evidence);

/// The kernel heeds the last `audit=`, and leaves what follows `--` to init.
fn turns_audit_off(command_line: &str) -> bool {
    let words = command_line.split_whitespace().take_while(|word| *word != "--");
    let last = words.filter_map(|word| word.strip_prefix("audit=")).last();
    last.is_some_and(|value| value == "0" || value.eq_ignore_ascii_case("off"))
}

/// Both signs show in any container. A refused netlink socket is none, since a seccomp filter can feign any error.
fn is_audit_absent() -> bool {
    let is_left_out = Path::new("/proc/self/status").exists()
        && Path::new("/proc/self/loginuid").try_exists().is_ok_and(|is_there| !is_there);
    is_left_out || fs::read_to_string("/proc/cmdline").is_ok_and(|line| turns_audit_off(&line))
}

impl FloodGuard {
    pub fn new(allow_logged: bool) -> FloodGuard {
        FloodGuard(match Loaded::read() {
            _ if allow_logged => Evidence::Clear,
            Ok(loaded) => Evidence::Rules(loaded),
            Err(_) if is_audit_absent() => Evidence::Clear,
            Err(_) => Kauditd::find().map_or(Evidence::Blind(Risk::Hidden), Evidence::Thread),
        })
    }

    fn judge(
        &mut self,
        by_rules: impl FnOnce(&Loaded) -> bool,
        call: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<Risk>> {
        let is_logged = match &mut self.0 {
            Evidence::Clear => false,
            Evidence::Rules(loaded) => {
                by_rules(loaded) || loaded.may_log_calls(&[CLOCK_CALL], None) && !*IS_TIMING_FREE
            }
            Evidence::Blind(risk) => return Ok(Some(*risk)),
            Evidence::Thread(thread) => {
                let Some(is_woken) = thread.is_woken_by(call)? else {
                    self.0 = Evidence::Blind(Risk::Busy);
                    return Ok(Some(Risk::Busy));
                };
                is_woken
            }
        };
        Ok(is_logged.then_some(Risk::Logged))
    }

    /// Of a worker's loop in `folder`. It may make the call a few times; the error is that of the call.
    pub fn risk_of(&mut self, probe: Probe, worker: &mut Worker, folder: &Path) -> anyhow::Result<Option<Risk>> {
        if probe == Probe::ClockGettime && *IS_TIMING_FREE {
            return Ok(None);
        }
        self.judge(|loaded| loaded.may_log(probe, folder), || worker.time(Batch { probe, calls: 1 }, 1).map(drop))
    }

    /// Of a timed loop of `call` in this process, which makes these syscalls and looks up no file but `file`.
    pub fn risk_of_own(&mut self, syscalls: &[&str], file: Option<&Path>, call: impl Fn()) -> Option<Risk> {
        let timed = || {
            Clock::MONOTONIC.read_ns();
            call();
            Ok(())
        };
        self.judge(|loaded| loaded.may_log_calls(syscalls, file), timed).unwrap_or(Some(Risk::Logged))
    }

    /// Of reading a clock in a loop, which in the vDSO makes no syscall.
    pub fn risk_of_reading(&mut self, clock: Clock) -> Option<Risk> {
        if *IS_TIMING_FREE && clock.syscalls_in(1).is_ok_and(|calls| calls == 0) {
            return None;
        }
        let syscall = if clock == Clock::Gettimeofday { "gettimeofday" } else { CLOCK_CALL };
        self.risk_of_own(&[syscall], None, || _ = clock.read_ns())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_last_word_turns_audit_off() {
        assert!(["ro audit=0\n", "audit=1 audit=Off -- audit=1"].into_iter().all(turns_audit_off));
        assert!(!["", "audit=0 audit=1", "ro -- audit=0", "noaudit=0 audit=01"].into_iter().any(turns_audit_off));
    }
}
