//! Finding the record in a line, between what syslog, the journal or grep puts before it and what auditd puts after.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::fields::Fields;
use super::record::{Record, is_companion};

static TYPE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("type="));
static STAMP: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(" msg=audit("));

/// The fields with which auditd's own reading of a record can start, each before those that it ends in.
const ENRICHED: [&str; 9] = ["OLD-AUID", "OAUID", "SAUID", "AUID", "OUID", "UID", "ARCH", "SADDR", "SYSCALL"];
/// That reading follows a group separator, which rsyslog, terminals, pagers and JSON each show in their own way.
const SEPARATORS: [&str; 10] = ["#035", "^]", "\\035", "\\x1d", "\\u001d", "<1D>", "<U+001D>", "␝", "↔", "\u{fffd}"];

/// A line of one of the inputs, which are numbered from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub input: usize,
    pub line: usize,
}

/// A record with where and how it stood in the log.
pub struct Line<Text> {
    pub position: Position,
    pub bytes: usize,
    pub node: Text,
    pub stamp: Text,
    /// Without a stamp: the time at the start of the line, if it has one.
    pub clock: Text,
    pub kind: Text,
    pub body: Text,
    pub is_interpreted: bool,
    pub is_cut: bool,
}

impl<Text> Line<Text> {
    pub fn map<'a, Other>(&'a self, other: impl Fn(&'a Text) -> Other) -> Line<Other> {
        let Line { position, bytes, is_interpreted, is_cut, .. } = *self;
        let [node, stamp, clock, kind, body] =
            [&self.node, &self.stamp, &self.clock, &self.kind, &self.body].map(other);
        Line { position, bytes, node, stamp, clock, kind, body, is_interpreted, is_cut }
    }
}

impl<'a> Line<&'a str> {
    pub fn record(&self) -> Record<'a> {
        Record { kind: self.kind, bytes: self.bytes, body: self.body, is_interpreted: self.is_interpreted }
    }
}

/// A line, taken apart.
struct Parts<'a> {
    prefix: &'a str,
    kind: &'a str,
    stamp: &'a str,
    body: &'a str,
}

/// The stamp and the fields of `audit(STAMP): FIELDS`, which is how the kernel sends a record.
pub fn split_stamp(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix("audit(")?;
    let end = memchr::memchr(b')', text.as_bytes())?;
    let (stamp, rest) = (&text[..end], text[end + 1..].trim_ascii_start());
    Some((stamp, rest.strip_prefix(':').unwrap_or(rest).trim_ascii_start()))
}

/// What ausearch, grep and the journal put between records.
pub fn is_divider(text: &str) -> bool {
    let text = text.trim();
    text.is_empty() || text.starts_with("--") || text.ends_with("----") || text.contains("time->")
}

/// Whether no line of a block can have been coloured, made prettier or escaped. Most logs are so, and are read sooner for it.
pub fn is_plain(block: &[u8]) -> bool {
    // With no early end, these are a few vector instructions for each 16 bytes.
    let is_odd = block.iter().fold(false, |found, byte| found | matches!(byte, 0x1b | 0x80..));
    let is_escape =
        |found: bool, (first, second): (&u8, &u8)| found | ((*first == b'=') & matches!(second, b'\\' | b'&'));
    !is_odd
        && !block.iter().zip(block.get(1..).unwrap_or_default()).fold(false, is_escape)
        && memchr::memmem::find(block, b"=\"\"").is_none()
}

/// What [`read`] makes of a line of a plain block, if that is as auditd writes it. Nearly all are, and this takes half the time.
#[inline]
pub fn read_usual(text: &str, position: Position, bytes: usize) -> Option<Line<&str>> {
    let (node, rest) = text.strip_prefix("node=").map_or(Some(("", text)), |rest| rest.split_once(' '))?;
    let is_host_name = node.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'=');
    let rest = rest.strip_prefix("type=").filter(|_| is_host_name)?;
    let (kind, rest) = rest.split_at(rest.bytes().position(|byte| !matches!(byte, b'A'..=b'Z' | b'_'))?);
    let rest = rest.strip_prefix(" msg=audit(")?;
    let (seconds, serial) = rest.as_bytes().split_first_chunk::<15>()?;
    let (stamp, rest) = rest.split_at(seconds.len() + serial.iter().position(|byte| !byte.is_ascii_digit())?);
    let body = rest.strip_prefix("): ")?.trim_ascii();
    let is_call = matches!(kind, "SYSCALL" | "URINGOP");
    let has_call_number =
        || body.as_bytes().get(13..23).is_some_and(|it| it.starts_with(b" syscall=") && it[9].is_ascii_digit());
    if kind.is_empty()
        || seconds.map(|byte| if byte.is_ascii_digit() { b'0' } else { byte }) != *b"0000000000.000:"
        || (is_call && !has_call_number())
        || STAMP.find(body.as_bytes()).is_some()
    {
        return None;
    }
    let body = without_enrichment(body);
    let whole = without_cut_value(body, is_call, false);
    Some(Line {
        position,
        bytes,
        node,
        stamp,
        clock: "",
        kind,
        body: whole,
        is_interpreted: false,
        is_cut: whole.len() < body.len(),
    })
}

