//! Writes rows to many partitions within bounded memory, by deciding whose rows are encoded when.
//!
//! A partition's rows wait as Arrow until there are enough to choose their encodings by. It then opens a row group,
//! and encodes rows as they come, which takes a fraction of the memory. A partition with few rows writes a whole row
//! group at once, when its file closes or memory runs short.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::Schema;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::Struct;
use indexmap::IndexMap;
use itertools::Itertools;

use super::context::WriterContext;
use super::copy::{self, CopySource};
use super::encoding_plan::SharedEncodingPlans;
use super::format::ParquetFormat;
use super::partition_writer::{Flush, PartitionWriter, STEP_BYTES, WrittenFile};
use super::queue::{RowQueue, worthwhile_count};
use crate::runtime::{Context, Error, Result, cpu};
use crate::table::partition::{PartitionRows, split, usable_spec};
use crate::table::snapshot::{LiveFile, check_writable};
use crate::table::{ContentFile, Table, batches};

const MIB: usize = 1 << 20;

type PartitionId = Box<[u8]>;
type PartitionWriters = IndexMap<PartitionId, PartitionWriter>;

/// The thresholds at which a writer acts. Sizes are Arrow bytes.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// Rows are split by partition once this many bytes have arrived, so that each partition gets more than a few.
    pub unsplit: usize,
    /// A partition with this many bytes opens a row group, unless too many files are open.
    pub busy: usize,
    /// With this many it does so in any case, and another partition's file gives way.
    pub waiting: usize,
    /// The smallest row group that is worth keeping a file open for.
    pub row_group: usize,
    pub open_files: usize,
}

const LIMITS: Limits = Limits { unsplit: STEP_BYTES, busy: 4 * MIB, waiting: 64 * MIB, row_group: MIB, open_files: 64 };
const UNCOPIED_BYTES: usize = 64 << 10;
const CONCURRENT_FLUSHES: usize = 16;

/// Writes rows to the table's partitions, in its current schema and default partition spec.
///
/// To learn where rows land, make it [`Self::with_echo`], and collect the files with
/// [`Self::take_finished`], after [`Self::close_files`] if all are needed now.
pub struct DataWriter {
    context: Arc<WriterContext>,
    pub(super) limits: Limits,
    unsplit: RowQueue,
    /// The partitions that have waiting rows or an open file.
    partitions: PartitionWriters,
    /// The memory of all partitions, with their pools.
    partition_bytes: usize,
    pools: Vec<SharedBatch>,
    finished: Vec<WrittenFile>,
    finished_bytes: usize,
    entry_bytes: usize,
    /// How many of the written rows are in no finished file yet.
    unfinished_rows: u64,
}

/// A batch that holds rows of many partitions. It is freed once all of those have been written.
struct SharedBatch {
    rows: Weak<RecordBatch>,
    bytes: usize,
}

impl DataWriter {
    pub fn new(table: &Table) -> Result<Self> {
        Self::open(table, ParquetFormat::data(table)?, None, LIMITS)
    }

    /// As [`Self::new`], for one of several tables with similar rows.
    pub fn sharing(table: &Table, encoding_plans: &SharedEncodingPlans) -> Result<Self> {
        let mut format = ParquetFormat::data(table)?;
        format.plan.share(encoding_plans, format.parquet.columns().iter().map(|column| column.path().string()));
        Self::open(table, format, None, LIMITS)
    }

    /// Makes a writer for rows as [`super::read_for_rewrite`] returns them. If all are of one `partition`, it keeps
    /// to about `memory_bytes` without [`Self::shed`].
    pub fn for_rewrite(table: &Table, partition: Option<Struct>, memory_bytes: usize) -> Result<Self> {
        let mut format = ParquetFormat::rewritten(table)?;
        format.row_group_bytes = format.row_group_bytes.min(memory_bytes / 3);
        format.row_group_memory_bytes = memory_bytes / 2;
        Self::open(table, format, partition, Limits { waiting: memory_bytes / 3 * 2, ..LIMITS })
    }

    fn open(table: &Table, format: ParquetFormat, partition: Option<Struct>, limits: Limits) -> Result<Self> {
        check_writable(table)?;
        usable_spec(table, table.metadata.default_partition_spec_id())?;
        let table = table.clone();
        let entry_bytes = format.entry_bytes();
        let format = Arc::new(format);
        Ok(Self {
            context: Arc::new(WriterContext { table, format, echo: Vec::new(), keeps_copies: false, partition }),
            limits,
            unsplit: RowQueue::default(),
            partitions: PartitionWriters::new(),
            partition_bytes: 0,
            pools: Vec::new(),
            finished: Vec::new(),
            finished_bytes: 0,
            entry_bytes,
            unfinished_rows: 0,
        })
    }

