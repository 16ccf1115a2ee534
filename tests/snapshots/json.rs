//! JSON is compared by value. A field may move or be added, but may not change or go.

use serde_json::{Map, Value};

/// Stands for any value in a transcript, as it stands for any text.
const ANY: &str = "[..]";

/// The value that a text starts with, or null.
pub fn first_in(text: &str) -> Value {
    serde_json::Deserializer::from_str(text).into_iter().next().and_then(Result::ok).unwrap_or_default()
}

/// What was found, written as it was recorded wherever the two mean the same.
pub fn as_recorded(found: Value, recorded: &Value, keeps_new_fields: bool) -> Value {
    match (found, recorded) {
        (_, Value::String(any)) if any == ANY => recorded.clone(),
        (Value::Object(mut found), Value::Object(recorded)) => {
            let known = recorded.iter().filter_map(|(name, recorded)| {
                Some((name.clone(), as_recorded(found.shift_remove(name)?, recorded, keeps_new_fields)))
            });
            let mut fields: Map<String, Value> = known.collect();
            fields.extend(found.into_iter().filter(|_| keeps_new_fields));
            fields.into()
        }
        (Value::Array(found), Value::Array(_)) => {
            found.into_iter().enumerate().map(|(at, item)| as_recorded(item, &recorded[at], keeps_new_fields)).collect()
        }
        // The last digits of a logarithm depend on the C library.
        (Value::Number(found), Value::Number(recorded)) if recorded.is_f64() => {
            let [a, b] = [&found, recorded].map(|number| number.as_f64().unwrap());
            Value::Number(if (a - b).abs() <= 1e-12 * b.abs() { recorded.clone() } else { found })
        }
        (found, _) => found,
    }
}

/// The fields alone. A list becomes one item that has the fields of all its items.
pub fn shape(value: &Value) -> Value {
    let mut shape = Value::from(ANY);
    add_shape(value, &mut shape);
    shape
}

fn add_shape(value: &Value, shape: &mut Value) {
    match value {
        Value::Object(fields) => {
            if !shape.is_object() {
                *shape = Map::new().into();
            }
            for (name, field) in fields {
                add_shape(field, shape.as_object_mut().unwrap().entry(name).or_insert(ANY.into()));
            }
        }
        Value::Array(items) => {
            if !shape.is_array() {
                *shape = vec![ANY].into();
            }
            items.iter().for_each(|item| add_shape(item, &mut shape[0]));
        }
        _ => {}
    }
}

/// A line for each field of an object, and for each object in a field's list.
pub fn lines(object: &Value) -> String {
    let field = |(name, value): (&String, &Value)| match value {
        Value::Array(items) if items.len() > 1 && items[0].is_object() => {
            format!("  {name:?}: [\n{}\n  ]", Vec::from_iter(items.iter().map(|it| format!("    {it}"))).join(",\n"))
        }
        _ => format!("  {name:?}: {value}"),
    };
    format!("{{\n{}\n}}\n", Vec::from_iter(object.as_object().unwrap().iter().map(field)).join(",\n"))
}

#[test]
fn a_field_may_move_or_be_added_but_may_not_change_or_go() {
    let recorded = first_in(r#"{"a":1,"b":[{"c":0.5,"d":null}],"e":"[..]"}"#);
    let passes = |found: &str| lines(&as_recorded(first_in(found), &recorded, false)) == lines(&recorded);
    assert!(passes(r#"{"new":0,"e":[7],"b":[{"d":null,"new":0,"c":0.5}],"a":1}"#));
    for found in [
        r#"{"a":2,"b":[{"c":0.5,"d":null}],"e":0}"#,
        r#"{"a":1.0,"b":[{"c":0.5,"d":null}],"e":0}"#,
        r#"{"a":1,"b":[{"c":0.5001,"d":null}],"e":0}"#,
        r#"{"a":1,"b":[{"c":0.5}],"e":0}"#,
        r#"{"a":1,"b":[{"c":0.5,"d":null},{}],"e":0}"#,
        r#"{"a":1,"b":[],"e":0}"#,
        r#"{"a":1,"b":[{"c":0.5,"d":null}]}"#,
    ] {
        assert!(!passes(found), "{found}");
    }
}