/// The records of a line: as a rule one, but a log shipper may join those of an event, and a full disk glues two.
pub fn read(text: &str, is_plain: bool, position: Position, mut bytes: usize, mut take: impl FnMut(&Line<&str>)) {
    let text = if is_plain { Cow::Borrowed(text) } else { plain(text) };
    let text = from_json(&text).map_or_else(|| if is_plain { text } else { unescaped(text) }, Cow::Owned);
    let mut next = parts(text.trim_ascii_end());
    let prefix = next.as_ref().map_or("", |first| first.prefix);
    while let Some(own) = next {
        next = next_record(&own);
        let body = next.as_ref().map_or(own.body, |next| next.prefix.trim_ascii_end());
        let own_bytes = if next.is_some() { body.len().min(bytes) } else { bytes };
        bytes -= own_bytes;
        take(&record(Parts { prefix, body, ..own }, position, own_bytes));
    }
}

/// A user's message and an interpreted name can hold any text, also that of a record.
fn next_record<'a>(parts: &Parts<'a>) -> Option<Parts<'a>> {
    let before = &parts.body[..STAMP.find(parts.body.as_bytes())?];
    let next = typed_at(parts.body, before.rfind("type=")?)?;
    let may_be_text = before.contains("msg='") || (parts.stamp.contains(' ') && next.stamp != parts.stamp);
    (!may_be_text && !next.stamp.is_empty()).then_some(next)
}

fn record(Parts { prefix, kind, stamp, body }: Parts<'_>, position: Position, bytes: usize) -> Line<&str> {
    let is_call = matches!(kind, "SYSCALL" | "1300" | "URINGOP" | "1336");
    let names_its_call = || Fields::raw(body).get("syscall").is_some_and(|call| call.starts_with(char::is_lowercase));
    let is_interpreted = memchr::memchr(b' ', stamp.as_bytes()).is_some() || (is_call && names_its_call());
    let body = if is_interpreted { body } else { without_enrichment(body) };
    let whole = without_cut_value(body, is_call, is_interpreted);
    let (clock, host) = if stamp.is_empty() { clock_and_host(prefix) } else { ("", syslog_host(prefix)) };
    let (node, is_cut) = (node_in(prefix).unwrap_or(host), whole.len() < body.len());
    Line { position, bytes, node, stamp, clock, kind, body: whole, is_interpreted, is_cut }
}

fn node_in(prefix: &str) -> Option<&str> {
    let at = prefix.as_bytes().windows(5).rposition(|word| word == b"node=")?;
    prefix[at + 5..].split_ascii_whitespace().next()
}

/// Without a terminal's colours, and with the spaces and quotes that a web page has made prettier. The kernel writes
/// none of these; only the names in an interpreted record can hold them.
fn plain(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    if text.contains("\x1b[") {
        let mut pieces = text.split("\x1b[");
        let first = pieces.next().unwrap_or_default().to_owned();
        let after_code = |piece| str::split_once(piece, |c: char| c.is_ascii_alphabetic()).map_or("", |it| it.1);
        text = Cow::Owned(pieces.map(after_code).fold(first, |all, piece| all + piece));
    }
    if !text.is_ascii() && !parts(&text).is_some_and(|parts| parts.stamp.contains(' ')) {
        let typed = |c: char| match c {
            '“' | '”' | '„' | '″' => Some('"'),
            '‘' | '’' | '′' => Some('\''),
            '−' | '–' => Some('-'),
            '\u{feff}' | '\u{200b}' => None,
            _ => Some(if c.is_whitespace() { ' ' } else { c }),
        };
        text = Cow::Owned(text.chars().filter_map(typed).collect());
    }
    text
}

