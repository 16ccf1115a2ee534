//! A page as HTML.

use crate::content::Block;
use crate::markup::{MOST_ROWS, Markup};
use crate::{Basis, Blocks, Card, Cell, Chart, Page, Section, Tone, bars, flame, plot};

/// A cell with more letters keeps a width of its own, or a phone would show it one word a line.
const LONG_CELL: usize = 30;
const MOST_LISTED_LINES: usize = 5000;

const HEAD: &str = concat!(
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" ",
    "content=\"default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    "<style>\n",
    include_str!("page.css"),
    "</style>\n",
);

impl Cell {
    fn class(self) -> &'static str {
        match self {
            Cell::Text => "",
            Cell::Number => "number",
            Cell::Code => "code",
        }
    }

    fn write(self, markup: &mut Markup, name: &'static str, class: &str, text: &str) {
        let write = if self == Cell::Text { Markup::prose } else { Markup::element };
        write(markup, name, &[("class", class)], text);
    }
}

fn chip(markup: &mut Markup, tone: Tone, words: &str) {
    markup.element("span", &[("class", &format!("chip {}", tone.class()))], words);
}

#[derive(Default)]
struct Writer {
    markup: Markup,
    /// For the key at the foot of the page.
    bases: Vec<Basis>,
    /// The lists that stand only once.
    shown: Vec<Vec<String>>,
}

impl Writer {
    fn basis(&mut self, basis: Basis) {
        self.bases.push(basis);
        self.markup.element("span", &[("class", "basis")], basis.words());
    }

    fn title(&mut self, title: &str, basis: Option<Basis>) {
        if !title.is_empty() || basis.is_some() {
            self.markup.open("h3", &[]);
            self.markup.text(&format!("{title} "));
            basis.into_iter().for_each(|basis| self.basis(basis));
            self.markup.close("h3");
        }
    }

    fn table(&mut self, columns: &[(Cell, String)], rows: &[Vec<String>]) {
        let markup = &mut self.markup;
        markup.literal("<div class=\"wide\"><table><thead><tr>");
        for (cell, heading) in columns {
            markup.element("th", &[("class", if *cell == Cell::Number { "number" } else { "" })], heading);
        }
        markup.literal("</tr></thead><tbody>");
        for row in rows.iter().take(MOST_ROWS) {
            markup.literal("<tr>");
            for ((cell, _), text) in columns.iter().zip(row) {
                let is_long = *cell == Cell::Text && text.len() > LONG_CELL;
                cell.write(markup, "td", if is_long { "long" } else { cell.class() }, text);
            }
            markup.literal("</tr>\n");
        }
        markup.literal("</tbody></table></div>");
        markup.say_what_is_left_out(rows.len(), MOST_ROWS);
    }

    fn card(&mut self, card: &Card) {
        self.markup.within("div", &[("class", &format!("card {}", card.tone.class()))], |markup| {
            markup.within("p", &[], |markup| {
                chip(markup, card.tone, &card.tag);
                markup.text(" ");
                markup.prose("b", &[], &card.title);
            });
            for (cell, line) in card.lines.iter().filter(|line| !line.1.is_empty()).take(MOST_ROWS) {
                cell.write(markup, "p", cell.class(), line);
            }
        });
    }

    fn chart(&mut self, title: &str, chart: &Chart) {
        let markup = &mut self.markup;
        match chart {
            Chart::Bars(scale, groups) => bars::draw(markup, *scale, groups),
            Chart::Plot(plot) => plot.draw(markup, title),
            Chart::Flame(frames) => flame::draw(markup, frames),
            Chart::Plots(legend, plots) => {
                plot::draw_legend(markup, "", legend);
                markup.literal("<div class=\"plots\">");
                for (title, plot) in plots.iter().filter(|plot| !plot.1.is_empty()).take(MOST_ROWS) {
                    markup.literal("<div>");
                    markup.element("h4", &[], title);
                    plot.draw(markup, title);
                    markup.literal("</div>");
                }
                markup.literal("</div>");
                markup.say_what_is_left_out(plots.len(), MOST_ROWS);
            }
        }
    }

