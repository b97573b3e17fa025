//! Writes the rows of one partition to files of the target size. At most one of its files is open at a time.

use arrow::array::RecordBatch;
use iceberg::spec::Struct;

use super::context::WriterContext;
use super::copy::CopySource;
use super::encoder::ParquetEncoder;
use super::queue::RowQueue;
use crate::runtime::{Context, Result, cpu};
use crate::table::naming::{FileKind, new_location};
use crate::table::storage::Upload;
use crate::table::{ContentFile, batches};

/// How many Arrow bytes are encoded at a time into a row group that stays open.
pub const STEP_BYTES: usize = 4 << 20;
/// No copy is kept of a file with more Arrow bytes than this, which take longer to decode than the file to open.
const TINY_FILE_BYTES: usize = 32 << 10;

/// A finished data file.
pub struct WrittenFile {
    pub file: ContentFile,
    /// The columns named in [`super::DataWriter::with_echo`], for every row of the file, in its order.
    pub echo: Vec<RecordBatch>,
    pub(super) echo_bytes: usize,
}

/// How far to go once the waiting rows are encoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flush {
    KeepRowGroup,
    EndRowGroup,
    CloseFile,
}

/// One partition's waiting rows and open file.
pub struct PartitionWriter {
    partition: Struct,
    pub waiting: RowQueue,
    file: Option<Box<OpenFile>>,
}

/// Rows that are encoded together, and their size as Arrow.
#[derive(Default)]
struct Step {
    rows: Vec<RecordBatch>,
    bytes: usize,
    ends_row_group: bool,
}

struct OpenFile {
    location: String,
    encoder: ParquetEncoder,
    upload: Upload,
    echo: Vec<RecordBatch>,
    echo_bytes: usize,
}

impl PartitionWriter {
    pub fn new(partition: Struct) -> Self {
        Self { partition, waiting: RowQueue::default(), file: None }
    }

    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn has_row_group(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.encoder.has_row_group())
    }

    /// The memory that [`Flush::EndRowGroup`] would free.
    pub fn row_bytes(&self) -> usize {
        self.waiting.bytes() + self.file.as_ref().map_or(0, |file| file.encoder.row_group_bytes())
    }

    /// The memory that only [`Flush::CloseFile`] would free.
    pub fn file_bytes(&self) -> usize {
        self.file.as_ref().map_or(0, |file| file.upload.memory_bytes() + file.encoder.footer_bytes() + file.echo_bytes)
    }

    /// The partition's memory, without its rows in batches that it shares with other partitions.
    pub fn own_bytes(&self) -> usize {
        self.row_bytes() + self.file_bytes() - self.waiting.pooled_bytes()
    }

    /// The size of the open file so far.
    pub fn bytes_written(&self) -> usize {
        self.file.as_ref().map_or(0, |file| file.encoder.bytes_written())
    }

    /// Returns the open file's location, and the echoed columns of the rows that it got since the last call.
    pub fn take_echo(&mut self) -> Option<(String, Vec<RecordBatch>)> {
        let file = self.file.as_mut()?;
        file.echo_bytes = 0;
        Some((file.location.clone(), std::mem::take(&mut file.echo)))
    }

    /// Appends the row groups of `original` to the open file, which must have no row group open. Returns that
    /// file's location.
    pub async fn copy(&mut self, context: &WriterContext, original: &CopySource) -> Result<String> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => Box::new(OpenFile::create(context)?),
        };
        for index in 0..original.row_groups() {
            let row_group = original.row_group(&context.table, index).await?;
            let mut encoder = file.encoder;
            let copied = cpu::run(move || encoder.copy(row_group).map(|()| encoder));
            file.encoder = copied.await.context(format_args!("writing {}", file.location))?;
            file.upload.write(file.encoder.take_output()).await?;
        }
        Ok(self.file.insert(file).location.clone())
    }

    /// Encodes all waiting rows, and returns the files that this completed.
    pub async fn flush(&mut self, context: &WriterContext, flush: Flush) -> Result<Vec<WrittenFile>> {
        if self.waiting.pooled_bytes() > 0 {
            let waiting = std::mem::take(&mut self.waiting);
            self.waiting = cpu::run_sized(waiting.bytes(), move || waiting.gather()).await?;
        }
        let mut written = Vec::new();
        while !self.waiting.is_empty() || self.file.is_some() {
            let file = match self.file.take() {
                Some(file) => *file,
                None => OpenFile::create(context)?,
            };
            let step = self.next_step(&file, flush);
            let done = self.waiting.is_empty();
            if done && flush == Flush::CloseFile {
                written.push(file.close(context, step, self.partition.clone()).await?);
                break;
            }
            let file = file.write(context, step).await?;
            if file.encoder.is_full() {
                written.push(file.close(context, Step::default(), self.partition.clone()).await?);
            } else {
                self.file = Some(Box::new(file));
            }
            if done {
                break;
            }
        }
        Ok(written)
    }

    fn next_step(&mut self, file: &OpenFile, flush: Flush) -> Step {
        let stays_open = flush == Flush::KeepRowGroup;
        let room = file.encoder.room();
        let wanted = if stays_open { self.waiting.bytes().min(STEP_BYTES) } else { self.waiting.bytes() };
        let (rows, bytes) = self.waiting.take(wanted.min(room));
        Step { rows, bytes, ends_row_group: !stays_open || wanted >= room }
    }
}

