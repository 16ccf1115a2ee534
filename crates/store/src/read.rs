//! From a user's file to JSON, with the cause named if it is none.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use systoll_linux::bounded::{Bounded, MAX_BYTES};

/// `-` is standard input. A byte order mark is heeded.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    text_of(Bounded::named(path, MAX_BYTES))
}

/// Of a file that is about to be replaced, and so is no input.
pub fn read_old_output(path: &Path) -> anyhow::Result<String> {
    text_of(Bounded::old_output(path, MAX_BYTES))
}

fn text_of(file: std::io::Result<Bounded>) -> anyhow::Result<String> {
    let bytes = file.and_then(Bounded::bytes).context("cannot read it")?;
    let text = systoll_text::decode(&bytes).into_owned();
    ensure!(!text.trim().is_empty(), "it is empty");
    if let Some(line) = late_start(&text) {
        bail!(
            "its JSON starts only in line {line}; remove what comes before, such as warnings that `2>&1` saved with it"
        );
    }
    Ok(text)
}

/// The line in which a result of ours starts, if other text comes first.
fn late_start(text: &str) -> Option<usize> {
    if text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let (at, _) = text.match_indices("\n{").find(|(at, _)| text[at + 2..].trim_start().starts_with("\"schema\":"))?;
    Some(text[..at].matches('\n').count() + 2)
}

pub fn parse_json(text: &str) -> anyhow::Result<Value> {
    match serde_json::from_str(text) {
        Ok(value) => Ok(value),
        Err(error) if error.is_eof() => {
            bail!("it is cut short: its JSON stops in line {}, column {}", error.line(), error.column())
        }
        // serde_json has no other way to tell this error.
        Err(error) if error.to_string().starts_with("recursion limit") => {
            bail!("its JSON is nested more than 127 deep, which is systoll's limit")
        }
        Err(error) => bail!("it is not a result of systoll, or is damaged: as JSON, {error}"),
    }
}

/// No figure of ours is as large, and sums and products of smaller ones stay finite.
const LARGEST_FIGURE: f64 = 1e20;

/// The field that has a larger one.
fn overlarge<'a>(field: &'a str, json: &'a Value) -> Option<&'a str> {
    match json {
        Value::Number(number) => number.as_f64().filter(|number| number.abs() >= LARGEST_FIGURE).map(|_| field),
        Value::Array(items) => items.iter().find_map(|item| overlarge(field, item)),
        Value::Object(fields) => fields.iter().find_map(|(name, value)| overlarge(name, value)),
        _ => None,
    }
}

/// The error names the field at fault.
pub fn from_json<T: DeserializeOwned>(json: Value) -> anyhow::Result<T> {
    if let Some(field) = overlarge("", &json) {
        bail!("it is damaged: `{field}` is larger than any figure that systoll writes");
    }
    serde_path_to_error::deserialize(json).context("it is damaged")
}

/// Fields that a result has all together or not at all, among its own.
pub trait FieldGroup: DeserializeOwned {
    /// The one that shows that they are there.
    const MARK: &str;
}

/// For a flattened `Option`, which serde would take for absent whenever it is damaged.
pub fn field_group<'de, T: FieldGroup, D: Deserializer<'de>>(from: D) -> Result<Option<T>, D::Error> {
    let fields = Value::deserialize(from)?;
    fields.get(T::MARK).is_some().then(|| serde_json::from_value(fields).map_err(D::Error::custom)).transpose()
}
