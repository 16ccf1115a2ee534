//! Text that is both OpenMetrics and Prometheus's older format, which is what node_exporter reads.
//!
//! The two name a counter differently, so every family is a gauge.

use systoll_text::is_invisible;

const PREFIX: &str = "systoll_";

/// The text of some metric families.
#[derive(Default)]
pub struct Exposition(String);

/// Both formats have just three escapes, so any other control character is replaced.
fn escaped(label: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '"' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        c if is_invisible(c) => char::REPLACEMENT_CHARACTER.to_string(),
        c => c.to_string(),
    };
    label.chars().map(escape).collect()
}

impl Exposition {
    /// An unknown value gets no sample, and no made-up zero.
    pub fn gauge(&mut self, name: &str, help: &str, value: Option<impl Into<f64>>) {
        self.family(name, help, value.map(|value| (String::new(), value.into())));
    }

    pub fn gauge_by<'a, V: Into<f64>>(
        &mut self,
        name: &str,
        label: &str,
        help: &str,
        samples: impl IntoIterator<Item = (&'a str, V)>,
    ) {
        let sample = |(text, value): (&str, V)| (format!("{{{label}=\"{}\"}}", escaped(text)), value.into());
        self.family(name, help, samples.into_iter().map(sample));
    }

    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let lines: String =
            samples.into_iter().map(|(labels, value)| format!("{PREFIX}{name}{labels} {value}\n")).collect();
        if !lines.is_empty() {
            self.0 += &format!("# HELP {PREFIX}{name} {help}\n# TYPE {PREFIX}{name} gauge\n{lines}");
        }
    }

    pub fn end(self) -> String {
        self.0 + "# EOF\n"
    }
}
