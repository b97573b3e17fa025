//! Turns Kafka records into Arrow rows, in a line of stages.
//!
//! `events` takes a record through `transform`, `format` and `envelope` to `row`, which writes through `column`.
//! In the order of their imports:
//!
//! | Stage | Job |
//! |---|---|
//! | `routed` | For `route_by`: runs them once for all the routes |
//! | `decoder` | Runs the stages over a chunk of records. The only one that reads `mode` |
//! | `alter` | Makes a table's columns match the settings, for `frazil alter` |
//! | `ddl` | Finds the source's statements among the records, and what each means for the table |
//! | `transactions` | Finds the source's transaction of each record, and reads the markers around them |
//! | `propose` | Finds the pins that a sample calls for |
//! | `evolve` | Finds the next schema from a sample of records |
//! | `row` | Writes an event as a row, applying the table's settings |
//! | `events` | Unpacks a record into its events, by the next three stages |
//! | `transform` | Runs the table's VRL program |
//! | `envelope` | Finds the events in a value: what happened to which row at the source |
//! | `format` | Reads bytes as a value of JSON, Avro or Protobuf |
//! | `column` | Converts values exactly, and collects them in Arrow's layout |
//!
//! A stage imports only those below it, and the files beside this one, which hold the types that all stages share.
//! Decoding does no I/O. A record gives all of its rows or none, and no input causes a panic.

mod alter;
mod binlog;
mod column;
pub mod ddl;
mod decoder;
mod envelope;
mod error;
mod events;
mod evolve;
mod format;
mod limits;
mod output;
mod path;
mod propose;
mod records;
mod routed;
mod row;
mod source_profile;
mod source_time;
pub mod transactions;
mod transform;
mod value;

#[cfg(test)]
mod tests;

pub use alter::Alteration;
pub use binlog::{Barrier, BinlogPosition};
pub use decoder::{Decoder, check_schema_files};
pub use format::{QualifiedId, RegistrySchema, RegistrySchemas, SchemaId};
pub use output::{BadRecord, Decoded, Op, Patch, PatchSource, RouteRows, RowChange, Rows, WithoutRow};
pub use propose::ProposedPin;
pub use records::{Record, RecordSlice, Records};
pub use routed::{RoutedDecoder, RowPool, Wanted};
pub use row::TableShape;
pub use source_profile::{SourceProfile, SourceProfiles};
