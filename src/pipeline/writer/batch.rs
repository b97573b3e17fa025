//! The records between two checkpoints, and their commit.
//!
//! A batch commits its dead letters first, and then its rows and offsets in one snapshot. So the offsets never pass a
//! record that is in neither table.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::Instant;

use super::earlier_letters::EarlierLetters;
use crate::checkpoint::{Offsets, OffsetsEdit, RoutesEdit, check_topic_id};
use crate::decode::{Decoded, Rows, SourceProfile, SourceProfiles};
use crate::pipeline::context::{SessionError, SessionFence, TableContext};
use crate::pipeline::ddl_state::AtDdlState;
use crate::pipeline::dispatcher::ChunkSlice;
use crate::pipeline::log_ends::WithCompleteThrough;
use crate::pipeline::source_profiles::WithProfiles;
use crate::runtime::{Context, Error, MemoryReservation, Result};
use crate::sink::dead_letters::{DeadLetters, LetterOffsets, Withdrawing};
use crate::sink::{Sink, choice};
use crate::table::{Change, InSchema, NoRows, Table};
use crate::telemetry::{BatchStats, Meter, Phase, Service, TableReporter};

/// Fewer records than this say too little about a rate of errors.
const ERROR_RATE_SAMPLE: u64 = 1000;

/// The rows and dead letters of one range of offsets in each of a session's partitions.
pub struct Batch {
    context: Arc<TableContext>,
    /// Where the batch begins, for every partition that the session owns.
    pub from: Offsets,
    /// The offset after the last record that was added, for the same partitions.
    pub to: Offsets,
    began: DateTime<Utc>,
    rows: Option<Box<dyn Sink>>,
    dead_letters: Option<DeadLetters>,
    /// The latest profile of each topic that the batch has changes from. Empty in an append table.
    profiles: SourceProfiles,
    /// The batch's counts and times, without those that the sink measures itself.
    stats: BatchStats,
    first_error: Option<String>,
    /// Opened when first needed, since each one lowers the even share of all others, and most routes are idle.
    reservation: OnceLock<MemoryReservation>,
}

impl Batch {
    pub fn new(context: Arc<TableContext>, from: Offsets) -> Self {
        let to = Offsets { cut: None, ..from.clone() };
        let began = context.now();
        Self {
            context,
            from,
            to,
            began,
            rows: None,
            dead_letters: None,
            profiles: SourceProfiles::default(),
            stats: BatchStats::default(),
            first_error: None,
            reservation: OnceLock::new(),
        }
    }

    /// Takes this batch out, and leaves an empty one that begins where it ends. Fails if too many records were bad.
    pub fn close(&mut self, record_bytes: u64, overdue: Duration) -> Result<Self> {
        self.check_error_rate()?;
        self.stats.record_bytes = record_bytes;
        self.stats.spend(Phase::Queue, overdue);
        let next = Self::new(self.context.clone(), self.to.clone());
        Ok(std::mem::replace(self, next))
    }

    pub fn reservation(&self) -> &MemoryReservation {
        self.reservation.get_or_init(|| self.context.worker.budget.reserve())
    }

    /// Sets the size of the reservation, but opens none for nothing.
    pub fn reserve(&self, bytes: usize) {
        if bytes > 0 || self.reservation.get().is_some() {
            self.reservation().resize(bytes);
        }
    }

