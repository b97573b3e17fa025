//! One stretch of ingestion for one table and one set of partitions: a [`KafkaReader`] feeding a [`RowWriter`].
//!
//! The two know nothing of each other. The session carries records from one to the other, and keeps them in step:
//!
//! - The reader always decodes to the writer's current schema.
//! - Every record that the reader has received is written before the batch is closed.
//!
//! A session holds nothing that cannot be read again from Kafka, so it is safe to drop at any moment.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::context::{SessionError, TableContext};
use super::dispatcher::{ChunkSlice, Spans};
use super::reader::{KafkaReader, ReaderEvent, SliceDecoder, SliceSource};
use super::unresolved::Rejections;
use super::writer::{RowWriter, WriterEvent};
use crate::checkpoint::TopicPartition;
use crate::decode::{BadRecord, Decoded};
use crate::runtime::{Error, Result};
use crate::source::{FetchError, TopicState};

/// The most copies of one record that exist at once, on its way from the Kafka client to a file.
const COPIES_OF_A_RECORD: usize = 4;

/// Ingests some spans until it is told to finish, or must start over.
pub struct Session<W: RowWriter> {
    context: Arc<TableContext>,
    reader: KafkaReader<W::Decoder>,
    writer: W,
    /// Set when reading cannot go on. The session commits what came before, and then ends with this error.
    failure: Option<FetchError>,
    has_warned_of_size: bool,
}

impl<W: RowWriter<Decoder: SliceDecoder>> Session<W> {
    /// The `spans` must start where the `writer` does, at offsets that are valid in `topic_state`.
    pub fn new(
        context: Arc<TableContext>,
        writer: W,
        decoder: W::Decoder,
        spans: Spans,
        topic_state: &TopicState,
        rejections: Rejections,
    ) -> Self {
        let source = SliceSource::Dispatcher(context.dispatcher.subscribe(spans.clone()));
        Self::from_source(context, writer, decoder, (source, spans), topic_state, rejections)
    }

    /// As [`Self::new`], with the source of the spans' slices.
    pub fn from_source(
        context: Arc<TableContext>,
        writer: W,
        decoder: W::Decoder,
        (source, spans): (SliceSource, Spans),
        topic_state: &TopicState,
        rejections: Rejections,
    ) -> Self {
        let starts = spans.iter().map(|(partition, span)| (partition.clone(), span.start)).collect();
        let reader =
            KafkaReader::new(context.clone(), source, spans, topic_state.offsets_at(starts), decoder, rejections);
        Self { context, reader, writer, failure: None, has_warned_of_size: false }
    }

    /// Ends, with all that was read committed, when the spans are read or `finish` is cancelled.
    pub async fn run(&mut self, finish: &CancellationToken) -> Result<(), SessionError> {
        while !finish.is_cancelled() && self.can_go_on() {
            self.step(finish).await?;
        }
        self.reader.stop_receiving();
        self.writer.hurry();
        self.checkpoint().await?;
        self.writer.await_commit().await?;
        // A record may fit the columns that someone has changed meanwhile. If not, the next session fails on it too.
        let Some(error) = self.failure.take().filter(|_| !self.writer.is_outdated()) else { return Ok(()) };
        Err(self.context.explain_fetch_error(error, self.writer.table_exists()).into())
    }

    /// Whether the session has read its spans to their ends.
    pub fn has_received_all(&self) -> bool {
        self.reader.has_received_all()
    }

    pub fn into_writer(self) -> W {
        self.writer
    }

    fn can_go_on(&self) -> bool {
        self.failure.is_none() && !self.writer.is_outdated() && !self.reader.has_received_all()
    }

    /// Does what is due, or else waits for one event and handles it.
    async fn step(&mut self, finish: &CancellationToken) -> Result<(), SessionError> {
        self.writer.reserve_memory(self.reader.waiting_bytes());
        let is_committing = self.writer.is_committing();
        if self.reader.quota().is_spent() && !is_committing {
            return self.checkpoint().await;
        }
        if self.reader.is_sample_full() {
            return self.evolve().await;
        }
        // A commit in flight is about to free memory, so waiting for it beats writing small files.
        // Otherwise the table goes on, one slice at a time, as the excess may be that of a stuck table.
        let is_paused = self.context.worker.budget.is_exceeded() && (is_committing || self.reader.is_decoding());
        tokio::select! {
            biased;
            () = finish.cancelled() => Ok(()),
            event = self.writer.next_event() => self.on_writer_event(event?).await,
            event = self.reader.next_event(is_paused) => self.on_reader_event(event?).await,
        }
    }

