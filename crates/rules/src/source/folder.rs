//! A folder's `*.rules` files, as augenrules merges them.

use std::cmp::Ordering;

use super::Source;
use super::file::{File, MAX_LINE_BYTES, RawLine, check_is_text, check_line_count, raw_lines};
use super::line::{Diagnostic, Line};
use crate::code::Code;
use crate::target::Target;
use crate::version::Version;

const STRIPS_CR_SINCE: Version = Version(3, 1, 2);
/// Before this release, the shell splits a file's name at its spaces, and the file is never read.
const READS_ANY_NAME_SINCE: Version = Version(4, 2, 0);

impl Source {
    pub fn from_folder(folder: &str, files: &[File], target: &Target) -> Result<Source, Vec<Diagnostic>> {
        let is_read = |file: &&File| {
            target.auditctl >= Some(READS_ANY_NAME_SINCE)
                || !file.name.rsplit('/').next().is_some_and(|name| name.contains(char::is_whitespace))
        };
        let (mut files, unread): (Vec<&File>, Vec<&File>) = files.iter().partition(is_read);
        let unread = unread.iter().map(|file| {
            let cause = "augenrules before 4.2 never reads this file, since its name has a space";
            let line = Line { file: file.name.clone(), number: 1, text: String::new() };
            Diagnostic::new(Code::UnreadFile, line, cause, "rename it, or move it away")
        });
        let (mut errors, mut warnings): (Vec<Diagnostic>, Vec<Diagnostic>) =
            unread.partition(|_| target.auditctl.is_none());
        errors.extend(files.iter().filter_map(|file| check_is_text(file).err()));
        errors.extend(check_line_count(&files).err());
        if !errors.is_empty() {
            return Err(errors);
        }
        files.sort_by(|a, b| version_order(&a.name, &b.name));
        let (mut lines, glued) = concatenate(&files);
        warnings.extend(glued);
        if target.auditctl >= Some(STRIPS_CR_SINCE) {
            for line in &mut lines {
                line.bytes.pop_if(|last| *last == b'\r');
            }
        }
        let merged = merge(lines.clone(), <[u8]>::trim_ascii);
        let source = Source::finish(folder, merged.clone(), warnings)?;
        let Some(line) = ambiguous_line(&merged, &merge(lines, |text| text)).filter(|_| !target.has_gawk) else {
            return Ok(source);
        };
        let cause = "augenrules treats this line one way under gawk and another under mawk";
        Err(vec![Diagnostic::new(Code::AwkDependent, line.to_line(), cause, "remove the spaces or tabs around it")])
    }
}

/// augenrules' awk script: comments go, the last `-D`, `-b` and `-f` come first, and the last `-e` comes last.
/// Its patterns allow white space by `\s`, which mawk does not know; `trim` stands for that.
fn merge<'a>(mut lines: Vec<RawLine<'a>>, trim: fn(&[u8]) -> &[u8]) -> Vec<RawLine<'a>> {
    lines.retain(|line| !line.bytes.is_empty() && !trim(&line.bytes).starts_with(b"#"));
    let mut last_of = |is_wanted: fn(&[u8]) -> bool| lines.extract_if(.., |line| is_wanted(trim(&line.bytes))).last();
    let first = [
        last_of(|text| text == b"-D"),
        last_of(|text| text.starts_with(b"-b")),
        last_of(|text| text.starts_with(b"-f")),
    ];
    let last = last_of(|text| text.starts_with(b"-e"));
    first.into_iter().flatten().chain(lines).chain(last).collect()
}

/// The first line whose place differs between the two readings in a way that changes what loads.
fn ambiguous_line<'a>(by_gawk: &[RawLine<'a>], by_mawk: &[RawLine<'a>]) -> Option<RawLine<'a>> {
    let telling = |lines: &[RawLine<'a>]| -> Vec<RawLine<'a>> {
        let is_harmless = |line: &&RawLine<'_>| {
            let text = &line.bytes[line.bytes.iter().take_while(|byte| **byte == b' ').count()..];
            [&b"#"[..], b"-b", b"-f"].iter().any(|start| text.starts_with(start))
        };
        lines.iter().filter(|line| !is_harmless(line)).cloned().collect()
    };
    let (by_gawk, by_mawk) = (telling(by_gawk), telling(by_mawk));
    let has_stray_space = |line: &&RawLine<'_>| {
        let text = line.bytes.trim_ascii();
        (text == b"-D" && line.bytes != text)
            || ((text.starts_with(b"-e") || text.starts_with(b"#")) && !line.bytes.starts_with(text))
    };
    by_mawk.iter().find(has_stray_space).filter(|_| by_gawk != by_mawk).cloned()
}

/// As `cat` does: a file without a final newline runs into the next.
fn concatenate<'a>(files: &[&'a File]) -> (Vec<RawLine<'a>>, Vec<Diagnostic>) {
    let mut lines: Vec<RawLine<'a>> = Vec::new();
    let mut warnings = Vec::new();
    let mut unterminated = false;
    for file in files.iter().filter(|file| !file.bytes.is_empty()) {
        let mut own = raw_lines(file);
        if let Some(last) = lines.last_mut().filter(|_| unterminated)
            && let Some(first) = own.next().filter(|first| !first.bytes.is_empty())
        {
            last.bytes.extend(first.bytes);
            let cause = format!(
                "this file has no final newline, so augenrules joins its last line to the first of {}",
                file.name
            );
            let line =
                RawLine { bytes: last.bytes[..last.bytes.len().min(MAX_LINE_BYTES)].to_vec(), ..*last }.to_line();
            warnings.push(Diagnostic::new(Code::NoFinalNewline, line, cause, "end the file with a newline"));
        }
        lines.extend(own);
        unterminated = !file.bytes.ends_with(b"\n");
    }
    (lines, warnings)
}

/// The order of `ls -v` and `sort -V` for names that share the suffix `.rules`.
fn version_order(a: &str, b: &str) -> Ordering {
    compare_versions(without_suffixes(a), without_suffixes(b))
        .then_with(|| compare_versions(a, b))
        .then_with(|| a.cmp(b))
}

/// Drops every final `.word`, where a word starts with a letter or `~`.
fn without_suffixes(mut name: &str) -> &str {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '~')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '~')
    };
    while let Some((stem, _)) = name.rsplit_once('.').filter(|(_, word)| is_word(word)) {
        name = stem;
    }
    name
}

/// Runs of digits compare as numbers; elsewhere `~` sorts first, then the end of a run, letters, and the rest.
fn compare_versions(a: &str, b: &str) -> Ordering {
    fn runs(name: &str) -> Vec<(Vec<i32>, usize, &str)> {
        let weight = |byte: u8| match byte {
            b'~' => -1,
            _ if byte.is_ascii_alphabetic() => i32::from(byte),
            _ => i32::from(byte) + 256,
        };
        let mut rest = name;
        let mut runs = Vec::new();
        while !rest.is_empty() {
            let (text, tail) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
            let (digits, tail) = tail.split_at(tail.find(|c: char| !c.is_ascii_digit()).unwrap_or(tail.len()));
            let digits = digits.trim_start_matches('0');
            runs.push((text.bytes().map(weight).chain([0]).collect(), digits.len(), digits));
            rest = tail;
        }
        runs.push((vec![0], 0, ""));
        runs
    }
    runs(a).cmp(&runs(b))
}
