//! Files that systoll saves and opens again. Each names its format and that format's version.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use systoll_linux::bounded::MAX_BYTES;

use crate::output::cannot_write;
use crate::printed::{Printed, SCHEMA, Tagged};
use crate::read::{from_json, parse_json, read_old_output, read_text};

const VERSION: u64 = 1;

/// What can be saved.
pub trait Stored: Serialize + DeserializeOwned {
    const FORMAT: &str;

    /// What must hold beyond the types, so that no reader meets an empty sample.
    fn check(&self) -> anyhow::Result<()>;

    /// For a file that differs from its type in a way that serde cannot express.
    fn on_saving(_: &mut Value) {}

    /// The reverse of that.
    fn on_opening(_: &mut Value) {}
}

/// As it is saved and printed.
pub fn to_json<T: Stored>(contents: &T) -> Value {
    #[derive(Serialize)]
    struct File<'a, T> {
        schema: u64,
        format: &'static str,
        format_version: u64,
        #[serde(flatten)]
        contents: &'a T,
    }
    let mut whole = json!(File { schema: SCHEMA, format: T::FORMAT, format_version: VERSION, contents });
    T::on_saving(&mut whole);
    whole
}

pub fn save(path: &Path, contents: &impl Stored) -> anyhow::Result<()> {
    save_json(path, &to_json(contents))
}

/// As `--json` prints it.
pub fn save_printed(path: &Path, result: &impl Printed) -> anyhow::Result<()> {
    save_json(path, &json!(Tagged::of(result)))
}

fn save_json(path: &Path, json: &Value) -> anyhow::Result<()> {
    let text = format!("{json}\n");
    ensure!(
        text.len() as u64 <= MAX_BYTES,
        "{} would grow past {} MiB, which is systoll's limit",
        path.display(),
        MAX_BYTES >> 20
    );
    systoll_linux::outputs::save(path, text.as_bytes()).with_context(|| cannot_write(path))
}

/// A file of ours, of any format.
pub struct Document(Value);

impl Document {
    pub fn parse(text: &str) -> anyhow::Result<Document> {
        Document::of(parse_json(text)?)
    }

    pub fn of(value: Value) -> anyhow::Result<Document> {
        if !value["format"].as_str().is_some_and(|format| format.starts_with("systoll-")) {
            match value["error"]["message"].as_str() {
                Some(message) => bail!("it holds no result, but the error of a run that failed: {message}"),
                None if value["schema"].is_u64() => {
                    bail!("it is the output of a systoll command that saves no results; use bench or campaign")
                }
                None => bail!("it is JSON, but not a result of systoll"),
            }
        }
        let version = value["format_version"]
            .as_u64()
            .context("it is damaged: its format_version is missing, or is no whole number")?;
        ensure!(version <= VERSION, "it has format version {version}, and needs a newer systoll");
        Ok(Document(value))
    }

    pub fn into_json(self) -> Value {
        self.0
    }

    pub fn is<T: Stored>(&self) -> bool {
        self.0["format"] == T::FORMAT
    }

    pub fn into<T: Stored>(mut self) -> anyhow::Result<T> {
        ensure!(
            self.is::<T>(),
            "it is a {} file, and a {} file is needed",
            self.0["format"].as_str().unwrap_or_default(),
            T::FORMAT
        );
        T::on_opening(&mut self.0);
        let contents: T = from_json(self.0)?;
        contents.check().context("it is damaged")?;
        Ok(contents)
    }
}

pub fn open<T: Stored>(path: &Path) -> anyhow::Result<T> {
    read_text(path).and_then(|text| Document::parse(&text)?.into()).with_context(|| path.display().to_string())
}

/// Like [`open`], for a file that is to be saved again.
pub fn open_old_output<T: Stored>(path: &Path) -> anyhow::Result<T> {
    read_old_output(path).and_then(|text| Document::parse(&text)?.into()).with_context(|| path.display().to_string())
}