    /// Adds one decoded slice. If a record in it stops the table, the batch ends before that record.
    ///
    /// `table` is `None` only while no record has given a row.
    pub async fn add(
        &mut self,
        table: Option<&Table>,
        key_field_ids: &[i32],
        slice: ChunkSlice,
        decoded: Decoded,
    ) -> Result<()> {
        let end = decoded.halt.map_or(slice.span.end, |halt| halt.offset);
        let records = slice.chunk.records.within(slice.span.start..end);
        if let Some(first) = decoded.bad.first() {
            self.first_error
                .get_or_insert_with(|| format!("{} offset {}: {}", slice.partition, first.offset, first.error));
            let letters = match &mut self.dead_letters {
                Some(letters) => letters,
                none => none.insert(DeadLetters::open(&self.context.dead_letters()).await?),
            };
            letters.write(records, self.from.topic_ids.get(&slice.partition.topic), &decoded.bad).await?;
        }
        decoded.source_time.inspect(|&time| self.context.log_ends.note_source_time(&slice.partition.topic, time));
        let record_count = records.iter().len() as u64;
        let leader_epoch = slice.chunk.leader_epoch;
        // Writing makes copies of its own, and one record may be large.
        drop(slice.chunk);
        self.add_rows(table, key_field_ids, decoded.rows, decoded.source, record_count).await?;
        self.stats.skipped += decoded.skipped as u64;
        self.stats.dead_letters += decoded.bad.len() as u64;
        // An epoch is stored only with an offset that moves. A slice that stops at its first record moves none, and its
        // epoch would set the next batch at odds with the table.
        if self.to.next.get(&slice.partition) != Some(&end) {
            self.to.set(&slice.partition, end, leader_epoch);
        }
        Ok(())
    }

    /// Adds the rows of so many `records`, and what they showed of their source. The caller moves [`Self::to`].
    pub async fn add_rows(
        &mut self,
        table: Option<&Table>,
        key_field_ids: &[i32],
        rows: Rows,
        source: Option<Arc<SourceProfile>>,
        records: u64,
    ) -> Result<()> {
        if let Some(profile) = source {
            self.profiles.insert(&rows.topic, profile);
        }
        if let Some(table) = table.filter(|_| rows.batch.num_rows() > 0 || rows.truncates) {
            let sink = match &mut self.rows {
                Some(sink) => sink,
                none => none.insert(open_sink(&self.context, table, key_field_ids)?),
            };
            sink.write(rows).await.inspect_err(blame_storage(&self.context))?;
        }
        self.stats.records += records;
        Ok(())
    }

    pub fn has_rows(&self) -> bool {
        self.rows.is_some()
    }

