//! A result that has nothing to draw: its fields, as they are.

use serde::Serialize;
use serde_json::Value;
use systoll_page::{Basis, Blocks, Cell, Section};

const ENVELOPE: [&str; 3] = ["schema", "format", "format_version"];
const MOST_COLUMNS: usize = 6;

/// On one line.
pub fn words(value: &Value) -> String {
    let nested = |value: &Value| if value.is_object() { format!("({})", words(value)) } else { words(value) };
    match value {
        Value::Null => String::new(),
        Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.to_owned(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(nested).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(name, field)| (name, nested(field))).filter(|field| !field.1.is_empty());
            fields.map(|(name, field)| format!("{name}: {field}")).collect::<Vec<_>>().join("; ")
        }
    }
}

fn is_long(value: &Value) -> bool {
    value[0].is_object() || value.as_str().is_some_and(|text| text.contains('\n'))
}

pub fn add(body: &mut Blocks, object: &Value) {
    let fields = object.as_object().into_iter().flatten();
    let short = fields.clone().filter(|field| !is_long(field.1));
    body.facts("", &short.map(|(name, value)| (name.as_str(), words(value))).collect::<Vec<_>>());
    for (name, value) in fields.filter(|field| is_long(field.1)) {
        let items = value.as_array().into_iter().flatten();
        let keys: Vec<&str> = value[0].as_object().into_iter().flatten().map(|field| field.0.as_str()).collect();
        match value.as_str() {
            Some(text) => body.folded(name, &|inner| inner.listing(text)),
            None if keys.len() > MOST_COLUMNS => body.list(name, Cell::Text, items.map(words).collect()),
            None => {
                let rows = items.map(|item| keys.iter().map(|key| words(&item[key])).collect());
                body.table(name, None, &keys.iter().map(|key| (Cell::Text, *key)).collect::<Vec<_>>(), rows.collect());
            }
        }
    }
}

pub fn view(title: &str, basis: Option<Basis>, result: &impl Serialize) -> Section {
    let json = serde_json::to_value(result).unwrap_or_default();
    let basis = basis.map(|basis| format!(" Its figures are {}.", basis.words())).unwrap_or_default();
    let mut section = Section::new(title, None, &format!("The result's fields, as they were saved.{basis}"));
    let fields = json.as_object().into_iter().flatten().filter(|field| !ENVELOPE.contains(&field.0.as_str()));
    add(&mut section.body, &fields.map(|(name, value)| (name, value.clone())).collect());
    section
}
