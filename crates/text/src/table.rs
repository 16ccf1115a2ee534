//! Rows in columns, for a terminal.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use crate::escape::{markdown, printable};

/// The first column to the left, the others to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    aligned(rows, 1..usize::MAX)
}

pub fn aligned(rows: &[Vec<String>], to_the_right: Range<usize>) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(column, cell): (usize, &String)| {
            let padding = " ".repeat(widths[column] - cell.width());
            if to_the_right.contains(&column) { padding + cell } else { format!("{cell}{padding}") }
        };
        row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A table that can be shown in several forms. Whatever is in its cells stays text in each.
pub struct Table {
    pub heading: Vec<String>,
    /// The columns of figures, which go to the right.
    pub figures: Range<usize>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(heading: &[&str], figures: Range<usize>, rows: impl Iterator<Item = Vec<String>>) -> Table {
        Table { heading: heading.iter().map(ToString::to_string).collect(), figures, rows: rows.collect() }
    }

    fn escaped(&self, escape: fn(&str) -> String) -> Vec<Vec<String>> {
        [&self.heading].into_iter().chain(&self.rows).map(|row| row.iter().map(|cell| escape(cell)).collect()).collect()
    }

    pub fn text(&self) -> String {
        aligned(&self.escaped(printable), self.figures.clone())
    }

    pub fn markdown(&self) -> String {
        let mut lines: Vec<_> = self.escaped(markdown).iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
        let rule = (0..self.heading.len()).map(|column| if self.figures.contains(&column) { "--:|" } else { "---|" });
        lines.insert(1, format!("|{}\n", rule.collect::<String>()));
        lines.concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_combining_characters_keep_the_columns_straight() {
        let rows = [["監査", "1"], ["e\u{301}", "10"]].map(|row| row.map(str::to_owned).to_vec());
        assert_eq!(table(&rows), "監査   1\ne\u{301}     10\n");
    }
}
