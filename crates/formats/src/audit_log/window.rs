//! Gathering the records that share a stamp. Those of calls on different CPUs are mixed in a log.

use std::collections::{HashMap, VecDeque};

use super::event::Event;
use super::line::Line;
use super::record::RECORD_OVERHEAD;

/// The latest events, to which more records may come.
pub struct Window {
    events: VecDeque<Event>,
    /// By node and stamp, counting from the first event of the log.
    positions: HashMap<(String, String), usize>,
    taken: usize,
    held_bytes: usize,
    most_bytes: usize,
}

impl Window {
    pub fn new(most_bytes: usize) -> Window {
        Window { events: VecDeque::new(), positions: HashMap::new(), taken: 0, held_bytes: 0, most_bytes }
    }

    pub fn add(&mut self, mut line: Line) {
        self.held_bytes += line.bytes + RECORD_OVERHEAD;
        let id = (std::mem::take(&mut line.node), std::mem::take(&mut line.stamp));
        let position = match self.events.back() {
            Some(last) if last.stamp == id.1 && last.node == id.0 => self.taken + self.events.len() - 1,
            _ => *self.positions.entry(id).or_insert_with_key(|(node, stamp)| {
                self.events.push_back(Event { node: node.clone(), stamp: stamp.clone(), ..Event::default() });
                self.taken + self.events.len() - 1
            }),
        };
        self.events[position - self.taken].add(line);
    }

    /// The oldest event, if the window is full or the log has ended.
    pub fn take(&mut self, has_ended: bool) -> Option<Event> {
        let event = (has_ended || self.held_bytes > self.most_bytes).then(|| self.events.pop_front())??;
        self.positions.remove(&(event.node.clone(), event.stamp.clone()));
        self.held_bytes -= event.bytes + event.records.len() * RECORD_OVERHEAD;
        self.taken += 1;
        Some(event)
    }
}
