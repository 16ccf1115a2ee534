//! Did it change? Comparisons of saved results.

mod changes;
mod perf;
mod read;
mod result;
mod side;
mod verdict;

pub use read::{read_all, read_sides};
pub use result::{AcrossBoots, Change, Comparison, Correlated, Limit, SideProbe, SideSummary};
pub use side::{Level, Side, letter};
pub use verdict::{Judgement, Verdict};
