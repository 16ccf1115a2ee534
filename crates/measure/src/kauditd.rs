//! Whether a call is being logged, for a user who may not read the rules: every record wakes the kernel's audit
//! thread, and anyone can see whether that has run.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// A record may fail to wake the thread while it is held up by a slow daemon, when it runs ten times a second, or for
/// the rest of a second in which the rate limit was reached. Neither is so once it has slept for this long.
const LONG_SLEEP: Duration = Duration::from_millis(1100);
const PATIENCE: Duration = Duration::from_secs(4);
/// A woken thread shows as running at once. This is for the moment in which it goes back to sleep.
const TIME_TO_SETTLE: Duration = Duration::from_millis(5);
const POLL: Duration = Duration::from_millis(50);
/// The first may have met somebody else's record, or one for what the call had to set up.
const TRIES: usize = 2;

/// The kernel's audit thread, as `/proc` shows it.
pub struct Kauditd {
    /// It stays open, so that looking makes no record of its own under a rule for opens.
    status: File,
    /// How often it had gone to sleep, and since when that is so.
    last_seen: (Option<u64>, Instant),
}

impl Kauditd {
    /// `None` in a PID namespace with its own `/proc`, under `hidepid`, or without audit.
    pub fn find() -> Option<Kauditd> {
        let mut files = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.path().join("status"));
        let is_it = |status: String| status.starts_with("Name:\tkauditd\n") && status.contains("\nPPid:\t2\n");
        let status = File::open(files.find(|file| fs::read_to_string(file).is_ok_and(is_it))?).ok()?;
        Some(Kauditd { status, last_seen: (None, Instant::now()) })
    }

    /// `None` while it is awake.
    fn sleeps(&self) -> Option<u64> {
        let mut bytes = [0; 8192];
        let length = self.status.read_at(&mut bytes, 0).ok()?;
        let text = String::from_utf8_lossy(&bytes[..length]);
        let field = |name: &str| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        field("State:").filter(|state| state.starts_with('S'))?;
        field("voluntary_ctxt_switches:")?.parse().ok()
    }

    fn has_slept_long(&mut self) -> bool {
        let sleeps = self.sleeps();
        if sleeps.is_none() || sleeps != self.last_seen.0 {
            self.last_seen = (sleeps, Instant::now());
        }
        self.last_seen.1.elapsed() >= LONG_SLEEP
    }

    /// `None`, with the call not made, if other records keep it too busy to tell.
    pub fn is_woken_by(&mut self, mut call: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<Option<bool>> {
        for _ in 0..TRIES {
            let start = Instant::now();
            while !self.has_slept_long() {
                if start.elapsed() > PATIENCE {
                    return Ok(None);
                }
                sleep(POLL);
            }
            call()?;
            sleep(TIME_TO_SETTLE);
            if self.has_slept_long() {
                return Ok(Some(false));
            }
        }
        Ok(Some(true))
    }
}