    pub async fn evolve(&mut self, table: &Table) -> Result<()> {
        match &mut self.rows {
            Some(sink) => sink.evolve(table).await.inspect_err(blame_storage(&self.context)),
            None => Ok(()),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.rows.as_ref().map_or(0, |sink| sink.memory_bytes())
            + self.dead_letters.as_ref().map_or(0, DeadLetters::memory_bytes)
    }

    /// Frees memory by writing out the rows or the dead letters, whichever take more.
    pub async fn shed(&mut self) -> Result<()> {
        let row_bytes = self.rows.as_ref().map_or(0, |sink| sink.memory_bytes());
        match (&mut self.rows, &mut self.dead_letters) {
            (_, Some(letters)) if letters.memory_bytes() > row_bytes => letters.shed().await,
            (Some(sink), _) => sink.shed().await.inspect_err(blame_storage(&self.context)),
            _ => Ok(()),
        }
    }

    /// Frees memory by writing out the rows, to files that are then closed.
    pub async fn shed_files(&mut self) -> Result<()> {
        match &mut self.rows {
            Some(sink) => sink.shed_files().await.inspect_err(blame_storage(&self.context)),
            None => Ok(()),
        }
    }

    fn check_error_rate(&self) -> Result<()> {
        let limit = self.context.config.max_error_rate;
        let records = self.stats.records;
        let bad = self.stats.dead_letters;
        match &self.first_error {
            Some(first) if records >= ERROR_RATE_SAMPLE && bad as f64 > limit * records as f64 => {
                Err(Error::permanent(format!(
                    "{bad} of {records} records are bad, which is more than max_error_rate {limit}; none was committed. The first is {first}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Commits the batch, and returns the table as it then is.
    ///
    /// An empty batch makes no snapshot but still checks the table's offsets, which is how a seek or a rollback is
    /// noticed. With `ddl_state`, the table must still have that, or the rows may be in a former shape.
    pub async fn commit(
        mut self,
        table: Option<Table>,
        ddl_state: Option<String>,
        earlier: &EarlierLetters,
    ) -> Result<Option<Table>, SessionError> {
        let mut pending = self.finish().await?;
        if let Some(expected) = ddl_state {
            pending.change = Box::new(AtDdlState { change: pending.change, expected, next: None });
        }
        let table = match table {
            Some(table) => Some(self.commit_to(&table, &mut *pending.change, earlier).await?),
            None => {
                self.commit_dead_letters(None).await?;
                self.advance_without_table().await.map(|()| None)?
            }
        };
        self.conclude(pending, table.as_ref()).await;
        Ok(table)
    }

    async fn commit_to(
        &mut self,
        table: &Table,
        change: &mut dyn Change,
        earlier: &EarlierLetters,
    ) -> Result<Table, SessionError> {
        let context = self.context.clone();
        let letters = &context.dead_letters();
        // A routed record may have both a letter and rows, so its letter is never withdrawn.
        let ranges = if context.config.route_by.is_none() && self.to.next != self.from.next {
            let none = LetterOffsets::new();
            let bad = self.dead_letters.as_ref().map_or(&none, |letters| &letters.offsets);
            earlier.to_withdraw(letters, table, [&self.from, &self.to], bad).await?
        } else {
            None
        };
        self.commit_dead_letters(Some(table)).await?;
        let withdraws = ranges.is_some();
        let to = &self.to.clone();
        let change = &mut WithCompleteThrough { change, log_ends: &context.log_ends, to };
        let table = self.commit_change(table, &mut Withdrawing { change, letters, ranges }).await?;
        if withdraws && let Err(error) = letters.remove_withdrawn(&table).await {
            tracing::warn!("dead letters whose records now have rows stay until the next commit: {error}");
        }
        Ok(table)
    }

    /// The first step of a commit: closes the batch's files.
    pub async fn finish(&mut self) -> Result<PendingCommit> {
        let closed = Instant::now();
        let queued = QueuedBatch::new(self.context.reporter.clone());
        let meter = self.rows.as_ref().map(|sink| sink.meter()).unwrap_or_default();
        let metered_before = meter.read().time();
        let mut change: Box<dyn Change> = match self.rows.take() {
            Some(sink) => sink.finish().await.inspect_err(blame_storage(&self.context))?,
            None => Box::new(NoRows { truncates: false }),
        };
        if !self.profiles.is_empty() {
            change = Box::new(WithProfiles { change, profiles: std::mem::take(&mut self.profiles) });
        }
        self.reserve(change.memory_bytes() + self.memory_bytes());
        Ok(PendingCommit { change, closed, meter, metered_before, _queued: queued })
    }

    /// The second step: checks that the records came from the right topics, and commits the bad ones.
    pub async fn commit_dead_letters(&mut self, table: Option<&Table>) -> Result<(), SessionError> {
        check_topic_ids(&self.context, &self.from, table.is_some()).await?;
        if let Some(letters) = self.dead_letters.take() {
            let edit = self.edit();
            let owner = table.filter(|_| self.context.config.route_by.is_none());
            let commit = letters.commit(owner.map(|owner| (owner, &edit)), self.began).await;
            SessionError::unless_done(commit.context("cannot commit dead letters")?, &self.to.next)?;
        }
        Ok(())
    }

    /// The third step: commits `change` with the batch's offsets.
    pub async fn commit_change(&mut self, table: &Table, change: &mut dyn Change) -> Result<Table, SessionError> {
        let edit = self.edit();
        let mut change = InSchema { change, known: table };
        let commit = self.context.committer.commit(table, &edit, &mut change, self.began).await?;
        SessionError::unless_done(commit, &self.to.next)
    }

    fn edit(&self) -> OffsetsEdit {
        OffsetsEdit::Advance { from: self.from.clone(), to: self.to.clone() }
    }

    /// The last step: reports the batch, and the `table` that its commit gave.
    pub async fn conclude(mut self, pending: PendingCommit, table: Option<&Table>) {
        let took = pending.closed.elapsed();
        let metered = pending.meter.read();
        if table.is_some() {
            self.context.publish(table).await;
        }
        if self.to.next == self.from.next {
            self.context.reporter.update(|status| status.batches.ignored += 1);
        } else {
            self.stats.spend(Phase::Commit, (took + pending.metered_before).saturating_sub(metered.time()));
            self.stats.add(&metered);
            self.report(took);
        }
    }

    /// Stores the offsets elsewhere, because no record has given a row yet and so there is no table: a route's in its
    /// routes table, and any other table's in the consumer group.
    async fn advance_without_table(&mut self) -> Result<(), SessionError> {
        let context = self.context.clone();
        if context.committer.load(&context.config.name).await?.is_some() {
            return Err(SessionError::Fenced(SessionFence::TableCreated));
        }
        // A step on the way to a cut is read again after a restart.
        if context.is_staging && self.to.cut.is_none() {
            return Ok(());
        }
        if context.config.routes_table.is_none() {
            context.report_offsets(&self.to, false);
            return Ok(context.retry_policy().until_done(|| context.group_offsets.flush()).await?);
        }
        if self.to.next != self.from.next {
            let edit = RoutesEdit::Empty(context.config.name.name.as_str().into(), self.to.clone());
            let commit = context.load_routes().await?.commit(&context.committer, &OffsetsEdit::Keep, edit).await?;
            SessionError::unless_done(commit, &self.to.next)?;
        }
        Ok(())
    }

    fn report(&self, took: Duration) {
        self.context.reporter.note_commit(self.stats.clone(), took, self.context.now());
        tracing::info!(records = self.stats.records, milliseconds = took.as_millis() as u64, "committed");
        if let Some(first) = &self.first_error {
            let bad = self.stats.dead_letters;
            let TableContext { config, worker, .. } = &*self.context;
            let table = &config.dead_letter_table;
            let advice = if config.route_by.is_none() && config.branch.is_none() && !worker.is_rebuilding {
                let replay = worker.repair_command("replay", config);
                format!(". {}Once the cause is mended: {replay}", self.context.alter_advice(first))
            } else {
                String::new()
            };
            tracing::warn!("{bad} bad records went to {table}; the first is {first}{advice}");
        }
    }
}

/// A batch's change, and the clocks of its commit.
pub struct PendingCommit {
    pub change: Box<dyn Change>,
    closed: Instant,
    meter: Meter,
    metered_before: Duration,
    _queued: QueuedBatch,
}

/// Counts a closed batch as queued until its commit ends or is dropped.
struct QueuedBatch(TableReporter);

impl QueuedBatch {
    fn new(reporter: TableReporter) -> Self {
        reporter.update(|status| {
            status.batches.created += 1;
            status.batches.queued += 1;
        });
        Self(reporter)
    }
}

impl Drop for QueuedBatch {
    fn drop(&mut self) {
        self.0.update(|status| status.batches.queued -= 1);
    }
}

fn open_sink(context: &TableContext, table: &Table, key_field_ids: &[i32]) -> Result<Box<dyn Sink>> {
    let TableContext { config, committer, worker, encoding_plans, .. } = context;
    choice::open(table, key_field_ids, config, committer, &worker.indexes, encoding_plans)
}

/// Reports a sink's error as a failure of storage, the only service that it calls. Its successes are not reported,
/// as it may only have buffered.
fn blame_storage(context: &TableContext) -> impl Fn(&Error) {
    move |error| context.committer.observe(Service::Storage, Some(error))
}

/// Fails if a topic was created again. If its id is still the one from before the batch was read, all of the batch
/// came from that topic.
async fn check_topic_ids(context: &TableContext, from: &Offsets, table_exists: bool) -> Result<()> {
    for name in from.topic_ids.keys() {
        let look_up = || async {
            match context.worker.cluster.describe(name).await {
                // The batch is all that is left of a deleted topic.
                Err(error) if error.is_not_found() => Ok(None),
                described => described.map(|topic| topic.id),
            }
        };
        let id = context.retry_policy().until_done(look_up).await?;
        check_topic_id(from, name, id.as_deref()).map_err(|loss| context.explain_loss(&loss, table_exists))?;
    }
    Ok(())
}
