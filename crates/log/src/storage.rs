//! How long the log's disk lasts, and what auditd does then.

use anyhow::Context;
use systoll_formats::auditd_conf::AuditdConf;
use systoll_text::counted;
use systoll_text::units::size;

use crate::result::{Stop, Storage, Summary};

const MIB: u64 = 1 << 20;
const SOON_DAYS: u64 = 30;
const ENDING_ACTIONS: [&str; 3] = ["suspend", "single", "halt"];

/// Of the log's filesystem, in bytes.
#[derive(Clone, Copy)]
pub struct Space {
    pub total: u64,
    /// Without root's reserve, as auditd counts it.
    pub free: u64,
    pub in_log: u64,
    /// In the older logs that auditd has numbered.
    pub in_rotations: u64,
}

fn number(name: &str, digits: &str) -> anyhow::Result<u64> {
    digits.parse().ok().with_context(|| format!("{name} in auditd.conf is no number"))
}

/// The free space below which auditd acts.
fn threshold(conf: &AuditdConf, name: &str, total: u64) -> anyhow::Result<u64> {
    let value = conf.value(name).unwrap_or("0");
    let mib = match value.strip_suffix('%') {
        Some(percent) => number(name, percent)?.saturating_mul(total / MIB) / 100,
        None => number(name, value)?,
    };
    Ok(mib.saturating_mul(MIB))
}

impl Storage {
    /// `None` if auditd writes no log.
    pub fn of(conf: &AuditdConf, space: Space) -> anyhow::Result<Option<Storage>> {
        if conf.value("write_logs").is_some_and(|value| value.eq_ignore_ascii_case("no")) {
            return Ok(None);
        }
        let [file_mib, files] = ["max_log_file", "num_logs"].map(|name| number(name, conf.value(name).unwrap_or("0")));
        let (file_bytes, files) = (file_mib?.saturating_mul(MIB), files?);
        let rotates = conf.action("max_log_file_action") == "rotate" && files > 1;
        let kept_bytes = rotates.then(|| file_bytes.saturating_mul(files));

        let above = |name| anyhow::Ok(space.free.saturating_sub(threshold(conf, name, space.total)?));
        let stop = |(setting, room_bytes): (&str, u64)| Stop {
            setting: setting.to_owned(),
            action: conf.action(setting),
            room_bytes,
        };
        let limits = [
            ("max_log_file_action", file_bytes.saturating_sub(space.in_log)),
            ("space_left_action", above("space_left")?),
            ("admin_space_left_action", above("admin_space_left")?),
        ];
        let ending = limits.into_iter().map(stop).filter(|limit| ENDING_ACTIONS.contains(&limit.action.as_str()));
        let first = ending.chain([stop(("disk_full_action", space.free))]).min_by_key(|limit| limit.room_bytes);
        let growth = kept_bytes.map(|kept| kept.saturating_sub(space.in_log + space.in_rotations));
        let stop = first.filter(|limit| growth.is_none_or(|growth| growth >= limit.room_bytes));
        Ok(Some(Storage { free_bytes: space.free, kept_bytes, stop }))
    }
}

/// Rounded down, so that nobody waits too long.
fn time_for(bytes: u64, bytes_per_day: u64) -> String {
    let minutes = (1440.0 * bytes as f64 / bytes_per_day as f64) as usize;
    let units = [(365 * 1440, "year"), (1440, "day"), (60, "hour"), (1, "minute")];
    let fitting = units.into_iter().find(|(unit, _)| minutes >= 2 * unit);
    fitting.map_or("a minute or less".to_owned(), |(unit, name)| format!("about {}", counted(minutes / unit, name)))
}

fn amount(bytes: u64, bytes_per_day: Option<u64>) -> String {
    size(bytes) + &String::from_iter(bytes_per_day.map(|rate| format!(" ({})", time_for(bytes, rate))))
}

impl Stop {
    pub fn is_near(&self, bytes_per_day: Option<u64>) -> bool {
        self.room_bytes / SOON_DAYS <= bytes_per_day.unwrap_or(0)
    }

    pub fn sentence(&self, bytes_per_day: Option<u64>) -> String {
        let Stop { setting, action, room_bytes } = self;
        let effect = match action.as_str() {
            "suspend" => "auditd stops writing",
            "single" => "the host goes to single-user mode",
            "halt" => "the host halts",
            _ => "the disk is full",
        };
        match room_bytes {
            0 => format!("The audit log has NO ROOM left: {effect} (`{setting} = {action}`)."),
            _ => format!("After another {}, {effect} (`{setting} = {action}`).", amount(*room_bytes, bytes_per_day)),
        }
    }
}

impl Summary {
    fn bytes_per_day(&self) -> Option<u64> {
        self.period.as_ref().map(|period| period.bytes_per_day).filter(|rate| *rate > 0)
    }

    pub fn logging_ends_soon(&self) -> bool {
        let stop = self.storage.as_ref().and_then(|storage| storage.stop.as_ref());
        stop.is_some_and(|stop| stop.is_near(self.bytes_per_day()))
    }

    pub fn storage_sentences(&self) -> Vec<String> {
        let Some(Storage { free_bytes, kept_bytes, stop }) = &self.storage else { return Vec::new() };
        let rate = self.bytes_per_day();
        let keeps = kept_bytes
            .map_or("deletes no log, by its `max_log_file_action` and `num_logs`".to_owned(), |kept| {
                format!("keeps at most {}, and deletes older records", amount(kept, rate))
            });
        let ending = stop.as_ref().map(|stop| stop.sentence(rate));
        let state = format!("The log's disk has {} free, and auditd {keeps}.", size(*free_bytes));
        let is_for_space = stop.as_ref().is_some_and(|stop| stop.setting != "max_log_file_action");
        let stopgap = (is_for_space && self.logging_ends_soon())
            .then(|| "To gain time, enlarge the disk, or move any numbered logs to another.".to_owned());
        [state].into_iter().chain(ending).chain(stopgap).collect()
    }
}
