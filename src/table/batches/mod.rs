//! Measures, copies and divides the Arrow batches that wait for a commit.

mod blocks;
mod deal;
mod divide;
mod rearrange;
mod sparse;

pub use divide::{divide, working_bytes};
pub use rearrange::rearrange;
pub use sparse::{AbsentColumns, Run, interleave, is_absent, memory_bytes, merge, overhead_bytes, share_nulls, take};
