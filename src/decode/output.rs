//! The results of decoding: rows for the sink, and the records that gave none.

use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::{DateTime, Utc};

use super::source_profile::SourceProfile;
use crate::checkpoint::RouteName;

/// All that one chunk of records gave, or the start of one.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub rows: Rows,
    /// For an entry with `route_by`, which has no rows of its own: those of each route that the records named.
    pub routed: Vec<RouteRows>,
    /// Likewise, for the routes that were decoded together. No route has rows both here and in `routed`.
    pub shared: Vec<SharedRows>,
    /// In offset order. When `halt` is set, these all come before it.
    pub bad: Vec<BadRecord>,
    /// The record at which the table must stop: a bad one under `on_error: stop`, a truncate under
    /// `on_truncate: stop`, or an incompatible change of type. Nothing from it on was decoded.
    pub halt: Option<BadRecord>,
    /// The offset of the first record that was left for another call, because the rows had reached their size.
    pub rest: Option<i64>,
    /// Tombstones in an append table, heartbeats, transaction markers, DDL, ignored truncates, and
    /// rows that `where` leaves out.
    pub skipped: usize,
    /// Some record has a field or type that the schema must grow to hold. Those records are listed
    /// as bad, so the caller should evolve the schema and decode again.
    pub outgrown: bool,
    /// What an upsert table knows of the topic's source after these records.
    pub source: Option<Arc<SourceProfile>>,
    /// In a change stream, when the source made the last of the changes.
    pub source_time: Option<DateTime<Utc>>,
}

/// What one chunk of records gave one route.
#[derive(Clone, Debug)]
pub struct RouteRows {
    pub route: RouteName,
    pub rows: Rows,
    pub source: Option<Arc<SourceProfile>>,
    /// How many records gave it rows.
    pub records: u64,
    /// A record stops this route, whose rows are therefore incomplete.
    pub halts: bool,
}

/// What one chunk of records gave several append routes that have the same columns.
#[derive(Clone, Debug)]
pub struct SharedRows {
    /// Stands for those columns, until a route's schema changes.
    pub layout: u64,
    /// In the schema of one of the routes.
    pub rows: Rows,
    /// For each row, the index of its route among all that the decoder has.
    pub owners: Vec<u32>,
    /// By the same index, how many records gave the route rows.
    pub records: Vec<u64>,
}

/// A record that could not become a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRecord {
    pub offset: i64,
    /// Names the field and the cause. It quotes no excluded field's value.
    pub error: String,
}

/// Rows from one Kafka partition, in offset order. Those that a route gets from a pool may be from several, and name
/// one of them.
#[derive(Clone, Debug)]
pub struct Rows {
    pub topic: Arc<str>,
    pub partition: i32,
    /// The table's columns in order, with the types and field ids of `schema_to_arrow_schema`. In
    /// an upsert table every top-level field is nullable, because a delete fills only the key.
    pub batch: RecordBatch,
    /// One per row in an upsert table; empty in an append table.
    pub changes: Vec<RowChange>,
    /// Empty the table before applying these rows. Earlier rows of the same slice are left out.
    pub truncates: bool,
}

/// What one row of an upsert batch does, and the offset of the record that it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowChange {
    pub offset: i64,
    pub op: Op,
}

/// What a row does to the stored row with the same key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Upsert,
    Delete,
    /// A delete whose key may be a dummy value. Its record is bad if no row has that key.
    DeleteExisting,
    /// An upsert that leaves some columns unchanged. Their cells are null.
    Patch(Box<Patch>),
    /// A delete under `on_delete: mark`: a patch that has only the key and the time of deletion.
    Mark(Box<Patch>),
    /// Not a change: this row's key is the one that the `Patch` in the next row had before.
    FormerKey,
    /// Not a change: the `Delete` or `Mark` in the next row is half of a key change, to this row's key. It
    /// pairs that delete with its `SeparateDelete` patch even when the former key is used again.
    NextKey,
    /// Only in a history table: the source has deleted all its rows. This row has nothing but the time.
    Truncate,
}

/// A partial update: the columns that it leaves unchanged, and the stored row that has their values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patch {
    /// Field ids of the columns that keep their stored value, at the top level or in structs. A struct's id stands for
    /// whether it is null, and comes with those of its members.
    pub unchanged: Vec<i32>,
    pub source: PatchSource,
    pub without_row: WithoutRow,
    /// The field id of `_deleted_at`, if the table marks deletes.
    pub deleted_at: Option<i32>,
}

impl Patch {
    /// In `unchanged`, stands for fields that had no column when the record was decoded.
    pub const NO_COLUMN: i32 = -1;

    /// A patch that needs its row.
    #[cfg(test)]
    pub fn new(unchanged: Vec<i32>, source: PatchSource) -> Self {
        Self { unchanged, source, without_row: WithoutRow::Bad, deleted_at: None }
    }
}

/// What becomes of a patch that finds no row to take values from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WithoutRow {
    /// Its record is bad.
    Bad,
    /// It is a new row, whose unchanged columns are null.
    Insert,
    /// It has no effect.
    Skip,
}

/// The stored row from which a patch takes its unchanged values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchSource {
    OwnKey,
    /// One update changed the key. The row before this one is the `Delete` or `Mark` of the former key.
    PrecedingDelete,
    /// Debezium sent the key change as a delete and a create, perhaps on different partitions, so
    /// the delete may come earlier or later. The row before this one is the `FormerKey`.
    SeparateDelete,
}
