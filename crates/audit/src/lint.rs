//! `audit lint`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use systoll_host::input::{self, Input};
use systoll_host::{BadInput, Host, loading};
use systoll_rules::code::{Code, Severity};
use systoll_rules::emit::places;
use systoll_rules::lint::{self, Allowances, Finding, Job};
use systoll_rules::source::{File, Line, Source};
use systoll_rules::target::{Platform, Target};
use systoll_store::Printed;
use systoll_text::{Messages, abridged};

use crate::at_boot;

/// The result of `audit lint`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Findings {
    pub target: Platform,
    /// Without the silenced ones.
    pub findings: Vec<Finding>,
    pub errors: usize,
    pub warnings: usize,
    pub notes: usize,
    pub silenced: usize,
    /// Lines of which the prover could not say whether they ever fire.
    pub unjudged: Vec<Line>,
    /// How many were read, comments and blank lines aside.
    #[serde(default)]
    pub lines: usize,
}

impl Printed for Findings {
    const KIND: &str = "audit-lint";
}

/// The result of `audit lint --codes`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Codes {
    pub codes: Vec<CodeSummary>,
}

impl Printed for Codes {
    const KIND: &str = "audit-lint-codes";
}

/// One kind of finding.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CodeSummary {
    pub code: Code,
    pub severity: Severity,
    pub summary: String,
}

pub fn codes() -> Codes {
    let summary = |&code: &Code| CodeSummary { code, severity: code.severity(), summary: code.summary().to_owned() };
    Codes { codes: Code::ALL.iter().map(summary).collect() }
}

/// Findings with one of the codes in `allow` are silenced.
pub fn run(
    rules: &[PathBuf],
    allow: &[Code],
    keep_going: bool,
    host: &Host,
    messages: &dyn Messages,
) -> anyhow::Result<Findings> {
    let mut target = host.target()?;
    let paths = input::or_default(rules, host);
    let mut inputs = Input::read_all(&paths, host, &target)?;
    let mut findings = Vec::new();
    let sources = inputs.iter_mut().map(|input| as_meant(input, &target, &mut findings)).collect::<Result<_, _>>()?;
    let source = input::join(sources)?;
    host.learn_paths(&mut target, &source);
    let files: Vec<File> = inputs.into_iter().flat_map(|input| input.files).collect();
    let machine = lint::Host {
        service: host.loading_service(),
        files: host,
        audit_arguments: at_boot::audit_arguments(host)?,
        compiled: at_boot::compiled(&paths, host, &target),
    };
    let report = Job { source: &source, files: &files, target: &target, host: &machine, keep_going }.run();

    let allowances = Allowances::new(allow, &files);
    let all = findings.into_iter().chain(allowances.mistakes.clone()).chain(report.findings);
    let (silenced, mut findings): (Vec<Finding>, Vec<Finding>) = all.partition(|finding| allowances.silence(finding));
    findings.iter_mut().for_each(|finding| loading::offer_other_host(finding.code, &mut finding.fix, host));
    if !report.unjudged.is_empty() {
        messages.warn(&format!(
            "the prover outgrew its limits, and cannot say whether these lines ever fire: {}",
            abridged(&places(&report.unjudged), 300)
        ));
    }
    let [errors, warnings, notes] = [Severity::Error, Severity::Warning, Severity::Note]
        .map(|severity| findings.iter().filter(|finding| finding.severity == severity).count());
    let (target, silenced, lines) = (Platform::from(&target), silenced.len(), source.lines.len());
    Ok(Findings { target, findings, errors, warnings, notes, silenced, unjudged: report.unjudged, lines })
}

/// Where auditctl could not read a file as its author saw it, that is a finding, and the rest is judged as it was meant.
fn as_meant(input: &mut Input, target: &Target, findings: &mut Vec<Finding>) -> Result<Source, BadInput> {
    let errors = match input.source(target) {
        Ok(source) => return Ok(source),
        Err(errors) if errors.iter().any(|error| error.code == Code::Unreadable) => return Err(errors.into()),
        Err(errors) => errors,
    };
    findings.extend(errors.iter().map(Finding::from));
    input.mend();
    // Of the ways in which a folder can be read, this is the one that its author expects.
    let as_expected =
        Target { has_gawk: true, auditctl: target.auditctl_releases().first().copied(), ..target.clone() };
    let source = input.source(&as_expected)?;
    // Wrong line ends are found first, and must not hide a line that has lost bytes in the mending.
    if errors.iter().all(|error| error.code != Code::Encoding) {
        findings.extend(source.check_is_decoded().err().iter().flatten().map(Finding::from));
    }
    Ok(source)
}
