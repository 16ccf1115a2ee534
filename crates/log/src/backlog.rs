//! How long the kernel's queue must be for a log's bursts, and what happens if it is not.

use systoll_rules::lint::{DEFAULT_BACKLOG, USUAL_BACKLOG};
use systoll_rules::set::Settings;

use crate::result::{Backlog, Overflow, Serials};
use crate::timeline::Timeline;

impl Backlog {
    /// `boot_arguments` are the target's about audit, if the log is known to be its own.
    pub(crate) fn of(timeline: &Timeline, settings: Option<&Settings>, boot_arguments: Option<&[String]>) -> Backlog {
        let given = |arguments: &[String]| {
            arguments.iter().rev().find_map(|it| it.strip_prefix("audit_backlog_limit=")?.parse().ok())
        };
        let boot_limit = boot_arguments.map(|arguments| given(arguments).unwrap_or(DEFAULT_BACKLOG));
        let limit = settings.and_then(|settings| settings.backlog_limit.or(boot_limit));
        // Any one second lies within two of the clock's.
        let needed_records = 2 * timeline.peak_queued;
        let advised = |needed: u64, now: Option<u32>| match now.map(u64::from) {
            Some(now) if now == 0 || now >= needed.max(USUAL_BACKLOG.into()) => now,
            _ => needed.next_power_of_two().max(USUAL_BACKLOG.into()),
        };
        Backlog {
            peak_records_per_second: timeline.peak_queued,
            needed_records,
            advised_limit: advised(needed_records, limit),
            limit,
            overflow: settings
                .map(|settings| if settings.failure == Some(2) { Overflow::Panic } else { Overflow::Drop }),
            stalls: settings.map(|settings| settings.backlog_wait_time != Some(0)),
            records_before_daemon: timeline.peak_before_daemon,
            advised_boot_limit: advised(
                timeline.peak_before_daemon.map_or(needed_records, |records| 2 * records),
                boot_limit,
            ),
            boot_limit,
        }
    }

    pub fn is_too_short(&self) -> bool {
        self.limit.is_some_and(|limit| limit != 0 && u64::from(limit) < self.needed_records)
    }

    /// Whether it is known to be long enough, also at boot, and cannot panic the kernel.
    pub fn is_safe(&self) -> bool {
        self.limit.is_some()
            && self.overflow != Some(Overflow::Panic)
            && !self.is_too_short()
            && self.boot_limit.map(u64::from) == Some(self.advised_boot_limit)
    }

    /// The verdict comes first.
    pub fn sentences(&self) -> Vec<String> {
        let Backlog {
            peak_records_per_second: peak, needed_records: needed, advised_limit, advised_boot_limit, ..
        } = self;
        let verdict = match self.limit {
            None => format!("`-b {advised_limit}` holds that."),
            Some(0) => "The backlog has no limit, so only memory bounds it.".to_owned(),
            Some(limit) if self.is_too_short() => {
                format!("The backlog of {limit} is TOO SHORT: set `-b {advised_limit}`.")
            }
            Some(limit) => format!("The backlog of {limit} holds that."),
        };
        let mut sentences = vec![format!(
            "The busiest second queued {peak} records and end marks, so up to {needed} can pile up if auditd pauses for a second. {verdict}"
        )];
        let loss =
            if self.overflow == Some(Overflow::Panic) { "the kernel PANICS (`-f 2`)" } else { "the record is dropped" };
        sentences.extend(self.stalls.filter(|_| self.limit != Some(0)).map(|stalls| match stalls {
            true => format!(
                "When it is full, each process that logs stalls until there is room; if none comes in time, {loss}."
            ),
            false => format!("When it is full, {loss} at once, since `--backlog_wait_time` is 0."),
        }));
        let seen = match self.records_before_daemon {
            Some(records) => format!("Up to {records} records waited for auditd to start"),
            None => "These logs hold no start of auditd, so the boot is judged by that burst too".to_owned(),
        };
        sentences.push(match self.boot_limit {
            Some(limit) if u64::from(limit) == *advised_boot_limit => format!("{seen}: `audit_backlog_limit={limit}` is enough."),
            Some(limit) => format!("{seen}. Until the rules load the limit is {limit}: boot with `audit_backlog_limit={advised_boot_limit}`."),
            None => format!("{seen}: boot with `audit_backlog_limit={advised_boot_limit}` or more."),
        });
        sentences
    }
}

impl Serials {
    /// The kernel numbers an event once the backlog has room for it, and before the rate limit is applied.
    pub fn sentences(&self) -> Vec<String> {
        let Serials { missing, repeated } = self;
        let gaps = (*missing > 0).then(|| {
            format!(
                "The serial numbers skip {missing}, so the kernel began that many events that are not in these logs. They may be in \
                 another file, or were filtered out, over the rate limit, or written while no daemon listened."
            )
        });
        let repeats =
            (*repeated > 0).then(|| format!("At least {repeated} serial numbers come twice: the logs may overlap."));
        let blind = "An event that a full backlog drops gets no number and leaves no gap; `auditctl -s` counts its records as `lost`.";
        gaps.into_iter().chain(repeats).chain([blind.to_owned()]).collect()
    }
}