    /// Makes each [`WrittenFile`] carry these columns of its rows. They are indexes into the written
    /// batches, which may have further columns after the table's: those are echoed, never stored.
    pub fn with_echo(mut self, columns: Vec<usize>) -> Self {
        Arc::make_mut(&mut self.context).echo = columns;
        self
    }

    /// Spends the table's compression level on every column that it makes smaller, however little.
    pub fn prefer_smallest(&self) {
        self.context.format.plan.prefer_smallest();
    }

    /// Keeps the rows of tiny files in memory too, for a compaction that is likely to read them soon. An unpartitioned
    /// table has too few files for that to matter.
    pub fn with_copies(mut self) -> Self {
        let is_partitioned = !self.context.table.metadata.default_partition_spec().is_unpartitioned();
        Arc::make_mut(&mut self.context).keeps_copies = is_partitioned;
        self
    }

    /// Adds rows. Those of one partition keep their order. A required column may be marked nullable, if it holds no
    /// null.
    pub async fn write(&mut self, rows: RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let stored = self.context.format.arrow.fields();
        let fields = stored.iter().chain(rows.schema_ref().fields().iter().skip(stored.len()));
        let rows = RecordBatch::try_new(Arc::new(Schema::new(fields.cloned().collect_vec())), rows.columns().to_vec())
            .context(format_args!("rows do not fit table {}", self.context.table.name))?;
        self.unfinished_rows += rows.num_rows() as u64;
        self.unsplit.push(batches::share_nulls(rows)?);
        if self.unsplit.bytes() < self.limits.unsplit {
            return Ok(());
        }
        self.distribute().await?;
        self.encode_due().await
    }

    /// Whether [`Self::copy`] may take `file`, as far as its manifest entry tells.
    pub fn may_copy(&self, file: &LiveFile) -> bool {
        self.context.partition.is_some() && copy::is_suited(&self.context, file.file())
    }

    /// Adds all rows of `file` without decoding or echoing them, and returns the location of the file that they
    /// join. Returns `None` if they must be written instead.
    pub async fn copy(&mut self, file: &LiveFile) -> Result<Option<String>> {
        let Some(partition) = self.context.partition.clone().filter(|_| self.may_copy(file)) else {
            return Ok(None);
        };
        let Some(original) = CopySource::open(&self.context, file).await? else {
            return Ok(None);
        };
        let key = PartitionId::default();
        self.distribute().await?;
        self.flush(vec![(key.clone(), Flush::EndRowGroup)]).await?;
        let written = self.partitions.get(&key).map_or(0, PartitionWriter::bytes_written);
        let percent = |bytes: usize| bytes / (self.context.format.file_bytes / 100).max(1);
        match (percent(written), percent(written + file.file().file_size_in_bytes() as usize)) {
            (_, ..115) => {}
            (80.., _) => self.flush(vec![(key.clone(), Flush::CloseFile)]).await?,
            _ => return Ok(None),
        }
        self.unfinished_rows += file.file().record_count();
        let writer = self.partitions.entry(key.clone()).or_insert_with(|| PartitionWriter::new(partition));
        let location = writer.copy(&self.context, &original).await?;
        // Closes the file if it is full.
        self.flush(vec![(key, Flush::EndRowGroup)]).await?;
        Ok(Some(location))
    }

    /// Returns each open file's location, with the echoed columns of the rows that it got since the last call. The
    /// rest comes with the finished file.
    pub fn take_echoes(&mut self) -> Vec<(String, Vec<RecordBatch>)> {
        let echoes = self.partitions.values_mut().filter_map(PartitionWriter::take_echo).collect();
        self.count_partition_bytes();
        echoes
    }

    /// The writer's memory, including the finished files that are not taken yet, and the manifest entry that each
    /// partition with unfinished rows will become.
    pub fn memory_bytes(&self) -> usize {
        self.unsplit.bytes() + self.partition_bytes + self.partitions.len() * self.entry_bytes + self.finished_bytes
    }

