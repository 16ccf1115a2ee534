//! Tables and notes, as text or as Markdown. Whatever is in them stays text in both.

use systoll_rules::source::printable;

use crate::output::aligned;

pub struct Table {
    /// The first is the heading.
    pub rows: Vec<Vec<String>>,
    /// The columns of figures.
    pub right_aligned: std::ops::Range<usize>,
}

#[derive(Default)]
pub struct Page {
    pub tables: Vec<Table>,
    pub notes: Vec<String>,
}

fn escaped(text: &str) -> String {
    let characters: Vec<char> = printable(text).chars().collect();
    let escape = |(index, c): (usize, &char)| {
        let is_in_word = index > 0
            && [index - 1, index + 1].iter().all(|at| characters.get(*at).is_some_and(|c| c.is_alphanumeric()));
        let is_markup = "\\`*[]<>|&~$!#@".contains(*c) || *c == '_' && !is_in_word;
        is_markup.then_some('\\').into_iter().chain([*c])
    };
    characters.iter().enumerate().flat_map(escape).collect()
}

impl Page {
    /// A table with nothing but a heading is left out.
    pub fn add(
        &mut self,
        heading: &[&str],
        right_aligned: std::ops::Range<usize>,
        body: impl Iterator<Item = Vec<String>>,
    ) {
        let rows: Vec<Vec<String>> =
            [heading.iter().map(ToString::to_string).collect()].into_iter().chain(body).collect();
        self.tables.extend((rows.len() > 1).then_some(Table { rows, right_aligned }));
    }

    pub fn text(&self) -> String {
        let tables = self.tables.iter().map(|table| {
            let rows: Vec<Vec<String>> =
                table.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
            aligned(&rows, table.right_aligned.clone()) + "\n"
        });
        tables.chain(self.notes.iter().map(|note| printable(note) + "\n")).collect()
    }

    pub fn markdown(&self) -> String {
        let line = |row: &Vec<String>| {
            format!("| {} |\n", row.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "))
        };
        let tables = self.tables.iter().map(|table| {
            let rule = (0..table.rows[0].len())
                .map(|column| if table.right_aligned.contains(&column) { "--:|" } else { "---|" });
            format!(
                "{}|{}\n{}\n",
                line(&table.rows[0]),
                rule.collect::<String>(),
                table.rows[1..].iter().map(line).collect::<String>()
            )
        });
        tables.chain(self.notes.iter().map(|note| format!("- {}\n", escaped(note)))).collect()
    }
}
