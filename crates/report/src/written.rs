//! The results of the two commands that write documents.

use serde::{Deserialize, Serialize};
use systoll_fleet::Damaged;
use systoll_page::Section;
use systoll_store::Printed;

/// The page that `report` has written.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ReportWritten {
    pub output: String,
    pub size_bytes: usize,
    pub sections: Vec<SectionSummary>,
    /// Files in a folder of hosts that were left out.
    pub damaged: Vec<Damaged>,
}

impl Printed for ReportWritten {
    const KIND: &str = "report";
}

/// What the summary at the top of a page says of one section.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct SectionSummary {
    pub title: String,
    pub sources: Vec<String>,
    /// The words beside its title, if it has any.
    pub verdict: Option<String>,
    pub headline: String,
}

impl From<Section> for SectionSummary {
    fn from(Section { title, sources, verdict, headline, .. }: Section) -> SectionSummary {
        SectionSummary { title, sources, verdict: verdict.map(|verdict| verdict.1), headline }
    }
}

/// The manual pages and completions that `manual` has written.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct ManualWritten {
    #[serde(default)]
    pub folder: String,
    /// Below that folder.
    pub files: Vec<String>,
}

impl Printed for ManualWritten {
    const KIND: &str = "manual";
}
