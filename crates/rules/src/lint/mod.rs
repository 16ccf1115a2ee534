//! What is wrong with a rule set. Each module makes the findings of one kind.

mod allow;
mod at_boot;
mod coverage;
mod dead;
mod finding;
mod fit;
mod floods;
mod guards;
mod host;
mod loading;
mod loggers;
mod pressure;
mod siblings;
mod subject;
mod toll;

use std::collections::BTreeMap;

use loggers::Loggers;
use subject::Subject;

use crate::calls::Kernels;
use crate::code::Code;
use crate::guard::Policy;
use crate::load::load;
use crate::prove::{ProofScope, Prover};
use crate::rule::{Action, List};
use crate::source::{File, Line, Source};
use crate::target::Target;

pub use allow::Allowances;
pub use at_boot::Compiled;
pub use finding::Finding;
pub use host::{HOMES, Host, Service};
pub use pressure::{DEFAULT_BACKLOG, USUAL_BACKLOG};

/// A set to lint, and what is known of its target.
pub struct Job<'a> {
    pub source: &'a Source,
    /// That the source was read from.
    pub files: &'a [File],
    pub target: &'a Target,
    pub host: &'a Host<'a>,
    pub keep_going: bool,
}

/// All that the lints have found in one set.
pub struct Report {
    /// In the order of the files and their lines.
    pub findings: Vec<Finding>,
    /// The rules whose proof outgrew its limits.
    pub unjudged: Vec<Line>,
}

impl Job<'_> {
    pub fn run(&self) -> Report {
        let real_load = load(self.source, self.target, self.keep_going);
        let mut set = load(self.source, self.target, true).set;
        Prover { target: self.target, policy: &Policy::default(), scope: ProofScope::Today }.settle_paths(&mut set);
        let tables = self.target.call_tables(Kernels::Target);
        let subject = Subject {
            source: self.source,
            set: &set,
            target: self.target,
            tables: &tables,
            stop: real_load.stop().map(|stop| stop.order),
        };
        let mut findings = loading::check(&subject, self.files, &real_load);
        let mut resolved = set.clone();
        resolved.resolve_paths(&self.target.facts);
        let dead = dead::check(&Subject { set: &resolved, ..subject });
        let hidden = guards::check(&subject, self.files);
        let logging = set.rules().filter(|rule| rule.list == List::Exit && rule.action == Action::Always);
        let loggers = Loggers::of(logging, &tables, |_| true);
        // It says more than these do of the same rule.
        let is_superseded = |finding: &Finding| {
            matches!(finding.code, Code::Silenced | Code::PartlyShadowed)
                && hidden.iter().any(|own| own.line == finding.line)
        };
        findings.extend(dead.findings.into_iter().filter(|finding| !is_superseded(finding)));
        findings.extend(hidden);
        findings.extend(fit::check(&subject, &loggers));
        findings.extend(coverage::check(&subject, &loggers));
        findings.extend(siblings::check(&subject, &dead.idle));
        findings.extend(host::check(&subject, self.host));
        findings.extend(at_boot::early_backlog(&subject, &self.host.audit_arguments));
        findings.extend(self.host.compiled.iter().flat_map(|compiled| at_boot::overwritten(compiled, self.target)));
        let floods = floods::check(&subject, &dead.idle);
        findings.extend(floods.findings);
        findings.extend(pressure::check(&subject, floods.busy));
        findings.extend(toll::check(&subject));

        let mut ranks: BTreeMap<&str, usize> = BTreeMap::new();
        for (rank, line) in self.source.lines.iter().enumerate().filter(|(_, line)| !line.text.starts_with("-D")) {
            ranks.entry(&line.file).or_insert(rank);
        }
        findings
            .sort_by_key(|finding| (ranks.get(finding.line.file.as_str()).copied(), finding.line.number, finding.code));
        Report { findings, unjudged: dead.unjudged }
    }
}
