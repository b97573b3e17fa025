//! Reads and writes a table's Parquet files.
//!
//! [`DataWriter`] splits rows by partition and writes files of the target size, with the statistics that manifests
//! need. [`read`] returns a file's rows in the table's current schema, whichever schema it was written in.

mod column;
mod compression;
mod conform;
mod context;
mod copy;
mod dictionary;
mod encoder;
mod encoding_plan;
mod file_schema;
mod format;
mod layout;
mod lineage;
mod metrics;
mod partition_writer;
mod positions;
mod queue;
mod reader;
mod recode;
mod sample;
mod small_deletes;
#[cfg(test)]
mod tests;
mod writer;

pub use conform::{Constants, conform};
pub use encoding_plan::SharedEncodingPlans;
pub use format::{entry_bytes, target_file_bytes};
pub use lineage::read_for_rewrite;
pub use partition_writer::WrittenFile;
pub use positions::{PositionDeleteWriter, PositionDeletes};
pub use reader::{ParquetFile, is_readable, read};
pub use recode::{ColumnMigration, Recoder};
pub use writer::DataWriter;
