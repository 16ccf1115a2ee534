//! Changing one value of a JSON text. Changed bytes would seldom get past serde.

use fastrand::Rng;
use serde_json::{Value, json};

/// `None` leaves this turn to libFuzzer.
pub fn mutated(text: &[u8], seed: u32) -> Option<String> {
    let mut random = Rng::with_seed(seed.into());
    let mut value: Value = serde_json::from_slice(text).ok().filter(|_| random.u8(..16) > 0)?;
    mutate(&mut value, &mut random);
    Some(value.to_string())
}

/// For an archive whose files are one line each.
pub fn with_a_line_mutated(text: &[u8], seed: u32) -> Option<String> {
    let mut lines = Vec::from_iter(str::from_utf8(text).ok()?.split('\n').map(str::to_owned));
    let line = Rng::with_seed(seed.into()).choice(lines.iter_mut().collect::<Vec<_>>())?;
    *line = mutated(line.as_bytes(), seed.rotate_left(16))?;
    Some(lines.join("\n"))
}

fn mutate(value: &mut Value, random: &mut Rng) {
    let goes_in = random.u8(..8) > 0;
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let key = fields.keys().nth(random.usize(..fields.len())).cloned().unwrap_or_default();
            if goes_in {
                mutate(&mut fields[&key], random);
            } else if let Some(field) = fields.shift_remove(&key).filter(|_| random.bool()) {
                fields.insert(mutated_text(key, random), field);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            let at = random.usize(..items.len());
            match random.u8(..3) {
                _ if goes_in => mutate(&mut items[at], random),
                0 => items.truncate(at),
                1 => drop(items.remove(at)),
                _ => items.push(items[at].clone()),
            }
        }
        Value::String(text) if goes_in => *text = mutated_text(std::mem::take(text), random),
        Value::Bool(truth) => *truth ^= true,
        Value::Number(_) if goes_in => {
            let edges = json!([0, 1, -1, 0.5, 1e-308, 1e308, -1e308, u32::MAX, i64::MAX, i64::MIN, u64::MAX]);
            let any = json!(random.u64(..) >> random.u32(..64));
            *value = edges.get(random.usize(..16)).cloned().unwrap_or(any);
        }
        _ => *value = json!([null, 1, "a", [], {}])[random.usize(..5)].take(),
    }
}

/// A staged bundle holds its manifest as a string.
fn mutated_text(text: String, random: &mut Rng) -> String {
    let inner = text.starts_with('{').then(|| mutated(text.as_bytes(), random.u32(..))).flatten();
    inner.unwrap_or_else(|| {
        let (length, mut bytes) = (text.len(), text.into_bytes());
        bytes.resize(length + 64, 0);
        let length = libfuzzer_sys::fuzzer_mutate(&mut bytes, length, length + 64);
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    })
}
