//! The only writer of markup. Names of elements and attributes are literals, and all else is escaped.

use systoll_text::{abridged, printable};

/// Of a table, a list or a chart. It bounds the page's size whatever the input.
pub const MOST_ROWS: usize = 200;
/// Longer than any real rule or kernel command line.
const LONGEST_TEXT: usize = 4000;
/// What [`printable`] lets through: two non-characters.
const ALSO_INVISIBLE: [char; 2] = ['\u{fffe}', '\u{ffff}'];

/// Names and values. One with an empty value is left out.
pub type Attributes<'a> = &'a [(&'static str, &'a str)];

/// HTML in the making, to which no text can be added unescaped.
#[derive(Default)]
pub struct Markup(String);

fn visible(text: &str) -> String {
    let spell = |text: String, c: &char| text.replace(*c, &c.escape_default().to_string());
    ALSO_INVISIBLE.iter().fold(printable(&abridged(text, LONGEST_TEXT)), spell)
}

/// A share of a chart's width or height. What lies outside the chart, or is no number, goes to its edge.
pub fn percent(share: f64) -> String {
    format!("{:.2}%", if share.is_nan() { 0.0 } else { 100.0 * share.clamp(0.0, 1.0) })
}

impl Markup {
    pub fn literal(&mut self, markup: &'static str) {
        self.0 += markup;
    }

    pub fn text(&mut self, text: &str) {
        html_escape::encode_text_to_string(visible(text), &mut self.0);
    }

    pub fn open(&mut self, name: &'static str, attributes: Attributes<'_>) {
        self.0.extend(["<", name]);
        for (attribute, value) in attributes.iter().filter(|attribute| !attribute.1.is_empty()) {
            self.0.extend([" ", attribute, "=\""]);
            html_escape::encode_double_quoted_attribute_to_string(visible(value), &mut self.0);
            self.0.push('"');
        }
        self.0.push('>');
    }

    pub fn close(&mut self, name: &'static str) {
        self.0.extend(["</", name, ">"]);
    }

    pub fn within(&mut self, name: &'static str, attributes: Attributes<'_>, fill: impl FnOnce(&mut Markup)) {
        self.open(name, attributes);
        fill(self);
        self.close(name);
    }

    pub fn element(&mut self, name: &'static str, attributes: Attributes<'_>, text: &str) {
        self.within(name, attributes, |markup| markup.text(text));
    }

    /// An element of sentences, in which what stands in backticks is set as code.
    pub fn prose(&mut self, name: &'static str, attributes: Attributes<'_>, text: &str) {
        let text = abridged(text, LONGEST_TEXT);
        let is_paired = text.matches('`').count().is_multiple_of(2) && !text.contains("``");
        self.within(name, attributes, |markup| {
            for (place, piece) in text.split(|c| is_paired && c == '`').enumerate() {
                if place % 2 == 0 { markup.text(piece) } else { markup.element("code", &[], piece) }
            }
        });
    }

    pub fn say_what_is_left_out(&mut self, count: usize, most: usize) {
        if count > most {
            self.element(
                "p",
                &[("class", "aside")],
                &format!("And {} more, which this page leaves out.", count - most),
            );
        }
    }

    /// An SVG line, between two places given as shares of the width and of the height.
    pub fn line(&mut self, class: &str, from: [f64; 2], to: [f64; 2]) {
        let [x1, y1, x2, y2] = [from[0], from[1], to[0], to[1]].map(percent);
        self.element("line", &[("class", class), ("x1", &x1), ("y1", &y1), ("x2", &x2), ("y2", &y2)], "");
    }

    /// An SVG rectangle, between its upper left and its lower right corner.
    pub fn rectangle(&mut self, class: &str, from: [f64; 2], to: [f64; 2]) {
        let [x, y, width, height] = [from[0], from[1], to[0].min(1.0) - from[0], to[1] - from[1]].map(percent);
        self.element("rect", &[("class", class), ("x", &x), ("y", &y), ("width", &width), ("height", &height)], "");
    }

    pub fn dot(&mut self, class: &str, at: [f64; 2]) {
        self.element("circle", &[("class", class), ("cx", &percent(at[0])), ("cy", &percent(at[1])), ("r", "3.5")], "");
    }

    pub fn finish(self) -> String {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_as_it_is_shown_and_makes_no_markup() {
        let pieces =
            ["<", ">", "&", "\"", "'", "&lt;", "</p>", "<!--", "a", " ", "\0", "\n", "\x1b", "\u{202e}", "\u{61c}"];
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..random.usize(1..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let mut markup = Markup::default();
            markup.element("p", &[("title", &text)], &text);
            let html = markup.finish();
            let inner = html.strip_prefix("<p title=\"").and_then(|rest| rest.strip_suffix("</p>")).unwrap();
            let (attribute, content) = inner.split_once("\">").unwrap();
            assert!(!attribute.contains('"') && !inner.contains('<'), "{html}");
            assert!(html.chars().all(|c| c.is_ascii() && !c.is_control()), "{html}");
            for written in [attribute, content] {
                assert_eq!(html_escape::decode_html_entities(written), visible(&text));
            }
        }
    }

    #[test]
    fn a_place_is_always_a_number_inside_the_chart() {
        assert_eq!([f64::NAN, -3.0, 0.125, f64::INFINITY].map(percent), ["0.00%", "0.00%", "12.50%", "100.00%"]);
    }
}