/// With plain quotes, where a part of a JSON document, a web page or a CSV export has escaped them.
fn unescaped(text: Cow<'_, str>) -> Cow<'_, str> {
    let mut marks = memchr::memchr3_iter(b'"', b'\\', b'&', text.as_bytes());
    let Some(first) = marks.find(|at| text[..*at].ends_with('=')).map(|at| &text[at..]) else { return text };
    let is_value = |rest: &str| rest.starts_with(|c: char| !c.is_whitespace());
    match ["\\\"", "&quot;", "\"\""].into_iter().find(|quote| first.strip_prefix(quote).is_some_and(is_value)) {
        Some(quote) => Cow::Owned(text.replace(quote, "\"")),
        None => text,
    }
}

/// An entry of `journalctl -o json` or of a log shipper, as a plain line.
fn from_json(text: &str) -> Option<String> {
    let entry: serde_json::Value = serde_json::from_str(Some(text).filter(|it| it.starts_with('{'))?).ok()?;
    let field = |name: &str| entry.get(name)?.as_str();
    let message = ["MESSAGE", "message", "msg"].into_iter().find_map(field)?;
    let stamped = || {
        let (kind, body) = message.split_once(' ').unwrap_or((message, ""));
        let ms = field("_SOURCE_REALTIME_TIMESTAMP")?.parse::<u64>().ok()? / 1000;
        let (node, kind) = (field("_HOSTNAME").unwrap_or("-"), without_journal_prefix(kind));
        Some(format!("node={node} type={kind} audit({}.{:03}:{}): {body}", ms / 1000, ms % 1000, field("_AUDIT_ID")?))
    };
    Some(stamped().unwrap_or_else(|| message.to_owned()))
}

/// The first record in the line. A later one may be the text of a user's message.
fn parts(text: &str) -> Option<Parts<'_>> {
    if let Some(parts) = text.starts_with("type=").then(|| typed_at(text, 0)).flatten() {
        return Some(parts);
    }
    let typed = TYPE.find_iter(text.as_bytes()).find_map(|at| typed_at(text, at));
    let before = typed.as_ref().map_or(text, |parts| parts.prefix);
    if before
        .strip_prefix("node=")
        .is_some_and(|name| name.bytes().position(|byte| byte == b' ') == name.len().checked_sub(1))
    {
        return typed;
    }
    let tags = before.match_indices("audit").filter_map(|(at, _)| after_tag(text, at));
    // `journalctl -o cat` has no tag, and `-o verbose` a field's name.
    let first_word = before.split_whitespace().next().unwrap_or_default();
    let bare = text.len() - text.trim_start().len() + first_word.rfind([':', '-', '=']).map_or(0, |at| at + 1);
    let is_audits = |parts: &Parts<'_>| {
        is_companion(parts.kind) || Fields::raw(parts.body).pairs().any(|(name, _)| matches!(name, "pid" | "auid"))
    };
    { tags }.find_map(|at| untyped_at(text, at)).or_else(|| untyped_at(text, bare).filter(is_audits)).or(typed)
}

/// `type=KIND`, and as a rule a stamp.
fn typed_at(text: &str, at: usize) -> Option<Parts<'_>> {
    let prefix = &text[..at];
    let (kind, rest) = split_kind(&text[at + "type=".len()..])?;
    match split_stamp(rest.strip_prefix("msg=").unwrap_or(rest)) {
        Some((stamp, body)) => Some(Parts { prefix, kind, stamp, body }),
        // Further into a line, it is more likely the argument of a command that was logged.
        None => {
            let is_at_start = !prefix.ends_with(|c: char| c.is_ascii_lowercase() || c == '_')
                && prefix.split_whitespace().take(4).filter(|word| !word.starts_with("node=")).count() < 2;
            let is_cut_stamp =
                "msg=audit(".bytes().zip(rest.bytes()).all(|(due, found)| due == found) || rest.starts_with("msg=?");
            let has_fields = !is_cut_stamp && Fields::raw(rest).pairs().next().is_some();
            (is_at_start && has_fields).then_some(Parts { prefix, kind, stamp: "", body: rest })
        }
    }
}

/// Where the message starts, if the journal's `audit: ` or `audit[PID]: ` is here.
fn after_tag(text: &str, at: usize) -> Option<usize> {
    let rest = &text[at + "audit".len()..];
    let pid = rest.strip_prefix('[').map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    let message = pid.map_or(Some(rest), |rest| rest.strip_prefix(']'))?.strip_prefix(':')?;
    (!text[..at].ends_with(char::is_alphanumeric)).then(|| text.len() - message.trim_ascii_start().len())
}

/// The journal's `KIND FIELDS`.
fn untyped_at(text: &str, at: usize) -> Option<Parts<'_>> {
    let (kind, body) = split_kind(&text[at..]).filter(|(kind, _)| kind.starts_with(char::is_uppercase))?;
    let is_record = kind == "EOE" || Fields::raw(body).pairs().next().is_some();
    is_record.then(|| Parts { prefix: &text[..at], kind: without_journal_prefix(kind), stamp: "", body })
}

/// The journal calls a type that it does not know `AUDIT1423`.
fn without_journal_prefix(kind: &str) -> &str {
    kind.strip_prefix("AUDIT").filter(|number| number.parse::<u32>().is_ok()).unwrap_or(kind)
}

fn split_kind(text: &str) -> Option<(&str, &str)> {
    let is_in_kind = |byte: u8| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'[' | b']');
    let (kind, rest) = text.split_at(text.bytes().position(|byte| !is_in_kind(byte)).unwrap_or(text.len()));
    (!kind.is_empty() && matches!(rest.bytes().next(), None | Some(b' ' | b'\t')))
        .then(|| (kind, rest.trim_ascii_start()))
}

