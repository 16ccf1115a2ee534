//! From the text of one file to the little that is kept of it.

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use systoll_host::fingerprint::Fingerprint;
use systoll_measure::results::{Method, Run};
use systoll_store::{Document, Stored};

use crate::host::{Attestation, Installed, Measurement, Setup};

/// `bench all` has 27.
pub const MOST_PROBES: usize = 100;

/// What one of a host's files turned out to hold.
pub enum Saved {
    Bench(Measurement),
    Attest(Attestation),
    Facts(Installed),
    /// A result of another command.
    Other,
}

/// A run less its samples, which are most of the file.
#[derive(Deserialize)]
struct LeanRun {
    format: String,
    format_version: u64,
    method: Method,
    started_unix_s: u64,
    fingerprint: Fingerprint,
    results: Vec<LeanResult>,
}

#[derive(Deserialize)]
struct LeanResult {
    probe: String,
    #[serde(alias = "quiet_instructions")]
    quiet_ns: f64,
    noisy: bool,
}

impl LeanRun {
    fn measurement(self) -> anyhow::Result<Measurement> {
        ensure!(!self.results.is_empty(), "it has no results");
        ensure!(self.results.len() <= MOST_PROBES, "it has more than {MOST_PROBES} probes");
        if let Some(result) = self.results.iter().find(|result| !(1e-3..1e15).contains(&result.quiet_ns)) {
            bail!("its result for {} has no usable time", result.probe);
        }
        let facts = self.fingerprint.facts();
        let setup = Setup {
            kernel: facts.get("kernel.release").context("its fingerprint names no kernel")?.clone(),
            cpu: self.fingerprint.cpu_name(),
            rules_sha256: facts.get("audit.rules_sha256").cloned(),
            counted: self.method == Method::Counted,
        };
        let is_noisy = self.results.iter().any(|result| result.noisy);
        let per_call = self.results.into_iter().map(|result| (result.probe, result.quiet_ns)).collect();
        Ok(Measurement { setup, per_call, is_noisy, started_unix_s: self.started_unix_s, facts })
    }
}

fn installed(facts: &Value) -> anyhow::Result<Installed> {
    let text = |key: &str| facts[key].as_str().map(str::to_owned);
    let files = Some(&facts["rules"]["files"]).filter(|files| files.is_array());
    Ok(Installed {
        arch: text("arch").context("it is damaged: it has no arch")?,
        kernel: text("kernel"),
        auditctl: text("auditctl"),
        rule_files_sha256: files.map(|files| systoll_store::sha256(files.to_string().as_bytes())),
    })
}

/// Empties each list of samples that has only plain numbers in it, which is quicker to check than to parse.
fn without_samples(mut text: &str) -> String {
    // Its last quote has no backslash, so it cannot be inside a string.
    const START: &str = "\"samples_ns\":[";
    let mut kept = String::new();
    while let Some(found) = memchr::memmem::find(text.as_bytes(), START.as_bytes()) {
        let (head, rest) = text.split_at(found + START.len());
        let length = memchr::memchr(b']', rest.as_bytes()).unwrap_or(0);
        let is_plain = |plain: bool, byte: &u8| plain & matches!(byte, b'0'..=b'9' | b'.' | b',');
        kept += head;
        text = if rest.as_bytes()[..length].iter().fold(true, is_plain) { &rest[length..] } else { rest };
    }
    kept + text
}

pub fn read(text: &str) -> anyhow::Result<Saved> {
    let lean = serde_json::from_str::<LeanRun>(&without_samples(text)).ok();
    if let Some(run) = lean.filter(|run| run.format == Run::FORMAT && run.format_version == 1) {
        return run.measurement().map(Saved::Bench).context("it is damaged");
    }
    let value = systoll_store::parse_json(text)?;
    match systoll_store::kind_of(&value) {
        Ok(None) => {}
        Ok(Some("audit-attest" | "audit-attest-altered")) => return systoll_store::from_json(value).map(Saved::Attest),
        _ => return Ok(Saved::Other),
    }
    // The full reader has the words for what is wrong.
    let document = Document::of(value)?;
    if document.is::<Run>() {
        document.into::<Run>()?;
        bail!("it is damaged, or of a format version that cannot be read as part of a fleet");
    }
    let value = document.into_json();
    Ok(if value["format"] == "systoll-facts" { Saved::Facts(installed(&value)?) } else { Saved::Other })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sound_lists_of_samples_are_passed_over() {
        let both = r#"[{"samples_ns":[1.5,2],"a":[3]},{"samples_ns":[4]}]"#;
        assert_eq!(without_samples(both), r#"[{"samples_ns":[],"a":[3]},{"samples_ns":[]}]"#);
        for left in [r#""samples_ns":[1,2"#, r#""samples_ns":[1,"a":[2]"#, r#""\"samples_ns\":[1]""#] {
            assert_eq!(without_samples(left), left);
        }
    }
}
