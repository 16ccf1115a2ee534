//! Every single call, in the trace event JSON that Perfetto opens. It is written as the calls end.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::ops::Range;

/// A temporary file of trace events, with a track for each task.
pub struct Timeline {
    file: BufWriter<File>,
    /// The first failure, which is told at the end.
    result: io::Result<()>,
}

fn microseconds(ns: u64) -> String {
    format!("{}.{:03}", ns / 1000, ns % 1000)
}

impl Timeline {
    pub fn new() -> io::Result<Timeline> {
        let mut file = BufWriter::new(tempfile::tempfile()?);
        let process = r#"{"ph":"M","pid":1,"name":"process_name","args":{"name":"kernel calls"}}"#;
        write!(file, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{process}")?;
        Ok(Timeline { file, result: Ok(()) })
    }

    fn add(&mut self, track: u32, fields: std::fmt::Arguments<'_>) {
        if self.result.is_ok() {
            self.result = write!(self.file, ",\n{{\"pid\":1,\"tid\":{track},{fields}}}");
        }
    }

    pub(super) fn add_track(&mut self, track: u32, title: &str) {
        let title = serde_json::Value::from(title);
        self.add(track, format_args!(r#""ph":"M","name":"thread_name","args":{{"name":{title}}}"#));
    }

    pub(super) fn add_call(&mut self, track: u32, name: &str, span_ns: Range<u64>, is_interrupt: bool) {
        let (name, kind) = (serde_json::Value::from(name), if is_interrupt { "interrupt" } else { "call" });
        let [start, length] = [span_ns.start, span_ns.end - span_ns.start].map(microseconds);
        self.add(track, format_args!(r#""ph":"X","cat":"{kind}","name":{name},"ts":{start},"dur":{length}"#));
    }

    /// To be read from its start.
    pub fn finish(mut self) -> io::Result<File> {
        self.result.and_then(|()| self.file.write_all(b"\n]}\n"))?;
        let mut file = self.file.into_inner()?;
        file.rewind().map(|()| file)
    }
}
