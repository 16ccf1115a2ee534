//! One thread reads the logs in their order, and others count what it has read.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, bail};
use systoll_formats::audit_log::{Batch, Flaws, Reader, Tally, gunzipped};
use systoll_log::result::{Lines, LogFile};
use systoll_log::{Counter, Counts, Job, Timeline};
use systoll_text::units::size;
use systoll_text::{Messages, first_few, printable};

use super::inputs::Input;

/// One reader keeps no more than these busy, and each holds its own counts.
const MOST_COUNTERS: usize = 4;
const WAITING_BATCHES: usize = 4;
const PROGRESS_BYTES: u64 = 16 << 20;
const MOST_WARNINGS: usize = 10;

/// What has been read of all the inputs.
struct Progress<'a> {
    done: u64,
    total: Option<u64>,
    messages: &'a dyn Messages,
}

struct Metered<'a, 'b>(&'a mut dyn Read, &'a mut Progress<'b>);

impl Read for Metered<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (count, Progress { done, total, messages }) = (self.0.read(buffer)?, &mut *self.1);
        let before = std::mem::replace(done, *done + count as u64);
        match total {
            _ if before / PROGRESS_BYTES == *done / PROGRESS_BYTES => {}
            Some(total) => messages.progress("reading the log", *done as usize, *total as usize),
            None => messages.progress(&format!("read {}", size(*done >> 20 << 20)), 1, 0),
        }
        Ok(count)
    }
}

/// It returns each input's damage.
fn read(
    inputs: Vec<Input>,
    reader: &mut Reader,
    take: &mut dyn FnMut(Batch),
    messages: &dyn Messages,
) -> anyhow::Result<Vec<Option<String>>> {
    let mut progress = Progress { done: 0, total: inputs.iter().map(|input| input.bytes).sum(), messages };
    let read_one = |mut input: Input| {
        let mut file = Metered(&mut input.file, &mut progress);
        let mut text = gunzipped(&mut file).with_context(|| format!("cannot read {}", input.name))?;
        Ok(reader.read(&mut text, take).err().map(|error| match error.kind() {
            ErrorKind::UnexpectedEof => "its compressed data ends too early".to_owned(),
            _ => error.to_string(),
        }))
    };
    let damage = inputs.into_iter().map(read_one).collect();
    reader.finish().for_each(take);
    messages.progress("", 0, 0);
    damage
}

pub fn count(
    inputs: Vec<Input>,
    job: &Job<'_>,
    messages: &dyn Messages,
) -> anyhow::Result<(Counts, Timeline, Vec<LogFile>)> {
    let names: Vec<String> = inputs.iter().map(|input| input.name.clone()).collect();
    let (mut reader, mut timeline, mut batches) = (Reader::default(), Timeline::within(job.interval), 0);
    let (counts, damage) = thread::scope(|scope| {
        let start_counter = |_| {
            let (sender, batches) = mpsc::sync_channel::<Batch>(WAITING_BATCHES);
            let count = move || {
                let mut counter = Counter::new(job);
                batches.iter().for_each(|batch| counter.count(&batch));
                counter.counts
            };
            Ok((sender, thread::Builder::new().spawn_scoped(scope, count)?))
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (senders, counters): (Vec<_>, Vec<_>) =
            (0..cores.min(MOST_COUNTERS)).map(start_counter).collect::<io::Result<_>>()?;
        // In turn, so that an approximate list is the same in each run.
        let mut take = |batch: Batch| {
            timeline.add(&batch);
            senders[batches % senders.len()].send(batch).expect("a counter ends only after its channel");
            batches += 1;
        };
        let damage = read(inputs, &mut reader, &mut take, messages);
        drop(senders);
        let counts =
            counters.into_iter().map(|counter| counter.join().expect("a counter has failed")).reduce(Counts::merge);
        anyhow::Ok((counts.unwrap_or_default(), damage?))
    })?;
    let mut warnings = Vec::new();
    for ((name, flaws), damage) in names.iter().zip(&reader.flaws).zip(&damage) {
        match damage {
            Some(damage) if batches == 0 => bail!("cannot read {name}: {damage}"),
            _ if batches == 0 && flaws.foreign.count > 0 => bail!("{name} has no audit records: {}", flaws.why_empty()),
            Some(damage) => warnings.push(format!("{name} was not read to its end: {damage}")),
            None if batches == 0 => warnings.push(format!("{name} is empty")),
            None => {}
        }
        warnings.extend(flaws.warnings(name));
    }
    first_few(warnings.into_iter(), MOST_WARNINGS).for_each(|warning| messages.warn(&printable(&warning)));
    let log = |((name, flaws), damage): ((String, &Flaws), _)| {
        let lines = |tally: Tally| Lines { count: tally.count, first_line: tally.first };
        LogFile { name, foreign: lines(flaws.foreign), cut: lines(flaws.cut), unplaced: lines(flaws.unplaced), damage }
    };
    Ok((counts, timeline, names.into_iter().zip(&reader.flaws).zip(damage).map(log).collect()))
}