    fn block(&mut self, block: &Block) {
        match block {
            Block::Heading(title) => self.title(title, None),
            Block::Text(text) => self.markup.prose("p", &[], text),
            Block::Tile { label, value, basis } => {
                self.markup.literal("<div>");
                self.markup.element("p", &[], label);
                self.markup.element("strong", &[], value);
                self.basis(*basis);
                self.markup.literal("</div>");
            }
            Block::Facts(facts) => {
                self.markup.literal("<dl>");
                for (name, value) in facts.iter().take(MOST_ROWS) {
                    self.markup.element("dt", &[], name);
                    self.markup.prose("dd", &[], value);
                }
                self.markup.literal("</dl>");
                self.markup.say_what_is_left_out(facts.len(), MOST_ROWS);
            }
            Block::List(cell, items) => {
                self.markup.literal("<ul>");
                items.iter().take(MOST_ROWS).for_each(|item| cell.write(&mut self.markup, "li", cell.class(), item));
                self.markup.literal("</ul>");
                self.markup.say_what_is_left_out(items.len(), MOST_ROWS);
            }
            Block::Once(_, items) if self.shown.contains(items) => {}
            Block::Once(title, items) => {
                self.shown.push(items.clone());
                self.title(title, None);
                self.block(&Block::List(Cell::Text, items.clone()));
            }
            Block::Listing(text) => {
                self.markup.literal("<pre class=\"code\">");
                for line in text.lines().take(MOST_LISTED_LINES) {
                    self.markup.text(line);
                    self.markup.literal("\n");
                }
                self.markup.literal("</pre>");
                self.markup.say_what_is_left_out(text.lines().count(), MOST_LISTED_LINES);
            }
            Block::Cards(cards) => {
                cards.iter().take(MOST_ROWS).for_each(|card| self.card(card));
                self.markup.say_what_is_left_out(cards.len(), MOST_ROWS);
            }
            Block::Table { title, basis, columns, rows } => {
                self.title(title, *basis);
                self.table(columns, rows);
            }
            Block::Figure { title, basis, caption, chart } => {
                self.markup.literal("<figure>");
                self.title(title, Some(*basis));
                self.chart(title, chart);
                self.markup.prose("figcaption", &[], caption);
                self.markup.literal("</figure>");
            }
            Block::Folded(summary, inner) => {
                self.markup.literal("<details>");
                self.markup.prose("summary", &[], summary);
                self.blocks(inner);
                self.markup.literal("</details>");
            }
        }
        self.markup.literal("\n");
    }

    fn blocks(&mut self, blocks: &Blocks) {
        let is_tile = |block: &Block| matches!(block, Block::Tile { .. });
        for run in blocks.0.chunk_by(|a, b| is_tile(a) && is_tile(b)) {
            let [start, end] = if is_tile(&run[0]) { ["<div class=\"tiles\">", "</div>"] } else { [""; 2] };
            self.markup.literal(start);
            run.iter().for_each(|block| self.block(block));
            self.markup.literal(end);
        }
    }

    fn summary(&mut self, sections: &[Section]) {
        let markup = &mut self.markup;
        markup.literal("<nav aria-label=\"Summary\">");
        for (number, section) in (1..).zip(sections) {
            markup.literal("<div><p>");
            markup.element("a", &[("href", &format!("#s{number}"))], &section.title);
            markup.text(" ");
            section.verdict.iter().for_each(|(tone, words)| chip(markup, *tone, words));
            markup.literal("</p>");
            markup.prose("p", &[], &section.headline);
            markup.literal("</div>\n");
        }
        markup.literal("</nav>\n");
    }

    fn section(&mut self, number: usize, section: &Section) {
        let markup = &mut self.markup;
        markup.open("section", &[("id", &format!("s{number}"))]);
        markup.literal("<header><h2>");
        markup.text(&format!("{} ", section.title));
        section.verdict.iter().for_each(|(tone, words)| chip(markup, *tone, words));
        markup.literal("</h2>");
        markup.element("p", &[("class", "aside")], &format!("From {}", section.sources.join(", ")));
        markup.prose("p", &[("class", "lead")], &section.headline);
        markup.literal("</header>\n");
        self.blocks(&section.body);
        self.markup.literal("</section>\n");
    }

    fn key(&mut self) {
        let used = Basis::ALL.into_iter().filter(|basis| self.bases.contains(basis));
        let used: Vec<_> = used.map(|basis| (basis.words().to_owned(), basis.meaning().to_owned())).collect();
        if !used.is_empty() {
            self.markup.literal("<footer><h3>How the figures were obtained</h3>");
            self.block(&Block::Facts(used));
            self.markup.literal("</footer>");
        }
    }
}

impl Page {
    pub fn html(&self) -> String {
        let mut writer = Writer::default();
        writer.markup.literal(HEAD);
        writer.markup.element("title", &[], &self.title);
        writer.markup.literal("</head><body><main>\n");
        writer.markup.element("h1", &[], &self.title);
        writer.markup.element("p", &[("class", "aside")], &self.byline);
        if !self.approval.is_empty() {
            writer.markup.literal("<aside aria-label=\"For approval\">");
            writer.block(&Block::Facts(
                self.approval.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect(),
            ));
            writer.markup.literal("</aside>\n");
        }
        if self.sections.len() > 1 {
            writer.summary(&self.sections);
        }
        (1..).zip(&self.sections).for_each(|(number, section)| writer.section(number, section));
        writer.key();
        writer.markup.literal("</main></body></html>\n");
        writer.markup.finish()
    }
}
