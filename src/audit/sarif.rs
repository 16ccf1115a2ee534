//! `audit lint`'s findings as SARIF 2.1.0, for code review tools.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use systoll_rules::code::Code;
use systoll_rules::lint::Finding;
use systoll_rules::source::Line;

const NOT_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

fn location(line: &Line) -> Value {
    let path = utf8_percent_encode(line.file.trim_start_matches("./"), NOT_IN_PATHS);
    let uri = format!("{}{path}", if line.file.starts_with('/') { "file://" } else { "" });
    json!({ "physicalLocation": {
        "artifactLocation": { "uri": uri },
        "region": { "startLine": line.number, "snippet": { "text": line.text } },
    }})
}

/// Brackets would make a link of users' text, and braces a placeholder.
fn message(text: &str) -> String {
    text.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}")
}

pub fn of(findings: &[Finding]) -> Value {
    let codes: Vec<Code> = findings.iter().map(|finding| finding.code).collect::<BTreeSet<_>>().into_iter().collect();
    let rules = codes.iter().map(|code| {
        json!({
            "id": code,
            "shortDescription": { "text": message(code.summary()) },
            "defaultConfiguration": { "level": code.severity() },
        })
    });
    let results = findings.iter().map(|finding| {
        let mut related: Vec<Value> = finding.related.iter().map(location).collect();
        related.iter_mut().enumerate().for_each(|(id, location)| location["id"] = id.into());
        json!({
            "ruleId": finding.code,
            "ruleIndex": codes.iter().position(|code| *code == finding.code),
            "level": finding.severity,
            "message": { "text": message(&format!("{}. Fix: {}", finding.reason, finding.fix)) },
            "locations": [location(&finding.line)],
            "relatedLocations": related,
        })
    });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "systoll", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Value>() } },
            "results": results.collect::<Value>(),
        }],
    })
}
