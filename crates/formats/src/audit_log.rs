//! Audit records as people paste them: from audit.log, `ausearch` with or without `-i`, the kernel's log or the journal.

use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// A name such as `SYSCALL`, or a number.
    pub kind: String,
    fields: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What stands in `audit(…)`; empty if that was cut off.
    pub stamp: String,
    /// Of its first record.
    pub line_number: usize,
    /// Whether `ausearch -i` has put words in the place of numbers.
    pub is_interpreted: bool,
    pub records: Vec<Record>,
}

impl Record {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(move |field| field.0 == name).map(|field| field.1.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }
}

impl Event {
    /// A path or a key. The kernel quotes it, or writes it in hex if it has anything unusual in it.
    pub fn text(&self, value: &str) -> Option<String> {
        match value.strip_prefix('"') {
            Some(quoted) => Some(quoted.strip_suffix('"').unwrap_or(quoted).to_owned()),
            None if value == "(null)" => None,
            None if self.is_interpreted => Some(value.to_owned()),
            None => {
                Some(hex(value).map_or_else(|| value.to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned()))
            }
        }
    }
}

pub fn hex(text: &str) -> Option<Vec<u8>> {
    hex::decode(text).ok()
}

/// A value runs up to the next `name=`, since an interpreted one can hold spaces.
fn fields(text: &str) -> Vec<(String, String)> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let mut fields: Vec<(String, String)> = Vec::new();
    for word in text.split_whitespace() {
        match (word.split_once('=').filter(|(name, _)| is_name(name)), fields.last_mut()) {
            (Some((name, value)), _) => fields.push((name.to_owned(), value.to_owned())),
            (None, Some((_, value))) => *value += &format!(" {word}"),
            (None, None) => {}
        }
    }
    fields
}

/// auditd adds its own reading in capitals after a group separator, which a terminal shows as `^]` or not at all.
fn without_enrichment(text: &str) -> &str {
    let starts = ["\x1d", "^]", "ARCH=", "OUID=", "SADDR=", "UID=\"", "SYSCALL="];
    &text[..starts.iter().filter_map(|start| text.find(start)).min().unwrap_or(text.len())]
}

/// Its stamp, and the record.
fn record(line: &str) -> Option<(&str, Record)> {
    let is_kind = |word: &&str| word.starts_with(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit());
    let typed = || {
        line.match_indices("type=")
            .find(|(at, _)| *at == 0 || line[..*at].ends_with([' ', '\t', '>']))
            .map(|(at, _)| &line[at + 5..])
    };
    let in_journal = || line.split_once("audit: ").or(line.split_once("]: ")).map(|(_, rest)| rest);
    let (kind, rest) = [typed(), in_journal()].into_iter().flatten().find(is_kind)?.split_once(' ')?;
    let stamped = rest.trim_start_matches("msg=").strip_prefix("audit(").and_then(|rest| rest.split_once(')'));
    let (stamp, rest) = stamped.unwrap_or(("", rest));
    let mut fields = fields(if stamp.contains(' ') { rest } else { without_enrichment(rest) });
    // A line that was cut off may have only a part of its last value.
    let has_key = fields.iter().any(|field| field.0 == "key");
    fields.pop_if(|(_, value)| value.matches('"').count() == 1 || (!has_key && matches!(kind, "SYSCALL" | "1300")));
    (!fields.is_empty()).then(|| (stamp, Record { kind: kind.to_owned(), fields }))
}

/// The journal shows no stamps. There a call's side records come before its SYSCALL record and name its process, its
/// companions come after and name none, and a message from user space stands alone.
fn continues(event: &Event, next: &Record) -> bool {
    let is_side_record_of_next =
        |record: &Record| record.kind != "SYSCALL" && record.get("pid").is_none_or(|pid| Some(pid) == next.get("pid"));
    // Each record has passed this test, so only the last can be a message, and the last with a pid speaks for all
    // before it.
    let since_pid =
        || &event.records[event.records.iter().rposition(|record| record.get("pid").is_some()).unwrap_or(0)..];
    event.records.last().is_none_or(|record| record.get("msg").is_none())
        && (next.get("pid").is_none() || (next.get("msg").is_none() && since_pid().iter().all(is_side_record_of_next)))
}

