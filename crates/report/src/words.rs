//! Figures as a page shows them.

use systoll_measure::compare::Verdict;
use systoll_page::Tone;
use systoll_text::units::figure;

/// With commas between the thousands.
pub fn whole(value: f64) -> String {
    let digits = format!("{:.0}", value.abs());
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if value <= -0.5 { "-" } else { "" }, groups.join(","))
}

pub fn number(value: f64) -> String {
    if value.abs() >= 100.0 || value.fract() == 0.0 { whole(value) } else { figure(value) }
}

pub fn ns(value: f64) -> String {
    format!("{} ns", number(value))
}

pub fn bytes(value: f64) -> String {
    systoll_text::units::size(value as i64)
}

pub fn signed(value: f64, show: fn(f64) -> String) -> String {
    format!("{}{}", if value > 0.0 { "+" } else { "" }, show(value))
}

/// A count with its noun.
pub fn many(count: f64, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", whole(count), if count == 1.0 { "" } else { ending })
}

pub fn change(percent: f64, interval: Option<[f64; 2]>) -> String {
    let interval = interval.map(|[low, high]| format!(" ({low:+.1}% to {high:+.1}%)"));
    format!("{percent:+.1}%{}", interval.unwrap_or_default())
}

pub fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Faster => Tone::Good,
        Verdict::Slower => Tone::Bad,
        _ => Tone::Plain,
    }
}

pub fn capitalised(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

pub fn sentence(text: &str) -> String {
    capitalised(text) + if text.ends_with('.') { "" } else { "." }
}