    /// Frees a good part of its memory, by writing out the largest partitions, or all those that
    /// share the pools if these are the larger part.
    pub async fn shed(&mut self) -> Result<()> {
        self.distribute().await?;
        let mut spare_files = self.limits.open_files.saturating_sub(self.open_files().count());
        let mut to_free = self.partition_bytes.div_ceil(2);
        let mut flushes = Vec::new();
        let empties_pools = self.pool_bytes() >= to_free;
        for (key, writer) in self.partitions.iter().sorted_by_cached_key(|(_, writer)| Reverse(writer.own_bytes())) {
            let is_due = if empties_pools { writer.waiting.pooled_bytes() > 0 } else { to_free > 0 };
            if !is_due {
                continue;
            }
            let has_row_group = writer.row_bytes() >= self.limits.row_group.max(writer.file_bytes());
            let stays_open = has_row_group && (writer.has_file() || spare_files > 0);
            spare_files -= usize::from(stays_open && !writer.has_file());
            to_free = to_free.saturating_sub(writer.own_bytes() - if stays_open { writer.file_bytes() } else { 0 });
            flushes.push((key.clone(), if stays_open { Flush::EndRowGroup } else { Flush::CloseFile }));
        }
        self.flush(flushes).await
    }

    /// Puts every row written so far in a finished file. Later rows go to new files.
    pub async fn close_files(&mut self) -> Result<()> {
        self.distribute().await?;
        self.flush(self.partitions.keys().map(|key| (key.clone(), Flush::CloseFile)).collect()).await?;
        // A call that failed, or was dropped half way, took rows with it.
        if self.unfinished_rows > 0 {
            return Err(Error::outage(format!("a write to table {} was interrupted", self.context.table.name)));
        }
        Ok(())
    }

    /// Takes the files finished since the last call. Those of one partition are in the order of their rows.
    pub fn take_finished(&mut self) -> Vec<WrittenFile> {
        self.finished_bytes = 0;
        std::mem::take(&mut self.finished)
    }

    /// Closes all files, and returns those that are not taken yet.
    pub async fn finish(mut self) -> Result<Vec<ContentFile>> {
        self.close_files().await?;
        Ok(self.take_finished().into_iter().map(|written| written.file).collect())
    }

    pub(super) fn open_files(&self) -> impl Iterator<Item = (&PartitionId, &PartitionWriter)> {
        self.partitions.iter().filter(|(_, writer)| writer.has_file())
    }

    async fn distribute(&mut self) -> Result<()> {
        if self.unsplit.is_empty() {
            return Ok(());
        }
        let (rows, _) = self.unsplit.take(usize::MAX);
        let context = self.context.clone();
        let mut partitions = std::mem::take(&mut self.partitions);
        let pools;
        (self.partitions, pools) =
            cpu::run(move || distribute(&context, rows, &mut partitions).map(|pools| (partitions, pools))).await?;
        self.pools.extend(pools);
        self.count_partition_bytes();
        Ok(())
    }

    async fn encode_due(&mut self) -> Result<()> {
        let least = |writer: &PartitionWriter| {
            if writer.has_row_group() { self.limits.unsplit / 2 } else { self.limits.busy }.max(1)
        };
        let due = self.partitions.iter().filter(|(_, writer)| writer.waiting.bytes() >= least(writer));
        for (key, waiting) in due.map(|(key, writer)| (key.clone(), writer.waiting.bytes())).collect_vec() {
            // Its own file may have given way since, which wrote its rows.
            if !self.partitions.contains_key(&key) {
                continue;
            }
            match self.file_to_give_way(&key) {
                Some(_) if waiting < self.limits.waiting => continue,
                Some(idlest) => self.flush(vec![(idlest, Flush::CloseFile)]).await?,
                None => {}
            }
            self.flush(vec![(key, Flush::KeepRowGroup)]).await?;
        }
        Ok(())
    }

    /// Returns the partition whose file must close before `key` may open one, if too many are open.
    fn file_to_give_way(&self, key: &PartitionId) -> Option<PartitionId> {
        let others = || self.open_files().filter(|(other, _)| *other != key);
        let (idlest, _) = others().min_by_key(|(_, writer)| writer.waiting.bytes())?;
        (others().count() >= self.limits.open_files).then(|| idlest.clone())
    }

