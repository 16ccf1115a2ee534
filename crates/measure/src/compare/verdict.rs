//! What a comparison can conclude.

use systoll_stats::Interval;
use systoll_text::worded;

worded! {
    /// What an interval shows of a difference. A time is slower or faster, and a counter higher or lower.
    Verdict {
        Slower = "slower",
        Faster = "faster",
        Higher = "higher",
        Lower = "lower",
        NoDifferenceShown = "no difference shown",
        /// One side has too few values.
        NoInterval = "no interval",
    }
}

impl Verdict {
    /// Of a difference in time. One that may be within `rounding` of zero is not shown.
    pub fn of(difference: Option<Interval>, rounding: f64) -> Verdict {
        match difference {
            None => Verdict::NoInterval,
            Some(difference) if difference.low > rounding => Verdict::Slower,
            Some(difference) if difference.high < -rounding => Verdict::Faster,
            Some(_) => Verdict::NoDifferenceShown,
        }
    }

    /// The same verdict in the words for a counter.
    pub(super) fn for_counter(self) -> Verdict {
        match self {
            Verdict::Slower => Verdict::Higher,
            Verdict::Faster => Verdict::Lower,
            same => same,
        }
    }
}

/// How results stand to the limit of `--fail-above`. The worst sorts last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    Within,
    /// It seems past the limit, but no difference is shown.
    Unproven,
    Exceeded,
}

impl Judgement {
    pub fn of<T>(regressed: &[T], undecided: &[T]) -> Judgement {
        match (regressed, undecided) {
            ([], []) => Judgement::Within,
            ([], _) => Judgement::Unproven,
            _ => Judgement::Exceeded,
        }
    }
}
