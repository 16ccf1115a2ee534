//! What is missing from the serial numbers of one node's events.

use crate::result::Serials;

/// Events of different CPUs are written out of order, by no more than this.
const SLACK: u32 = 1000;

/// The events of one boot, in any order.
#[derive(Clone, Copy)]
struct Run {
    serials: [u32; 2],
    seconds: [i64; 2],
    count: u64,
}

/// The kernel numbers its events from 1 at each boot.
#[derive(Default)]
pub struct Numbering {
    run: Option<Run>,
    ended: Serials,
}

impl Numbering {
    pub fn add(&mut self, serial: u32, seconds: i64) {
        let own = Run { serials: [serial; 2], seconds: [seconds; 2], count: 1 };
        let Some(run) = &mut self.run else { return self.run = Some(own) };
        let ([lowest, highest], [first, last]) = (run.serials, run.seconds);
        // A call that blocks has an old time and a new number. Nothing in one boot has a new time and an old number.
        let is_later_boot =
            (seconds > last + 1 && serial <= lowest) || (seconds >= last && serial < highest.saturating_sub(SLACK));
        let is_earlier_boot = seconds < first && serial > highest.saturating_add(SLACK);
        if is_later_boot || is_earlier_boot {
            self.ended = self.total();
            self.run = Some(own);
        } else {
            (run.serials, run.seconds) =
                ([lowest.min(serial), highest.max(serial)], [first.min(seconds), last.max(seconds)]);
            run.count += 1;
        }
    }

    pub fn total(&self) -> Serials {
        let (span, count) = self.run.map_or((0, 0), |run| (u64::from(run.serials[1] - run.serials[0]) + 1, run.count));
        Serials {
            missing: self.ended.missing + span.saturating_sub(count),
            repeated: self.ended.repeated + count.saturating_sub(span),
        }
    }
}
