//! Samples, intervals, comparisons and correlation. Nothing here knows where a sample comes from.
//!
//! This crate is internal to systoll and has no stable interface.

mod correlation;
mod curve;
mod estimate;
mod latency;
mod sample;
mod top;

pub use correlation::Correlation;
pub use curve::Curve;
pub use estimate::{Estimate, Interval};
pub use latency::{Bin, Latencies, Summary};
pub use sample::{Histogram, Spread, mean, median, quantile, quietest_median};
pub use top::{Row, Top};
