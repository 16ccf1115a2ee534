//! What colours stand for. Each has a class in the style sheet.

/// Whether a verdict or a finding is good news.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Doubtful,
    Bad,
}

impl Tone {
    pub(crate) fn class(self) -> &'static str {
        match self {
            Tone::Plain => "plain",
            Tone::Good => "good",
            Tone::Doubtful => "doubtful",
            Tone::Bad => "bad",
        }
    }
}

/// What a colour in a chart stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Series {
    /// What was there before, or what is compared with.
    Base,
    Main,
    Other,
    Alarm,
}

impl Series {
    /// For the sides of a comparison, in their order.
    pub fn nth(side: usize) -> Series {
        match side {
            0 => Series::Base,
            _ if side % 2 == 1 => Series::Main,
            _ => Series::Other,
        }
    }

    pub(crate) fn class(self) -> &'static str {
        match self {
            Series::Base => "base",
            Series::Main => "main",
            Series::Other => "other",
            Series::Alarm => "alarm",
        }
    }
}
