//! Many hosts' results: in groups, with canaries set against controls, and with the outliers named.
//!
//! The host is the unit of every statistic. This crate is internal to systoll and has no stable interface.

mod canaries;
mod comparisons;
mod effect;
mod folder;
mod gate;
mod host;
mod outliers;
mod saved;
mod summary;

pub use comparisons::{Change, Comparison, Design};
pub use effect::FEWEST_HOSTS;
pub use folder::{Fleet, files_of_one_host};
pub use gate::Gate;
pub use host::{Damaged, Setup};
pub use outliers::Outlier;
pub use summary::{Group, Summary};
