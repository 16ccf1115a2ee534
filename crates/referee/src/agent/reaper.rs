//! Ending probes that do not end by themselves.
//!
//! The guest's clock runs on while a busy host gives it no CPU. So a probe is judged by what it is seen doing, many
//! times over, and never by the clock alone: one killed before its call would look like a lost record.

use std::fs;
use std::io;
use std::process::Child;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpgid};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How often a probe whose call waits for a signal must be seen asleep.
const LOOKS_ASLEEP: usize = 3;
/// For any probe. It gets this far only if something is wrong.
const MOST_LOOKS: usize = 200;

/// A thread that kills a probe which hangs. It is sent the probe and whether it blocks, and `None` once it has ended.
pub struct Reaper(Sender<Option<(Pid, bool)>>);

fn is_asleep(proc: &str, pid: Pid) -> bool {
    let stat = fs::read_to_string(format!("{proc}/{}/stat", pid.as_raw_pid())).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('S'))
}

impl Reaper {
    /// `proc` is where procfs will be mounted.
    pub fn start(proc: String) -> Reaper {
        let (sender, orders) = mpsc::channel();
        std::thread::spawn(move || {
            while let Ok(Some((pid, blocks))) = orders.recv() {
                let (mut looks, mut looks_asleep) = (0, 0);
                while orders.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                    looks += 1;
                    looks_asleep += usize::from(blocks && is_asleep(&proc, pid));
                    if looks_asleep >= LOOKS_ASLEEP || looks >= MOST_LOOKS {
                        let _ = (kill_process(pid, Signal::KILL), kill_process_group(pid, Signal::KILL));
                    }
                }
            }
        });
        Reaper(sender)
    }

    /// And for the children that it leaves to us in its group. They share its script, and would run the next probe's.
    pub fn wait_for(&self, probe: &mut Child, blocks: bool) -> io::Result<()> {
        let pid = Pid::from_child(probe);
        self.0.send(Some((pid, blocks))).map_err(io::Error::other)?;
        probe.wait()?;
        while rustix::io::retry_on_intr(|| waitpgid(pid, WaitOptions::empty())).is_ok() {}
        self.0.send(None).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::Command;

    use super::*;

    #[test]
    fn a_probe_has_not_ended_while_a_child_of_it_runs() {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
        let (reaper, folder) = (Reaper::start("/proc".to_owned()), tempfile::tempdir().unwrap());
        let mut command = Command::new("bash");
        command.current_dir(&folder).args(["-c", "(sleep 0.3; : > reached) &"]).process_group(0);
        let mut probe = command.spawn().unwrap();
        reaper.wait_for(&mut probe, false).unwrap();
        assert!(probe.wait().unwrap().success() && folder.path().join("reached").exists());
    }

    #[test]
    fn a_blocking_probe_is_killed_only_once_it_sleeps() {
        let (reaper, folder) = (Reaper::start("/proc".to_owned()), tempfile::tempdir().unwrap());
        let busy_then_asleep = "while ((SECONDS < 2)); do :; done; : > reached; exec sleep 600";
        let mut probe = Command::new("bash").current_dir(&folder).args(["-c", busy_then_asleep]).spawn().unwrap();
        reaper.wait_for(&mut probe, true).unwrap();
        assert_eq!(probe.wait().unwrap().signal(), Some(Signal::KILL.as_raw()));
        assert!(folder.path().join("reached").exists());
    }
}
