//! The reading half of a session: it receives spans of Kafka partitions, and gives them back decoded.
//!
//! Each offset is given once, and in the order of its partition. The reader touches no table: its caller takes the rows
//! to one table writer or several, and answers each sample with a schema.

mod decode_queue;
mod decoder;
mod merge;
mod quota;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use tokio::sync::mpsc;

use self::decode_queue::DecodeQueue;
pub use self::decoder::SliceDecoder;
use self::merge::SliceMerger;
use self::quota::BatchQuota;
use super::context::TableContext;
use super::dispatcher::{ChunkSlice, Spans, Subscription};
use super::unresolved::Rejections;
use crate::checkpoint::{DataLoss, Offsets};
use crate::decode::Decoded;
use crate::runtime::{Error, Result};
use crate::source::FetchError;

/// Receives and decodes the records of some spans, at most one batch's quota at a time.
pub struct KafkaReader<D> {
    context: Arc<TableContext>,
    /// What is still to be received.
    unread: Spans,
    /// How far each partition has been received, and in which leader epoch.
    received: Offsets,
    source: SliceSource,
    /// The part of a slice that did not fit the last batch's quota.
    leftover: Option<ChunkSlice>,
    quota: BatchQuota,
    merger: SliceMerger,
    queue: DecodeQueue<D>,
}

/// Where a reader's slices come from.
pub enum SliceSource {
    Dispatcher(Subscription),
    /// Its sender decides how far to read, and closes it there.
    Channel(mpsc::Receiver<ChunkSlice>),
}

/// What [`KafkaReader::next_event`] waited for.
pub enum ReaderEvent {
    /// The caller must pass this to [`KafkaReader::receive`], which is a step of its own because it cannot be
    /// cancelled.
    Fetched(ChunkSlice),
    Decoded(ChunkSlice, Box<Decoded>),
    /// A record does not fit the schema, so nothing more is decoded until [`KafkaReader::end_sampling`].
    SamplingBegan,
    /// Nothing more will arrive. What has arrived can still be decoded and committed.
    FetchFailed(FetchError),
    /// The source has closed, so the spans end here.
    Ended,
}

impl<D: SliceDecoder> KafkaReader<D> {
    /// Reads `spans` from `source`. `from` has the leader epochs in which their starts are known to be valid. The records
    /// in `rejections` are given as bad, whatever they hold.
    pub fn new(
        context: Arc<TableContext>,
        source: SliceSource,
        spans: Spans,
        from: Offsets,
        decoder: D,
        rejections: Rejections,
    ) -> Self {
        Self {
            source,
            unread: spans,
            received: from,
            leftover: None,
            quota: BatchQuota::new(&context.config.checkpoint),
            merger: SliceMerger::new(&context.worker.budget),
            queue: DecodeQueue::new(decoder, rejections, context.clone()),
            context,
        }
    }

    /// Waits for a slice to arrive or to be decoded. While `is_paused`, none arrives. Safe to cancel.
    pub async fn next_event(&mut self, is_paused: bool) -> Result<ReaderEvent> {
        let may_receive = self.queue.has_room() && !self.quota.is_spent() && !is_paused;
        tokio::select! {
            biased;
            slice = next_slice(&mut self.leftover, &mut self.source), if may_receive => Ok(match slice {
                Ok(Some(slice)) => ReaderEvent::Fetched(slice),
                Ok(None) => {
                    self.unread.clear();
                    ReaderEvent::Ended
                }
                Err(error) => ReaderEvent::FetchFailed(error),
            }),
            next = self.queue.next(), if self.queue.is_decoding() => Ok(match next? {
                Some((slice, decoded)) => ReaderEvent::Decoded(slice, Box::new(decoded)),
                None => ReaderEvent::SamplingBegan,
            }),
            else => std::future::pending().await,
        }
    }

    /// Gives the next of the slices that have arrived. `None` if all are given, or the rest wait as a sample.
    pub async fn next_decoded(&mut self) -> Result<Option<(ChunkSlice, Decoded)>> {
        self.merger.take_all().into_iter().for_each(|slice| self.queue.push(slice));
        self.queue.next().await
    }