    async fn flush(&mut self, flushes: Vec<(PartitionId, Flush)>) -> Result<()> {
        let mut jobs = Vec::new();
        for (key, flush) in flushes {
            jobs.extend(self.partitions.swap_remove(&key).map(|writer| (key, flush, writer)));
        }
        let context = self.context.clone();
        let run = move |(key, flush, mut writer): (PartitionId, Flush, PartitionWriter)| {
            let context = context.clone();
            async move { writer.flush(&context, flush).await.map(|files| (key, writer, files)) }
        };
        let mut done = stream::iter(jobs).map(run).buffer_unordered(CONCURRENT_FLUSHES);
        while let Some((key, writer, files)) = done.try_next().await? {
            files.into_iter().for_each(|written| self.keep(written));
            if writer.has_file() {
                self.partitions.insert(key, writer);
            }
        }
        self.count_partition_bytes();
        Ok(())
    }

    fn keep(&mut self, written: WrittenFile) {
        self.unfinished_rows -= written.file.file.record_count();
        self.finished_bytes += written.echo_bytes + written.file.pending_bytes();
        self.finished.push(written);
    }

    fn count_partition_bytes(&mut self) {
        self.pools.retain(|pool| pool.rows.strong_count() > 0);
        self.partition_bytes =
            self.partitions.values().map(PartitionWriter::own_bytes).sum::<usize>() + self.pool_bytes();
    }

    fn pool_bytes(&self) -> usize {
        self.pools.iter().map(|pool| pool.bytes).sum()
    }
}

/// Adds each of `rows` to its partition's queue. Returns the pools of those that are too scattered for batches of
/// their own.
fn distribute(
    context: &WriterContext,
    rows: Vec<RecordBatch>,
    partitions: &mut PartitionWriters,
) -> Result<Vec<SharedBatch>> {
    let metadata = &context.table.metadata;
    let is_unpartitioned = metadata.default_partition_spec().fields().is_empty();
    if let Some(partition) = context.partition.clone().or_else(|| is_unpartitioned.then(Struct::empty)) {
        let writer = partitions.entry(PartitionId::default()).or_insert_with(|| PartitionWriter::new(partition));
        for (is_large, alike) in &rows.into_iter().chunk_by(is_worth_keeping) {
            let rows = if is_large { alike.collect() } else { batches::merge(alike.collect())? };
            rows.into_iter().for_each(|rows| writer.waiting.push(rows));
        }
        return Ok(Vec::new());
    }
    let split = |rows: &RecordBatch| split(metadata.default_partition_spec(), metadata.current_schema(), rows);
    // A backlog comes in large batches of one partition each, which need no copy.
    let mut rest = VecDeque::from(rows);
    while let Some(rows) = rest.front().filter(|rows| is_worth_keeping(rows))
        && let Ok(group) = split(rows)?.into_iter().exactly_one()
    {
        partitions.entry(group.key).or_insert_with(|| PartitionWriter::new(group.partition)).waiting.push(rows.clone());
        rest.pop_front();
    }
    let mut pools = Vec::new();
    for rows in batches::merge(rest.into())? {
        pools.extend(scatter(&rows, split(&rows)?, partitions)?);
    }
    Ok(pools)
}

/// Whether a batch is so large that merging it with others would save little.
fn is_worth_keeping(rows: &RecordBatch) -> bool {
    batches::memory_bytes(rows) >= UNCOPIED_BYTES + batches::overhead_bytes(rows)
}

/// Adds each of the `groups` of `rows` to its partition's queue. Returns the pool of the small ones.
fn scatter(
    rows: &RecordBatch,
    groups: Vec<PartitionRows>,
    partitions: &mut PartitionWriters,
) -> Result<Option<SharedBatch>> {
    let is_whole = groups.len() == 1;
    let least = if is_whole { 0 } else { worthwhile_count(rows) };
    let (large, small): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| group.rows.len() >= least);
    for group in large {
        let share = if is_whole { rows.clone() } else { batches::take(rows, &group.rows)? };
        partitions.entry(group.key).or_insert_with(|| PartitionWriter::new(group.partition)).waiting.push(share);
    }
    if small.is_empty() {
        return Ok(None);
    }
    let scattered = UInt32Array::from_iter_values(small.iter().flat_map(|group| group.rows.values()).copied());
    let pool = Arc::new(batches::take(rows, &scattered)?);
    let row_bytes = batches::memory_bytes(&pool).div_ceil(pool.num_rows());
    let mut first = 0;
    let mut bytes = 0;
    for group in small {
        let writer = partitions.entry(group.key).or_insert_with(|| PartitionWriter::new(group.partition));
        bytes += writer.waiting.pick(&pool, first..first + group.rows.len(), row_bytes);
        first += group.rows.len();
    }
    Ok(Some(SharedBatch { rows: Arc::downgrade(&pool), bytes }))
}