    async fn on_writer_event(&mut self, event: WriterEvent) -> Result<(), SessionError> {
        let must_commit = match event {
            WriterEvent::Committed => return self.writer.after_commit().await,
            WriterEvent::CheckpointDue => true,
            WriterEvent::MemoryPressure => !self.writer.free_memory(self.reader.waiting_bytes()).await?,
        };
        if must_commit { self.checkpoint().await } else { Ok(()) }
    }

    async fn on_reader_event(&mut self, event: ReaderEvent) -> Result<(), SessionError> {
        match event {
            ReaderEvent::Fetched(slice) => {
                self.check_record_size(&slice);
                match self.reader.receive(slice).await {
                    Ok(first_record_time) => self.writer.note_received(first_record_time),
                    Err(error) => self.failure = Some(error),
                }
            }
            ReaderEvent::Decoded(slice, decoded) => self.write(slice, *decoded).await?,
            ReaderEvent::SamplingBegan | ReaderEvent::Ended => {}
            ReaderEvent::FetchFailed(error) => self.failure = Some(error),
        }
        Ok(())
    }

    async fn write(&mut self, slice: ChunkSlice, decoded: Decoded) -> Result<(), SessionError> {
        let partition = slice.partition.clone();
        let halt = decoded.halt.clone();
        let has_rest = decoded.rest.is_some();
        let is_routed = !decoded.routed.is_empty() || !decoded.shared.is_empty();
        let is_kept = decoded.rows.batch.num_rows() > 0 || is_routed || !decoded.bad.is_empty();
        // While this clone lives, the fetcher takes no other large record.
        let large_record = slice.chunk.large_record.clone().filter(|_| is_kept);
        self.writer.write(slice, decoded, self.reader.decoder()).await?;
        if let Some(record) = halt {
            self.failure = Some(self.explain_halt(&partition, &record).into());
            self.reader.discard_received();
        }
        // What has been received is written even during a commit or a checkpoint, when nothing else frees memory.
        // A slice that comes in parts may give more rows than the whole budget holds.
        if has_rest {
            self.writer.reserve_memory(self.reader.waiting_bytes());
        }
        if large_record.is_some() || (has_rest && self.writer.must_free_memory()) {
            self.writer.free_memory(0).await?;
        }
        Ok(())
    }

    /// Warns, once in a session, of a record whose copies do not fit the budget. It is written all the same, as the
    /// machine may have room to spare.
    fn check_record_size(&mut self, slice: &ChunkSlice) {
        let Some(large) = &slice.chunk.large_record else { return };
        let needed = large.bytes * COPIES_OF_A_RECORD;
        if needed > self.context.worker.budget.total() && !std::mem::replace(&mut self.has_warned_of_size, true) {
            tracing::warn!(
                "{} offset {}: a record of {} MiB needs `memory: {}MiB` or more, so this worker may run out of memory",
                slice.partition,
                large.offset,
                large.bytes >> 20,
                needed.div_ceil(1 << 20)
            );
        }
    }

    /// The error for a record that stops the table, with the command that skips it.
    fn explain_halt(&self, partition: &TopicPartition, record: &BadRecord) -> Error {
        let BadRecord { offset, error } = record;
        let skip = format!("--topic {} --partition {} --to offset:{}", partition.topic, partition.index, offset + 1);
        let advice = if self.context.config.transaction_topic.is_some() {
            // A seek would also skip the changes that its transaction made before it.
            format!(
                "{}To set bad records aside, restart with `on_error: dead_letter`",
                self.context.alter_advice(error)
            )
        } else if self.writer.table_exists() {
            format!("{}To skip the record: {}", self.context.alter_advice(error), self.context.seek_command(&skip))
        } else {
            "The table does not exist yet, so it has no offsets to move past the record. \
             To set bad records aside, restart with `on_error: dead_letter`"
                .to_owned()
        };
        Error::permanent(format!("{partition} offset {offset}: {error}. {advice}"))
    }

    /// Fits the table's schema to the reader's sample, and has the reader decode the sample again.
    async fn evolve(&mut self) -> Result<(), SessionError> {
        let decoder = self.writer.fit_schema(self.reader.sample(), self.reader.decoder()).await?;
        self.reader.end_sampling(decoder);
        Ok(())
    }

    /// Writes all that has been received, closes the batch and starts its commit.
    async fn checkpoint(&mut self) -> Result<(), SessionError> {
        let wanted_at = self.reader.quota().spent_at().unwrap_or_else(Instant::now);
        loop {
            match self.reader.next_decoded().await? {
                Some((slice, decoded)) => self.write(slice, decoded).await?,
                None if self.reader.is_sampling() => self.evolve().await?,
                None => break,
            }
        }
        self.writer.checkpoint(self.reader.quota().bytes(), wanted_at).await?;
        self.reader.renew_quota();
        Ok(())
    }
}
