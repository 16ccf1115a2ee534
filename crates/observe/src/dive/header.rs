//! The comment that systoll puts above a trace that it records.

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

const HEADER: &str = "# systoll-dive ";
const HEADER_VERSION: u32 = 1;

/// What systoll knows of a trace that it recorded. It is a comment in the saved text, and a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Header {
    pub format_version: u32,
    pub subject: String,
    pub kernel: String,
    /// Those that were asked for. Calls outside them are left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<String>,
    pub duration_s: f64,
    /// Timed on a call of systoll's own.
    pub tracing_ns_per_call: Option<f64>,
    /// What tracing added to that call in a thread that was not being traced.
    pub bystander_ns: Option<f64>,
    /// The mean of invocations that were timed with nothing inside them traced.
    pub untraced_ns: Option<f64>,
    pub untraced_invocations: u64,
}

impl Header {
    pub(super) fn line(&self) -> serde_json::Result<String> {
        Ok(format!("{HEADER}{}\n", serde_json::to_string(&Header { format_version: HEADER_VERSION, ..self.clone() })?))
    }

    pub(super) fn parse(line: &str) -> anyhow::Result<Option<Header>> {
        let Some(text) = line.strip_prefix(HEADER) else { return Ok(None) };
        let damaged = || format!("its `{HEADER}` line is damaged; remove it");
        let fields: serde_json::Value = serde_json::from_str(text).with_context(damaged)?;
        let version = fields["format_version"].as_u64().with_context(damaged)?;
        ensure!(version <= HEADER_VERSION.into(), "it has format version {version}, and needs a newer systoll");
        serde_json::from_value(fields).with_context(damaged)
    }
}
