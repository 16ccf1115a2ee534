//! Rows in columns, for a terminal.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use crate::escape::{markdown, printable};
use crate::fit::{LEAST_ROOM, table_width, wrapped};

/// The first column to the left, the others to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    aligned(rows, 1..usize::MAX)
}

pub fn aligned(rows: &[Vec<String>], to_the_right: Range<usize>) -> String {
    within(rows, to_the_right, table_width())
}

/// The widest columns of text give way, and their cells wrap. A column of figures gives up only its heading's width.
/// The gaps give way last.
fn within(rows: &[Vec<String>], to_the_right: Range<usize>, room: usize) -> String {
    let cells = |column: usize| rows.iter().filter_map(move |row| row.get(column));
    let mut widths: Vec<usize> = (0..).map_while(|column| cells(column).map(|cell| cell.width()).max()).collect();
    let least = |column: usize, text_room: usize| {
        let unbroken = cells(column).flat_map(|cell| wrapped(cell, 0, 0)).map(|word| word.trim_end().width());
        let whole = cells(column).skip(1).filter(|_| to_the_right.contains(&column)).map(|cell| cell.width());
        unbroken.chain(whole).max().unwrap_or(0).max(if to_the_right.contains(&column) { 0 } else { text_room })
    };
    let excess =
        |widths: &[usize]| (widths.iter().map(|width| width + 2).sum::<usize>()).saturating_sub(2).saturating_sub(room);
    for text_room in [LEAST_ROOM, 0] {
        let over = excess(&widths);
        let leasts = Vec::from_iter((0..widths.len()).filter(|_| over > 0).map(|column| least(column, text_room)));
        for _ in 0..over {
            let can_give = (0..widths.len()).filter(|column| widths[*column] > leasts[*column]);
            let Some(column) = can_give.max_by_key(|column| (!to_the_right.contains(column), widths[*column])) else {
                break;
            };
            widths[column] -= 1;
        }
    }
    let gap = if (1..widths.len()).contains(&excess(&widths)) { " " } else { "  " };
    let lines_of = |row: &Vec<String>| {
        let pieces = Vec::from_iter(row.iter().zip(&widths).map(|(cell, width)| wrapped_cell(cell, *width)));
        let line = |number: usize| {
            let cell = |(column, pieces): (usize, &Vec<String>)| {
                let piece = pieces.get(number).map_or("", String::as_str);
                let padding = " ".repeat(widths[column].saturating_sub(piece.width()));
                if to_the_right.contains(&column) { padding + piece } else { format!("{piece}{padding}") }
            };
            Vec::from_iter(pieces.iter().enumerate().map(cell)).join(gap).trim_end().to_owned() + "\n"
        };
        String::from_iter((0..pieces.iter().map(Vec::len).max().unwrap_or(1)).map(line))
    };
    rows.iter().map(lines_of).collect()
}

/// Each line keeps the cell's indentation.
fn wrapped_cell(cell: &str, width: usize) -> Vec<String> {
    if cell.width() <= width {
        return vec![cell.to_owned()];
    }
    let (indent, body) = cell.split_at(cell.len() - cell.trim_start().len());
    let room = width.saturating_sub(indent.len());
    wrapped(body, room, room).into_iter().map(|line| format!("{indent}{line}")).collect()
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
    fn text_wraps_in_its_column_before_a_heading_of_figures_does() {
        let rows = [["page tables", "what", "n"], ["4 KiB", "one two three four five six", "1"]];
        let rows = rows.map(|row| row.map(str::to_owned).to_vec());
        let due = "page tables  what                n\n      4 KiB  one two three four  1\n             five six\n";
        assert_eq!(within(&rows, 0..1, 34), due);
        assert!(
            within(&rows, 0..1, 27).starts_with("  page  what              n\ntables\n 4 KiB  one two three     1\n")
        );
    }

    #[test]
    fn wide_and_combining_characters_keep_the_columns_straight() {
        let rows = [["監査", "1"], ["e\u{301}", "10"]].map(|row| row.map(str::to_owned).to_vec());
        assert_eq!(table(&rows), "監査   1\ne\u{301}     10\n");
    }
}
