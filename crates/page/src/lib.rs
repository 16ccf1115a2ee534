//! One self-contained HTML page with tables and charts. It has no script, and asks for nothing over the network.
//!
//! Callers hand over plain text and numbers, never markup. This crate is internal to systoll and has no stable interface.

mod bars;
mod colour;
mod content;
mod flame;
mod html;
mod markup;
mod plot;

pub use bars::{Bar, BarGroup, Scale};
pub use colour::{Series, Tone};
pub use content::{Basis, Blocks, Card, Cell, Chart, Page, Section};
pub use flame::{Frame, flame_file};
pub use plot::{Axis, Layer, Plot};
