//! The process that makes all of a trial's changes to audit, and takes them back when its parent ends or falls
//! silent, or when anyone else comes to use audit. If it dies itself, its parent takes them back.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use systoll_host::loaded::Loaded;
use systoll_linux::audit::Client;
use systoll_linux::helper::{Channel, Helper};

use super::fence;
use super::schedule::shared_start;

/// Without "systoll" in it, so that `pkill systoll` spares it.
pub const NAME: &str = "audit-watchdog";
const WATCH_EVERY: Duration = Duration::from_millis(100);
/// A parent that asks nothing for this long has been stopped.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
enum Request {
    RaiseFence,
    /// These exit rules in place of the last; where they begin alike, that part stays.
    /// The reply has the index and error of each that the kernel refused.
    Load(Vec<Vec<u8>>),
    StillHere,
}

/// The parent's handle on the watchdog process.
pub struct Watchdog(Helper);

impl Watchdog {
    /// It holds the lock until it has tidied up, and keeps the scratch root mounted as long.
    pub fn start(lock: File) -> anyhow::Result<Watchdog> {
        let mut watchdog = Watchdog(Helper::start(NAME, |command| command.stdout(lock).current_dir("/"))?);
        match watchdog.0.ask::<Vec<(usize, String)>>(&Request::RaiseFence) {
            Ok(_) => Ok(watchdog),
            Err(error) => watchdog.finish().and(Err(error)),
        }
    }

    pub fn load(&mut self, rules: Vec<Vec<u8>>) -> anyhow::Result<Vec<(usize, String)>> {
        self.0.ask(&Request::Load(rules))
    }

    pub fn pid(&self) -> i32 {
        self.0.pid()
    }

    pub fn check(&mut self) -> anyhow::Result<()> {
        self.0.ask::<Vec<(usize, String)>>(&Request::StillHere).map(drop)
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        match self.0.finish() {
            Ok(status) if status.success() => Ok(()),
            _ => fence::withdraw(&Client::open()?, false),
        }
    }
}

pub fn serve() -> anyhow::Result<()> {
    let Some(parent) = Channel::to_parent()? else { return Ok(()) };
    systoll_linux::process::become_helper(NAME)?;
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    let mut server =
        Server { audit: Client::open()?, parent, has_enabled: false, rules: Vec::new(), last_look: Instant::now() };
    let ending = server.obey();
    // After a failure, the old socket may still hold replies.
    let withdrawn = fence::withdraw(Client::open().as_ref().unwrap_or(&server.audit), server.has_enabled);
    if let Err(reason) = ending {
        server.parent.reply(Err::<(), _>(anyhow!(
            "the trial was called off: {reason:#}\nIf rules were being loaded just now, that may have failed: check \
             `auditctl -l`, and load them again."
        )));
    }
    withdrawn
}

/// The watchdog's own side.
struct Server {
    audit: Client,
    parent: Channel,
    has_enabled: bool,
    rules: Vec<Vec<u8>>,
    last_look: Instant,
}

impl Server {
    fn obey(&mut self) -> anyhow::Result<()> {
        loop {
            let silent_since = Instant::now();
            while !self.parent.is_ready_within(WATCH_EVERY) {
                self.look_around()?;
                ensure!(
                    silent_since.elapsed() < PATIENCE,
                    "systoll was stopped for more than {} s",
                    PATIENCE.as_secs()
                );
            }
            let refused = match self.parent.receive()? {
                None => return Ok(()),
                Some(Request::RaiseFence) => {
                    fence::raise(&self.audit).map(|()| self.has_enabled = true).map(|()| Vec::new())?
                }
                Some(Request::Load(rules)) => self.load(rules)?,
                Some(Request::StillHere) => Vec::new(),
            };
            self.look_around()?;
            self.parent.reply(Ok(refused));
        }
    }

    fn look_around(&mut self) -> anyhow::Result<()> {
        self.last_look = Instant::now();
        let loaded = Loaded::through(&self.audit)?;
        if self.has_enabled {
            ensure!(fence::is_standing(&loaded) && loaded.status.enabled != 0, "someone else changed the audit state");
            if let Some(reason) = fence::other_use(&loaded) {
                bail!("audit came into use: {reason}");
            }
        }
        Ok(())
    }

    /// A long list takes seconds, in which the parent may end or someone else may come.
    fn stay_alert(&mut self) -> anyhow::Result<()> {
        ensure!(!self.parent.is_ready_within(Duration::ZERO), "systoll has ended");
        if self.last_look.elapsed() < WATCH_EVERY { Ok(()) } else { self.look_around() }
    }

    fn load(&mut self, rules: Vec<Vec<u8>>) -> anyhow::Result<Vec<(usize, String)>> {
        ensure!(self.has_enabled, "there is no fence");
        let kept = shared_start(&self.rules, &rules);
        for rule in self.rules.split_off(kept).into_iter().rev() {
            fence::delete(&self.audit, &rule).context("cannot remove a rule")?;
            self.stay_alert()?;
        }
        self.look_around()?;
        let mut refused = Vec::new();
        for (index, rule) in rules.into_iter().enumerate().skip(kept) {
            match self.audit.add_rule(&rule) {
                Ok(()) => self.rules.push(rule),
                Err(error) => refused.push((index, error.to_string())),
            }
            self.stay_alert()?;
        }
        Ok(refused)
    }
}