/// From `Dec 25 10:00:00 db1 audit[7]: `, in any of the journal's short forms.
fn clock_and_host(prefix: &str) -> (&str, &str) {
    let mut words = prefix.split_whitespace().rev().skip_while(|word| !word.starts_with("audit")).skip(1);
    let is_clock = |word: &&str| {
        word.matches(':').count() > 1 || word.trim_matches(['[', ']']).split_once('.').is_some_and(is_seconds)
    };
    let host = words.clone().next().filter(|word| !is_clock(word)).unwrap_or_default();
    let clock = words.find(is_clock).unwrap_or_default();
    // grep may have put a line's number before the date.
    (clock.rsplit('T').next().unwrap_or(clock), host)
}

/// From `Dec 25 10:00:00 db1 audisp-syslog[5]: ` or `<13>1 2026-12-25T10:00:00Z db1 audit - - - `.
fn syslog_host(prefix: &str) -> &str {
    let is_clock = |word: &str| {
        word.as_bytes().windows(8).any(|it| matches!(it, [b'0'..=b'2', _, b':', _, _, b':', _, b'0'..=b'9']))
    };
    let words = prefix.split_ascii_whitespace().skip_while(|word| !is_clock(word)).skip(1);
    let before_tag = words.clone().zip(words.clone().skip(1)).find(|(_, tag)| tag.ends_with(':'));
    let host = before_tag.map(|(host, _)| host).or_else(|| words.clone().next()).unwrap_or_default();
    if host.ends_with([':', ']']) { "" } else { host }
}

fn is_seconds((whole, fraction): (&str, &str)) -> bool {
    whole.parse::<u64>().is_ok() && fraction.parse::<u64>().is_ok()
}

/// The kernel's names are in small letters, so the first name in capitals outside of quotes starts auditd's part.
fn without_enrichment(body: &str) -> &str {
    if let Some(at) = memchr::memchr(0x1d, body.as_bytes()) {
        return &body[..at];
    }
    let has_capitals = memchr::memchr_iter(b'=', body.as_bytes())
        .any(|at| body.as_bytes()[..at].last().is_some_and(u8::is_ascii_uppercase));
    without_separator(if has_capitals { before_capitals(body) } else { body })
}

fn before_capitals(body: &str) -> &str {
    let message_end = body.contains("msg='").then(|| body.rfind('\'')).flatten().unwrap_or(0);
    let (mut is_quoted, bytes) = (false, &body.as_bytes()[message_end..]);
    let equals = memchr::memchr2_iter(b'"', b'=', bytes).find(|at| {
        is_quoted ^= bytes[*at] == b'"';
        !is_quoted && bytes[*at] == b'=' && bytes[..*at].last().is_some_and(u8::is_ascii_uppercase)
    });
    equals.map_or(body, |at| {
        let own = &body[..message_end + at];
        // With no separator left, the last value may end in hex digits.
        let known = ENRICHED.iter().find_map(|name| own.strip_suffix(name));
        known.unwrap_or_else(|| own.trim_end_matches(|c: char| c.is_ascii_uppercase() || c == '_'))
    })
}

fn without_separator(own: &str) -> &str {
    if !own.bytes().rev().take(12).any(|byte| matches!(byte, b'#' | b'^' | b'\\' | b'<' | 0x80..)) {
        return own.trim_ascii_end();
    }
    // rsyslog also writes a carriage return as a number.
    let own = own.strip_suffix("#015").unwrap_or(own).trim_ascii_end();
    SEPARATORS.iter().find_map(|separator| own.strip_suffix(separator)).unwrap_or(own).trim_ascii_end()
}

/// A pager, a full disk or a careless paste may leave only a part of a record's last value.
fn without_cut_value(body: &str, is_call: bool, is_interpreted: bool) -> &str {
    let (rest, last) =
        memchr::memrchr2(b' ', b'\t', body.as_bytes()).map_or(("", body), |at| (&body[..at], &body[at + 1..]));
    let Some(equals) = last.bytes().position(|byte| byte == b'=') else { return body };
    let (name, value) = (&last[..equals], &last[equals + 1..]);
    let is_open = value.strip_prefix('"').is_some_and(|rest| !rest.ends_with('"') && !rest.contains('"'));
    let is_cut = match name {
        "key" => is_open || value.is_empty() || (value.starts_with('(') && !value.ends_with(')')),
        // A call's record ends in its key, and a name is never the last field.
        _ if is_call && !body.contains("key=") => true,
        "name" => !value.ends_with(['"', ')']),
        _ => !is_interpreted && is_open,
    };
    if is_cut { rest } else { body }
}
