//! Putting the records of several CPUs in the order of time.

/// If the rings are never emptied, the older half goes on from here.
const MOST_WAITING: usize = 1 << 20;

/// A queue that holds records back until no earlier one can still be in a ring, as perf does.
pub struct OrderedEvents<T> {
    waiting: Vec<(u64, T)>,
    /// The latest time of the round before. Nothing earlier can still be in a ring.
    settled_ns: u64,
}

impl<T> Default for OrderedEvents<T> {
    fn default() -> Self {
        OrderedEvents { waiting: Vec::new(), settled_ns: 0 }
    }
}

impl<T> OrderedEvents<T> {
    pub fn push(&mut self, time_ns: u64, item: T) {
        self.waiting.push((time_ns, item));
    }

    /// Gives what nothing can come before any more.
    pub fn take(&mut self, round: Round) -> Vec<(u64, T)> {
        if round == Round::Partial && self.waiting.len() < MOST_WAITING {
            return Vec::new();
        }
        self.waiting.sort_by_key(|item| item.0);
        let ready = match round {
            Round::Partial => self.waiting.len() / 2,
            Round::Whole => self.waiting.partition_point(|item| item.0 <= self.settled_ns),
            Round::Last => self.waiting.len(),
        };
        self.settled_ns = self.waiting.last().map_or(self.settled_ns, |item| item.0);
        self.waiting.drain(..ready).collect()
    }
}

/// How far one pass over the rings got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    Partial,
    /// Each was emptied.
    Whole,
    Last,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_waits_for_earlier_ones_from_rings_that_were_read_before_it() {
        let mut ordered = OrderedEvents::default();
        let mut round = |times: &[u64], round| {
            times.iter().for_each(|time| ordered.push(*time, ()));
            ordered.take(round).into_iter().map(|item| item.0).collect::<Vec<_>>()
        };
        assert_eq!(round(&[1, 5], Round::Whole), [0; 0]);
        assert_eq!(round(&[4, 9], Round::Partial), [0; 0]);
        assert_eq!(round(&[3], Round::Whole), [1, 3, 4, 5]);
        assert_eq!(round(&[8], Round::Last), [8, 9]);
    }
}
