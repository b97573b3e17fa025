//! The Arrow rows that wait to be encoded for one partition.
//!
//! A batch of a few rows is largely overhead. So when rows scatter over many partitions they stay in one shared
//! batch, a pool, and each partition's queue only notes which rows are its own.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use itertools::Itertools;

use crate::runtime::Result;
use crate::table::batches::{self, Run};

/// Rows get a batch of their own when they take this many times a batch's overhead.
const WORTHWHILE: usize = 8;

/// Rows in the order of their arrival, with the memory that they take.
#[derive(Default)]
pub struct RowQueue {
    parts: VecDeque<(QueuePart, usize)>,
    bytes: usize,
    pooled_bytes: usize,
}

enum QueuePart {
    Own(RecordBatch),
    /// A range of the rows of a pool.
    Picked(Arc<RecordBatch>, Range<usize>),
}

/// Returns the least number of rows like these that is worth a batch of its own.
pub fn worthwhile_count(rows: &RecordBatch) -> usize {
    WORTHWHILE * batches::overhead_bytes(rows) * rows.num_rows() / batches::memory_bytes(rows)
}

impl RowQueue {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The part of [`Self::bytes`] that is freed only with the other rows of its pools.
    pub fn pooled_bytes(&self) -> usize {
        self.pooled_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn push(&mut self, rows: RecordBatch) {
        let bytes = batches::memory_bytes(&rows);
        self.bytes += bytes;
        self.parts.push_back((QueuePart::Own(rows), bytes));
    }

    /// Adds a range of the rows of `pool`, and returns their share of its memory.
    pub fn pick(&mut self, pool: &Arc<RecordBatch>, rows: Range<usize>, row_bytes: usize) -> usize {
        let bytes = rows.len() * row_bytes + 2 * size_of::<(QueuePart, usize)>();
        self.bytes += bytes;
        self.pooled_bytes += bytes;
        self.parts.push_back((QueuePart::Picked(pool.clone(), rows), bytes));
        bytes
    }

    /// Copies the queue's rows out of their pools, so that those can be freed.
    pub fn gather(self) -> Result<Self> {
        let mut gathered = Self::default();
        let mut picks = Vec::new();
        for (part, bytes) in self.parts {
            match part {
                QueuePart::Picked(pool, rows) => picks.push((pool, rows)),
                QueuePart::Own(_) => {
                    gathered.push_copy(std::mem::take(&mut picks))?;
                    gathered.bytes += bytes;
                    gathered.parts.push_back((part, bytes));
                }
            }
        }
        gathered.push_copy(picks)?;
        Ok(gathered)
    }

    fn push_copy(&mut self, picks: Vec<(Arc<RecordBatch>, Range<usize>)>) -> Result<()> {
        for run in Run::split(&picks, |(pool, rows)| (pool, rows.len())) {
            let pools = run.iter().map(|(pool, _)| &**pool).collect_vec();
            let places = run.iter().enumerate().flat_map(|(pool, (_, rows))| rows.clone().map(move |row| (pool, row)));
            self.push(batches::interleave(&pools, &places.collect_vec())?);
        }
        Ok(())
    }

    /// Removes about `limit` bytes of the first rows, and at least one row. Returns them with their size. Call
    /// [`Self::gather`] first.
    pub fn take(&mut self, limit: usize) -> (Vec<RecordBatch>, usize) {
        let mut taken = Vec::new();
        let mut taken_bytes = 0;
        while let Some((part, bytes)) = self.parts.pop_front() {
            let QueuePart::Own(rows) = part else { unreachable!("the queue was gathered") };
            let row_bytes = bytes.div_ceil(rows.num_rows());
            let fitting = (limit.saturating_sub(taken_bytes) / row_bytes).max(1);
            let count = if taken_bytes + bytes <= limit { rows.num_rows() } else { fitting.min(rows.num_rows()) };
            let share = bytes * count / rows.num_rows();
            taken_bytes += share;
            if count < rows.num_rows() {
                taken.push(rows.slice(0, count));
                self.parts.push_front((QueuePart::Own(rows.slice(count, rows.num_rows() - count)), bytes - share));
                break;
            }
            taken.push(rows);
            if taken_bytes >= limit {
                break;
            }
        }
        self.bytes -= taken_bytes;
        (taken, taken_bytes)
    }
}
