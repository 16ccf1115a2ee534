//! The kernel's log. Every policy reload fills it, so it is read as it comes.

use std::fs;
use std::os::fd::OwnedFd;

use anyhow::{Context, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

const MOST_LINES_KEPT: usize = 150;
const OUT_OF_TREE: u32 = 1 << 12;
const LIVE_PATCHED: u32 = 1 << 15;

pub struct Log {
    device: OwnedFd,
    /// From the first report on.
    kept: Vec<String>,
}

impl Log {
    /// Fails unless the kernel said at boot that its checks are on.
    pub fn open() -> anyhow::Result<Log> {
        let device = rustix::fs::open("/dev/kmsg", OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?;
        let mut log = Log { device, kept: Vec::new() };
        let boot = log.read_on()?.concat();
        ensure!(boot.contains("KernelAddressSanitizer initialized"), "KASAN is not running");
        ensure!(boot.contains("RCU lockdep checking is enabled"), "RCU is not being checked");
        Ok(log)
    }

    /// Gives the new lines.
    pub fn read_on(&mut self) -> anyhow::Result<Vec<String>> {
        let (mut lines, mut buffer) = (Vec::new(), [0; 2048]);
        loop {
            let length = match rustix::io::read(&self.device, &mut buffer) {
                Err(Errno::AGAIN) => return Ok(lines),
                length => length.context("some of the kernel's log was lost")?,
            };
            let record = String::from_utf8_lossy(&buffer[..length]);
            let line = record.split_once(';').map_or("", |(_, text)| text.trim_end()).to_owned();
            let is_report = ["BUG:", "WARNING:", "INFO:", "ODEBUG:", "Oops"].iter().any(|word| line.contains(word));
            if (is_report || !self.kept.is_empty()) && self.kept.len() < MOST_LINES_KEPT {
                self.kept.push(line.clone());
            }
            lines.push(line);
        }
    }

    pub fn reports(mut self, has_module: bool) -> anyhow::Result<Vec<String>> {
        self.read_on()?;
        let taint = fs::read_to_string("/proc/sys/kernel/tainted")?;
        let due = if has_module { OUT_OF_TREE | LIVE_PATCHED } else { 0 };
        self.kept.extend((taint.trim() != due.to_string()).then(|| format!("the kernel is tainted: {}", taint.trim())));
        let stats = fs::read_to_string("/proc/lockdep_stats")?;
        let is_checking = stats.lines().any(|line| line.split_whitespace().eq(["debug_locks:", "1"]));
        self.kept.extend((!is_checking).then(|| "lockdep has turned itself off".to_owned()));
        Ok(self.kept)
    }
}
