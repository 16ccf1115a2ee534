//! From saved results to the sections of a report. No view reads a file, and nothing here writes markup.
//!
//! This crate is internal to systoll and has no stable interface.

mod approval;
pub mod catalogue;
pub mod change_tables;
pub mod fleet_tables;
mod input;
mod sections;
pub mod task_tables;
mod views;
mod words;
pub mod written;

pub use approval::given_up;
pub use input::Input;
pub use sections::Sections;
pub use views::bench::alone as of_bench;
pub use views::fleet::view as of_fleet;
