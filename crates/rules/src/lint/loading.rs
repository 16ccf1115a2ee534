//! Lines that do not load, or not as they were meant, and what a load that stops loses.

use systoll_text::counted;

use super::finding::Finding;
use super::subject::Subject;
use crate::abi::spelling::OLDEST;
use crate::code::{Code, Severity};
use crate::load::{Load, Refusal, When};
use crate::source::{File, Line};

pub fn check(subject: &Subject<'_>, files: &[File], load: &Load) -> Vec<Finding> {
    let mut findings: Vec<Finding> = load.warnings.iter().map(Finding::from).collect();
    findings.extend(old_auditctl(subject));
    let first_stop = |when: When| load.refusals.iter().find(|refusal| !refusal.skipped && refusal.when == when);
    let first_stops = [When::Always, When::Today].map(|when| first_stop(when).map(|stop| stop.order));
    let lock = subject.source.lines.iter().rposition(|line| line.text.split_whitespace().collect::<String>() == "-e2");
    let stop = load.stop().map(|stop| stop.order);
    for refusal in &load.refusals {
        let later = &subject.source.lines[refusal.order + 1..];
        let mut finding = Finding::from(&refusal.diagnostic);
        finding.reason += &consequence(refusal, stop, later.len(), lock > Some(refusal.order));
        if first_stops.contains(&Some(refusal.order)) {
            finding.related = later.iter().map(|line| (**line).clone()).collect();
        }
        // A set for many machines names what only some of them have, and says so with `-i`.
        let is_expected = refusal.skipped && refusal.when == When::Today;
        findings.push(if is_expected { finding.at_most(Severity::Warning) } else { finding });
    }
    let is_glued =
        |file: &File| findings.iter().any(|found| found.code == Code::NoFinalNewline && found.line.file == file.name);
    let unterminated: Vec<Finding> = files.iter().filter(|file| !is_glued(file)).filter_map(unterminated).collect();
    [findings, unterminated].concat()
}

fn old_auditctl(subject: &Subject<'_>) -> Option<Finding> {
    let release = subject.target.auditctl.filter(|release| *release < OLDEST)?;
    let reason =
        format!("auditctl {release} is older than {OLDEST}, the first that systoll models, and may lack more names");
    Some(Finding::new(
        Code::OldAuditctl,
        subject.source.lines.first()?,
        reason,
        "load the set on a machine of that kind first",
    ))
}

/// `stop` is the line at which the load ends today.
fn consequence(refusal: &Refusal, stop: Option<usize>, later_lines: usize, loses_lock: bool) -> String {
    let lock = if loses_lock { ", `-e 2` included" } else { "" };
    let lost = format!("the {} after it{lock}", counted(later_lines, "line"));
    match (refusal.when == When::Perhaps, refusal.skipped || later_lines == 0) {
        (true, true) => String::new(),
        (true, false) => format!(". Without it the load stops here, and loses {lost}"),
        (false, true) => ". The line is not loaded".to_owned(),
        (false, false) if stop == Some(refusal.order) => format!(". The load stops here, and loses {lost}"),
        (false, false) => format!(". A load that got this far would stop here, and lose {lost}"),
    }
}

/// It does no harm until augenrules finds a file that sorts after it.
fn unterminated(file: &File) -> Option<Finding> {
    let text = String::from_utf8_lossy(&file.bytes);
    let last = text.split('\n').next_back().filter(|last| !last.is_empty())?;
    let line = Line { file: file.name.clone(), number: text.split('\n').count(), text: last.to_owned() };
    let reason = "this file has no final newline, so augenrules would join its last line to the first of a later file";
    Some(Finding::new(Code::NoFinalNewline, &line, reason, "end the file with a newline").at_most(Severity::Note))
}