/// In the order of their first records. Lines that are no records, such as ausearch's `----`, are passed over.
pub fn parse(text: &str) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    let mut by_stamp: HashMap<(&str, &str), usize> = HashMap::new();
    for (line, line_number) in text.lines().zip(1..) {
        let Some((stamp, record)) = record(line) else { continue };
        let id = (line.strip_prefix("node=").and_then(|rest| rest.split(' ').next()).unwrap_or(""), stamp);
        let belongs = |known: &usize| !stamp.is_empty() || continues(&events[*known], &record);
        let index = by_stamp.get(&id).copied().filter(belongs).unwrap_or(events.len());
        if index == events.len() {
            by_stamp.insert(id, index);
            events.push(Event {
                stamp: stamp.to_owned(),
                line_number,
                is_interpreted: stamp.contains(' '),
                records: Vec::new(),
            });
        }
        events[index].is_interpreted |= record.get("syscall").is_some_and(|call| call.parse::<i64>().is_err());
        events[index].records.push(record);
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_record_reads_the_same_from_every_log() {
        let body = r#"arch=c000003e syscall=2 exe="/bin/x" key="k""#;
        for line in [
            format!("type=SYSCALL msg=audit(1.002:3): {body}"),
            format!("node=db1 type=SYSCALL msg=audit(1.002:3): {body}\x1dARCH=x86_64 SYSCALL=open\r"),
            format!("  type=SYSCALL msg=audit(1.002:3): {body}ARCH=x86_64 SYSCALL=open"),
            format!("/var/log/audit/audit.log:7: type=SYSCALL msg=audit(1.002:3): {body}^]ARCH=x86_64"),
            format!("[  12.5] audit: type=1300 audit(1.002:3): {body}"),
            format!("Dec 25 10:00:00 db1 audit[77]: SYSCALL {body}"),
        ] {
            let [event] = &parse(&format!("----\ntime->Fri Dec 25\n{line}\n"))[..] else { panic!("{line}") };
            let record = &event.records[0];
            assert_eq!(
                (record.get("syscall"), event.text(record.get("key").unwrap())),
                (Some("2"), Some("k".to_owned())),
                "{line}"
            );
            assert!(!event.is_interpreted && record.fields.len() == 4, "{line}");
        }
    }

    #[test]
    fn the_journal_is_split_by_process_and_a_cut_value_is_dropped() {
        let lines = [
            "SERVICE_START pid=1 msg='a'",
            "USER_AUTH pid=1 msg='b'",
            "SYSCALL pid=5 key=(null)",
            "PATH item=0",
            "AVC pid=6 a=b",
            "SYSCALL pid=6 key=\"c",
            "SYSCALL pid=6 auid=10",
        ];
        let events = parse(&lines.map(|line| format!("Dec 25 10:00:00 db1 audit[1]: {line}\n")).concat());
        assert_eq!(events.iter().map(|event| event.records.len()).collect::<Vec<_>>(), [1, 1, 2, 2, 1]);
        assert_eq!((events[3].records[1].get("key"), events[4].records[0].get("auid")), (None, None));
    }

    #[test]
    fn interleaved_events_are_told_apart_and_values_keep_their_spaces() {
        let text = "type=PATH msg=audit(12/25/26 10:00:00.002:3) : item=0 name=/a b nametype=NORMAL\n\
                    type=PATH msg=audit(1.002:4): item=0 name=2F612062 nametype=NORMAL\n\
                    type=CWD msg=audit(12/25/26 10:00:00.002:3) : cwd=/\n";
        let events = parse(text);
        assert_eq!(
            events.iter().map(|event| (event.records.len(), event.is_interpreted)).collect::<Vec<_>>(),
            [(2, true), (1, false)]
        );
        assert!(events.iter().all(|event| event.text(event.records[0].get("name").unwrap()).unwrap() == "/a b"));
    }
}