impl Step {
    /// Returns the rows in the table's columns alone, if the writer keeps copies and they are one tiny batch.
    fn tiny_copy(&self, context: &WriterContext) -> Result<Option<RecordBatch>> {
        match self.rows.as_slice() {
            [rows] if context.keeps_copies && batches::memory_bytes(rows) <= TINY_FILE_BYTES => {
                let schema = context.format.arrow.clone();
                let columns = rows.columns()[..schema.fields().len()].to_vec();
                Ok(Some(RecordBatch::try_new(schema, columns)?))
            }
            _ => Ok(None),
        }
    }
}

impl OpenFile {
    fn create(context: &WriterContext) -> Result<Self> {
        let location = new_location(&context.table, FileKind::Data);
        let upload = context.table.storage.upload(&location)?;
        Ok(Self {
            location,
            encoder: ParquetEncoder::new(context.format.clone())?,
            upload,
            echo: Vec::new(),
            echo_bytes: 0,
        })
    }

    fn note_echo(&mut self, context: &WriterContext, rows: &[RecordBatch]) -> Result<()> {
        for rows in rows.iter().filter(|_| !context.echo.is_empty()) {
            let echo = rows.project(&context.echo)?;
            self.echo_bytes += slice_bytes(&echo)? + batches::overhead_bytes(&echo);
            self.echo.push(echo);
        }
        Ok(())
    }

    async fn write(mut self, context: &WriterContext, step: Step) -> Result<Self> {
        self.note_echo(context, &step.rows)?;
        let mut encoder = self.encoder;
        let encoded = cpu::run(move || encoder.encode(step.rows, step.bytes, step.ends_row_group).map(|()| encoder));
        self.encoder = encoded.await.context(format_args!("writing {}", self.location))?;
        let output = self.encoder.take_output();
        if !output.is_empty() {
            self.upload.write(output).await?;
        }
        Ok(self)
    }

    /// Ends the file with the rows of `last`.
    async fn close(mut self, context: &WriterContext, last: Step, partition: Struct) -> Result<WrittenFile> {
        self.note_echo(context, &last.rows)?;
        let Self { location, mut encoder, upload, echo, echo_bytes } = self;
        let copy = last.tiny_copy(context)?;
        let bytes = last.bytes + encoder.row_group_bytes() + encoder.closing_bytes();
        let finish = move || encoder.encode(last.rows, last.bytes, true).and_then(|()| encoder.finish());
        let (rest, mut file) = cpu::run_sized(bytes, finish).await.context(format_args!("writing {location}"))?;
        upload.finish(vec![rest]).await?;
        let spec_id = context.table.metadata.default_partition_spec_id();
        file.file_path = location.into();
        file.partition = partition;
        let whole_copy = copy.filter(|rows| rows.num_rows() as u64 == file.record_count());
        context.table.recent_files.note_written(&file.file_path, whole_copy);
        let file = ContentFile { spec_id, file };
        Ok(WrittenFile { file, echo, echo_bytes })
    }
}

/// The size of the rows alone, without the rest of the buffers that they are a slice of.
fn slice_bytes(rows: &RecordBatch) -> Result<usize> {
    rows.columns().iter().map(|column| Ok(column.to_data().get_slice_memory_size()?)).sum()
}
