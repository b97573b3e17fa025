//! Joins consecutive slices of a partition, when their rows go to many tables with different columns.
//!
//! Each slice gives each of those an Arrow batch, and a batch costs about as much as ten rows. Copying the records into
//! a larger slice is cheaper than that. It delays nothing, as no row is visible before the next checkpoint.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::checkpoint::TopicPartition;
use crate::decode::Records;
use crate::pipeline::dispatcher::ChunkSlice;
use crate::runtime::{MemoryBudget, cpu};
use crate::source::Chunk;

/// What a joined slice should have for each batch.
const BYTES_PER_BATCH: usize = 64 << 10;
const MOST_SLICE_BYTES: usize = 8 << 20;

/// The slices that wait for more of their partition.
pub struct SliceMerger {
    waiting: BTreeMap<TopicPartition, JoinedSlice>,
    bytes: usize,
    most_bytes: usize,
    most_slice_bytes: usize,
}

struct JoinedSlice {
    span: Range<i64>,
    records: Records,
    leader_epoch: Option<i32>,
}

impl SliceMerger {
    pub fn new(budget: &MemoryBudget) -> Self {
        // Joined slices hold no permit while they are decoded, so their size is what bounds their memory.
        let most_slice_bytes = MOST_SLICE_BYTES.min(budget.transit_share() / (4 * (cpu::threads() + 1)));
        Self { waiting: BTreeMap::new(), bytes: 0, most_bytes: budget.total() / 32, most_slice_bytes }
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes
    }

    /// Takes a slice that may give so many `batches`. Returns those to decode now, in order.
    pub fn push(&mut self, slice: ChunkSlice, batches: usize) -> Vec<ChunkSlice> {
        let ChunkSlice { partition, span, chunk, .. } = &slice;
        let enough = (batches.saturating_sub(1) * BYTES_PER_BATCH).min(self.most_slice_bytes);
        let stays_whole = chunk.large_record.is_some() || chunk.records.memory_bytes() >= enough;
        let mut ready = Vec::new();
        if stays_whole || self.waiting.get(partition).is_some_and(|joined| joined.leader_epoch != chunk.leader_epoch) {
            ready.extend(self.take(partition));
        }
        if stays_whole {
            ready.push(slice);
            return ready;
        }
        let joined = self.waiting.entry(partition.clone()).or_insert_with(|| JoinedSlice {
            span: span.clone(),
            records: Records::new(partition.topic.clone(), partition.index),
            leader_epoch: chunk.leader_epoch,
        });
        self.bytes -= joined.records.memory_bytes();
        chunk.records.within(span.clone()).iter().for_each(|record| joined.records.push_copy(&record));
        joined.span.end = span.end;
        self.bytes += joined.records.memory_bytes();
        if joined.records.memory_bytes() >= enough {
            ready.extend(self.take(partition));
        }
        while self.bytes > self.most_bytes
            && let Some((largest, _)) = self.waiting.iter().max_by_key(|(_, joined)| joined.records.memory_bytes())
        {
            ready.extend(self.take(&largest.clone()));
        }
        ready
    }

    /// Gives all that waits.
    pub fn take_all(&mut self) -> Vec<ChunkSlice> {
        let partitions = Vec::from_iter(self.waiting.keys().cloned());
        partitions.iter().filter_map(|partition| self.take(partition)).collect()
    }

    fn take(&mut self, partition: &TopicPartition) -> Option<ChunkSlice> {
        let JoinedSlice { span, records, leader_epoch } = self.waiting.remove(partition)?;
        self.bytes -= records.memory_bytes();
        let chunk = Chunk { span: span.clone(), records, leader_epoch, previous_epoch: None, large_record: None };
        Some(ChunkSlice { partition: partition.clone(), span, chunk: Arc::new(chunk), permit: None })
    }
}
