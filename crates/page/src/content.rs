//! What a page can hold. A chart or a headline figure cannot be made without saying how it was obtained.

use crate::{BarGroup, Frame, Plot, Scale, Series, Tone};

/// How a figure was obtained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Timed,
    Sampled,
    Counted,
    Emulated,
    Modelled,
}

impl Basis {
    pub(crate) const ALL: [Basis; 5] = [Basis::Timed, Basis::Sampled, Basis::Counted, Basis::Emulated, Basis::Modelled];

    pub fn words(self) -> &'static str {
        match self {
            Basis::Timed => "timed",
            Basis::Sampled => "timed by sampling",
            Basis::Counted => "counted",
            Basis::Emulated => "counted under emulation",
            Basis::Modelled => "modelled",
        }
    }

    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Basis::Timed => "Read from a clock on the machine that was measured.",
            Basis::Sampled => "Shares of samples taken while it ran. Small shares are mostly noise.",
            Basis::Counted => "A count of things or events, with no clock and no model.",
            Basis::Emulated => {
                "Instructions in an emulated guest. They show no cache misses, and are not hardware time."
            }
            Basis::Modelled => "Computed from a model, and not measured.",
        }
    }
}

/// How a text is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Text,
    Number,
    Code,
}

/// The picture in a figure.
pub enum Chart {
    Bars(Scale, Vec<BarGroup>),
    Plot(Plot),
    /// Small plots side by side, each with its title, under one legend.
    Plots(Vec<(Series, String)>, Vec<(String, Plot)>),
    Flame(Vec<Frame>),
}

/// A finding or a difference.
pub struct Card {
    pub tone: Tone,
    pub tag: String,
    pub title: String,
    pub lines: Vec<(Cell, String)>,
}

pub(crate) enum Block {
    Heading(String),
    Text(String),
    Tile {
        label: String,
        value: String,
        basis: Basis,
    },
    Facts(Vec<(String, String)>),
    List(Cell, Vec<String>),
    /// With its title. Only the first of its like on a page is shown.
    Once(String, Vec<String>),
    Listing(String),
    Cards(Vec<Card>),
    Table {
        title: String,
        basis: Option<Basis>,
        columns: Vec<(Cell, String)>,
        rows: Vec<Vec<String>>,
    },
    Figure {
        title: String,
        basis: Basis,
        caption: String,
        chart: Chart,
    },
    Folded(String, Blocks),
}

/// The body of a section, in order. What has nothing in it is left out, with its title.
#[derive(Default)]
pub struct Blocks(pub(crate) Vec<Block>);

impl Blocks {
    fn titled(&mut self, title: &str, is_empty: bool, block: Block) {
        if !is_empty {
            self.0.extend((!title.is_empty()).then(|| Block::Heading(title.to_owned())));
            self.0.push(block);
        }
    }

    pub fn text(&mut self, text: &str) {
        self.titled("", text.is_empty(), Block::Text(text.to_owned()));
    }

    /// A headline figure. Those that follow each other stand in a row.
    pub fn tile(&mut self, label: &str, value: &str, basis: Basis) {
        self.0.push(Block::Tile { label: label.to_owned(), value: value.to_owned(), basis });
    }

    /// Names with their values. One with an empty value is left out.
    pub fn facts(&mut self, title: &str, facts: &[(&str, String)]) {
        let known = facts.iter().filter(|fact| !fact.1.is_empty());
        let facts: Vec<_> = known.map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
        self.titled(title, facts.is_empty(), Block::Facts(facts));
    }

    pub fn list(&mut self, title: &str, cell: Cell, items: Vec<String>) {
        self.titled(title, items.is_empty(), Block::List(cell, items));
    }

    /// A list that several results may have alike.
    pub fn list_once(&mut self, title: &str, items: Vec<String>) {
        self.titled("", items.is_empty(), Block::Once(title.to_owned(), items));
    }

    /// A file's text, line by line.
    pub fn listing(&mut self, text: &str) {
        self.titled("", text.is_empty(), Block::Listing(text.to_owned()));
    }

    pub fn cards(&mut self, title: &str, cards: Vec<Card>) {
        self.titled(title, cards.is_empty(), Block::Cards(cards));
    }

    /// Only a table of words, or one whose headings say how each figure was obtained, goes without a basis.
    pub fn table(&mut self, title: &str, basis: Option<Basis>, columns: &[(Cell, &str)], rows: Vec<Vec<String>>) {
        let columns = columns.iter().map(|(cell, heading)| (*cell, (*heading).to_owned())).collect();
        self.titled("", rows.is_empty(), Block::Table { title: title.to_owned(), basis, columns, rows });
    }

    pub fn figure(&mut self, title: &str, basis: Basis, caption: &str, chart: Chart) {
        let is_empty = match &chart {
            Chart::Bars(_, groups) => groups.iter().all(|group| group.bars.is_empty()),
            Chart::Plot(plot) => plot.is_empty(),
            Chart::Plots(_, plots) => plots.iter().all(|plot| plot.1.is_empty()),
            Chart::Flame(frames) => frames.len() < 2,
        };
        self.titled("", is_empty, Block::Figure { title: title.to_owned(), basis, caption: caption.to_owned(), chart });
    }

    /// Detail that opens on a click.
    pub fn folded(&mut self, summary: &str, fill: &dyn Fn(&mut Blocks)) {
        let mut inner = Blocks::default();
        fill(&mut inner);
        self.titled("", inner.0.is_empty(), Block::Folded(summary.to_owned(), inner));
    }
}

/// What a page says of one result, or of one comparison.
#[derive(Default)]
pub struct Section {
    pub title: String,
    /// The files that it is made from.
    pub sources: Vec<String>,
    pub verdict: Option<(Tone, String)>,
    /// One sentence, which also goes in the page's summary.
    pub headline: String,
    pub body: Blocks,
}

impl Section {
    pub fn new(title: &str, verdict: Option<(Tone, &str)>, headline: &str) -> Section {
        let verdict = verdict.map(|(tone, words)| (tone, words.to_owned()));
        Section { title: title.to_owned(), verdict, headline: headline.to_owned(), ..Section::default() }
    }
}

/// A whole report, ready to be written as HTML.
#[derive(Default)]
pub struct Page {
    pub title: String,
    pub byline: String,
    /// What an approver needs, which comes before all else.
    pub approval: Vec<(&'static str, String)>,
    pub sections: Vec<Section>,
}
