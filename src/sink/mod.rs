//! Turns the decoded rows of one checkpoint into data files and a pending [`Change`] for the commit loop.
//!
//! There is one [`Sink`] for append tables and one for upsert tables. Dead letters go through an upsert sink of
//! their own.

pub mod append;
pub mod choice;
pub mod dead_letters;
#[cfg(test)]
mod tests;
pub mod upsert;

use async_trait::async_trait;

use crate::decode::Rows;
use crate::runtime::Result;
use crate::table::{Change, Table};
use crate::telemetry::Meter;

/// Gathers the rows of one checkpoint. After an error it is dropped, and its records are read again.
///
/// The previous checkpoint may still be committing, so only [`Change::plan`] may look at the
/// table's rows.
#[async_trait]
pub trait Sink: Send {
    /// Adds the rows that were decoded from consecutive records of one Kafka partition.
    async fn write(&mut self, rows: Rows) -> Result<()>;

    /// Switches to the current schema of `table`, which has added columns or widened types. Later rows come in that
    /// schema.
    async fn evolve(&mut self, table: &Table) -> Result<()>;

    fn memory_bytes(&self) -> usize;

    /// Returns the meter of the sink's work. It goes on counting while the finished change is planned.
    fn meter(&self) -> Meter;

    /// Frees what memory it can, by writing rows out early.
    async fn shed(&mut self) -> Result<()>;

    /// As [`Self::shed`], but leaves no file open, if the sink can help it.
    async fn shed_files(&mut self) -> Result<()> {
        self.shed().await
    }

    /// Closes the sink's files, and returns the change that commits them.
    async fn finish(self: Box<Self>) -> Result<Box<dyn Change>>;
}
