//! `dive`: the kernel's call trees, by the function_graph tracer.

mod call_tree;
pub mod diff;
mod header;
mod merge;
mod names;
mod read;
mod record;
mod stack;
mod tasks;
mod timeline;
mod trace;
mod tree;

pub use call_tree::{CallTree, Filter, Row, Threshold};
pub use header::Header;
pub use record::{DryRun, Recording, Request};
pub use timeline::Timeline;
pub use trace::{Inflation, InflationBasis, Trace};
pub use tree::{Call, Times};
