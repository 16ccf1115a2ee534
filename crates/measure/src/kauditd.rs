//! Whether a call is being logged, for a user who may not read the rules: every record wakes the kernel's audit
//! thread, and anyone can see how often that has slept.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

const TRIES: usize = 20;
/// The thread may be late now and then. Other people's records wake it this often only at thousands a second.
const MOST_MISSES: usize = 4;
const TIME_TO_WAKE: Duration = Duration::from_millis(1);

/// The thread's status file.
pub struct Kauditd(PathBuf);

impl Kauditd {
    /// `None` in a container, under `hidepid`, or without audit.
    pub fn find() -> Option<Kauditd> {
        let mut files = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path().join("status"));
        let is_it = |status: String| status.starts_with("Name:\tkauditd\n") && status.contains("\nPPid:\t2\n");
        files.find(|file| fs::read_to_string(file).is_ok_and(is_it)).map(Kauditd)
    }

    /// The file stays open, so that looking makes no record of its own under a rule for opens.
    pub fn is_woken_by(&self, mut call: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<bool> {
        let status = fs::File::open(&self.0)?;
        let sleeps = || {
            let mut bytes = [0; 8192];
            let length = std::os::unix::fs::FileExt::read_at(&status, &mut bytes, 0).ok()?;
            let text = String::from_utf8_lossy(&bytes[..length]);
            text.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")?.trim().parse::<u64>().ok())
        };
        let mut misses = 0;
        for _ in 0..TRIES {
            let before = sleeps();
            call()?;
            std::thread::sleep(TIME_TO_WAKE);
            misses += usize::from(sleeps() == before);
            if misses > MOST_MISSES {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