    /// Starts decoding as much of `slice` as fits the quota. Returns the time of its first record, if it has any.
    pub async fn receive(&mut self, mut slice: ChunkSlice) -> Result<Option<DateTime<Utc>>, FetchError> {
        self.check_same_log(&slice).await?;
        self.leftover = self.quota.charge(&mut slice);
        self.received.set(&slice.partition, slice.span.end, slice.chunk.leader_epoch);
        if let Some(span) = self.unread.get_mut(&slice.partition) {
            span.start = slice.span.end;
        }
        let offsets = (slice.span.end - slice.span.start) as u64;
        self.context.reporter.update(|status| status.unread = status.unread.saturating_sub(offsets));
        let first_record_time = slice.chunk.records.within(slice.span.clone()).iter().next().map(|record| {
            record.timestamp_ms.and_then(DateTime::from_timestamp_millis).unwrap_or_else(|| self.context.now())
        });
        let batches = self.queue.decoder().batch_count();
        self.merger.push(slice, batches).into_iter().for_each(|slice| self.queue.push(slice));
        Ok(first_record_time)
    }

    /// Fails if a new leader has truncated the log below `slice`, so that it does not follow what was received before.
    async fn check_same_log(&mut self, slice: &ChunkSlice) -> Result<(), FetchError> {
        let next = slice.span.start;
        let leader_epoch = self.received.leader_epoch(&slice.partition);
        if !leader_epoch.is_some_and(|epoch| slice.chunk.needs_validation(next, epoch)) {
            return Ok(());
        }
        let mut position = Offsets::default();
        position.set(&slice.partition, next, leader_epoch);
        match self.context.find_truncations(&position).await?.pop_first() {
            Some((partition, cut)) => Err(FetchError::Lost(DataLoss::Diverged { partition, replaced: cut..next })),
            None => Ok(()),
        }
    }

    pub fn has_received_all(&self) -> bool {
        self.unread.values().all(|span| span.is_empty())
    }

    /// Ends the fetching. The slices that have arrived are still given.
    pub fn stop_receiving(&mut self) {
        match &mut self.source {
            SliceSource::Dispatcher(subscription) => subscription.close(),
            SliceSource::Channel(slices) => slices.close(),
        }
    }

    /// Drops the slices that have arrived and are not given yet. Only a new reader can read on from there.
    pub fn discard_received(&mut self) {
        self.merger.take_all();
        self.queue.clear();
    }

    /// What has been received for the present batch. Once it is spent, nothing arrives until [`Self::renew_quota`].
    pub fn quota(&self) -> &BatchQuota {
        &self.quota
    }

    pub fn renew_quota(&mut self) {
        self.quota = BatchQuota::new(&self.context.config.checkpoint);
    }

    pub fn is_decoding(&self) -> bool {
        self.queue.is_decoding()
    }

    pub fn decoder(&self) -> &Arc<D> {
        self.queue.decoder()
    }

    pub fn is_sampling(&self) -> bool {
        self.queue.is_sampling()
    }

    pub fn is_sample_full(&self) -> bool {
        self.queue.is_sampling() && !self.queue.has_room()
    }

    /// The slices that wait for a schema that fits them.
    pub fn sample(&self) -> Vec<ChunkSlice> {
        self.queue.sample()
    }

    /// The memory of the records that wait to be decoded until more have come, or until the next checkpoint.
    pub fn waiting_bytes(&self) -> usize {
        self.queue.sample_bytes() + self.merger.memory_bytes()
    }

    /// Decodes the sample again with a new `decoder`. With `None`, the records that do not fit are bad.
    pub fn end_sampling(&mut self, decoder: Option<D>) {
        self.queue.end_sampling(decoder);
    }
}

async fn next_slice(
    leftover: &mut Option<ChunkSlice>,
    source: &mut SliceSource,
) -> Result<Option<ChunkSlice>, FetchError> {
    match (leftover.take(), source) {
        (Some(slice), _) => Ok(Some(slice)),
        (None, SliceSource::Channel(slices)) => Ok(slices.recv().await),
        (None, SliceSource::Dispatcher(subscription)) => {
            subscription.recv().await.ok_or_else(|| Error::outage("the Kafka fetcher ended"))?.map(Some)
        }
    }
}
