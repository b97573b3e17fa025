//! Encodes Arrow rows as the bytes of one Parquet file. It does no I/O, and runs on the CPU pool.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use bytes::Bytes;
use parquet::file::writer::SerializedFileWriter;
use rayon::prelude::*;

use super::column::{ColumnChunk, ColumnSettings, HUGE_VALUE_BYTES, OpenColumn, has_huge_value};
use super::copy::{CopiedChunk, RowGroup};
use super::format::ParquetFormat;
use super::metrics;
use crate::runtime::{Error, Result};
use crate::table::batches::is_absent;
use crate::table::manifest::DataFile;

/// Fewer Arrow bytes than this are encoded sooner than another thread wakes.
const PARALLEL_BYTES: usize = 128 << 10;
/// The memory that a finished column chunk holds until the footer is written.
const FOOTER_BYTES_PER_CHUNK: usize = 1 << 10;
/// How much of a row group's estimated size may be pages that are not compressed yet.
const UNCOMPRESSED_BYTES: usize = 32 << 20;

/// Writes one Parquet file to memory, a row group at a time, with its columns in parallel.
pub struct ParquetEncoder {
    format: Arc<ParquetFormat>,
    file: SerializedFileWriter<Vec<u8>>,
    /// The columns of the open row group. Empty between row groups.
    columns: Vec<OpenColumn>,
    /// The Arrow bytes that went into the open row group.
    open_input: usize,
    /// The Arrow bytes that went into the finished row groups.
    finished_input: usize,
    /// The bytes of the file that were copied, and so say nothing of how well rows compress.
    copied: usize,
    copied_footer: usize,
    nans: HashMap<i32, u64>,
}

/// Some rows, as the arrays of each top-level column. A column that is not encoded has none.
type Arrays = Vec<Vec<ArrayRef>>;

impl ParquetEncoder {
    pub fn new(format: Arc<ParquetFormat>) -> Result<Self> {
        let file = SerializedFileWriter::new(Vec::new(), format.parquet.root_schema_ptr(), format.properties.clone())?;
        Ok(Self {
            format,
            file,
            columns: Vec::new(),
            open_input: 0,
            finished_input: 0,
            copied: 0,
            copied_footer: 0,
            nans: HashMap::new(),
        })
    }

    /// Adds `rows`, which take `bytes` as Arrow, to the open row group. Rows with a huge value get a row
    /// group of their own, and are freed before it is compressed.
    pub fn encode(&mut self, rows: Vec<RecordBatch>, bytes: usize, mut ends: bool) -> Result<()> {
        let is_huge = |array: &ArrayRef| {
            array.get_buffer_memory_size() >= HUGE_VALUE_BYTES && !is_absent(array) && has_huge_value(&array.to_data())
        };
        let has_huge_value = rows.iter().flat_map(RecordBatch::columns).any(is_huge);
        if has_huge_value {
            self.encode(Vec::new(), 0, true)?;
            ends = true;
        }
        if rows.is_empty() && self.columns.is_empty() {
            return Ok(());
        }
        self.open_input += bytes;
        let mut arrays = vec![Vec::new(); self.format.arrow.fields().len()];
        for rows in rows {
            metrics::count_nans(&self.format.leaves, &rows, &mut self.nans)?;
            arrays.iter_mut().zip(rows.columns()).for_each(|(arrays, array)| arrays.push(array.clone()));
        }
        let is_parallel = self.open_input >= PARALLEL_BYTES;
        self.open_columns(&arrays, ends, is_parallel)?;
        if !has_huge_value {
            self.revise_efforts(&arrays)?;
        }
        let chunks = self.write_columns(arrays, ends, is_parallel)?;
        if ends { self.end_row_group(chunks) } else { Ok(()) }
    }

    /// Appends another file's row group as it is. No row group may be open.
    pub fn copy(&mut self, original: RowGroup) -> Result<()> {
        let RowGroup { chunks, lineage, nans, footer_bytes } = original;
        self.copied_footer += footer_bytes;
        self.add_nans(nans);
        let mut arrays = vec![Vec::new(); self.format.arrow.fields().len() - lineage.len()];
        arrays.extend(lineage);
        self.open_columns(&arrays, true, false)?;
        let encoded = self.write_columns(arrays, true, false)?;
        let before = self.file.bytes_written();
        let copied_bytes = chunks.iter().map(|(_, close)| close.bytes_written);
        let bytes: u64 = copied_bytes.chain(encoded.iter().map(|(_, close)| close.bytes_written)).sum();
        self.file.inner_mut().reserve(bytes as usize);
        let mut row_group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|(pages, close)| row_group.append_column(&pages, close))?;
        encoded.into_iter().try_for_each(|(pages, close)| row_group.append_column(&pages, close))?;
        row_group.close()?;
        self.copied += self.file.bytes_written() - before;
        Ok(())
    }

    /// Adds `rows` to a row group whose other columns will be copied. They have the top-level columns `indexes`.
    pub fn encode_some(&mut self, indexes: &[usize], rows: &RecordBatch) -> Result<()> {
        metrics::count_nans(&self.format.leaves, rows, &mut self.nans)?;
        let mut arrays = vec![Vec::new(); self.format.arrow.fields().len()];
        for (&index, array) in indexes.iter().zip(rows.columns()) {
            let field = self.format.arrow.field(index);
            if !array.data_type().equals_datatype(field.data_type()) {
                return Err(Error::permanent(format!(
                    "column `{}` is not of type {}",
                    field.name(),
                    field.data_type()
                )));
            }
            arrays[index].push(array.clone());
        }
        self.open_columns(&arrays, false, false)?;
        self.revise_efforts(&arrays)?;
        self.write_columns(arrays, false, false).map(drop)
    }

    /// Ends that row group. `copies` has an entry for each Parquet column, which is `None` for those that were encoded.
    pub fn end_with_copies(&mut self, copies: Vec<Option<CopiedChunk>>) -> Result<()> {
        let encoded = self.write_columns(Arrays::new(), true, false)?;
        let copied_bytes = copies.iter().flatten().map(|(_, close)| close.bytes_written);
        let bytes: u64 = copied_bytes.chain(encoded.iter().map(|(_, close)| close.bytes_written)).sum();
        self.file.inner_mut().reserve(bytes as usize);
        let mut encoded = encoded.into_iter();
        let mut row_group = self.file.next_row_group()?;
        for copy in copies {
            match copy {
                Some((pages, close)) => row_group.append_column(&pages, close)?,
                None => {
                    encoded.next().into_iter().try_for_each(|(pages, close)| row_group.append_column(&pages, close))?
                }
            }
        }
        row_group.close()?;
        Ok(())
    }

    /// Counts the NaNs of columns that are copied, by field id.
    pub fn add_nans(&mut self, nans: impl IntoIterator<Item = (i32, u64)>) {
        nans.into_iter().for_each(|(id, count)| *self.nans.entry(id).or_default() += count);
    }

    /// The file's size so far. It leaves out the open row group, and includes what copied ones will add to the
    /// footer.
    pub fn bytes_written(&self) -> usize {
        self.file.bytes_written() + self.copied_footer
    }

    /// Opens a row group with the columns that `arrays` has, unless one is open. If it `ends`, it gets no other rows.
    fn open_columns(&mut self, arrays: &Arrays, ends: bool, is_parallel: bool) -> Result<()> {
        if !self.columns.is_empty() {
            return Ok(());
        }
        let format = &*self.format;
        let arrays_of = |leaf| &arrays[format.parquet.get_column_root_idx(leaf)];
        let leaves = (0..format.leaves.len()).filter(|&leaf| !arrays_of(leaf).is_empty()).collect();
        let open = |leaf| OpenColumn::new(format, leaf, ColumnSettings::choose(format, leaf, arrays_of(leaf), ends));
        self.columns = map_each(leaves, is_parallel, open)?;
        Ok(())
    }

    /// Tries the first rows of `arrays` at several levels of compression, if that is due.
    fn revise_efforts(&self, arrays: &Arrays) -> Result<()> {
        let format = &*self.format;
        let rows = arrays.iter().map(|arrays| arrays.iter().map(|array| array.len()).sum()).max();
        let Some(sample_rows) = rows.and_then(|rows| format.plan.count(rows)) else {
            return Ok(());
        };
        let trial = |column: &OpenColumn| {
            let arrays = &arrays[format.parquet.get_column_root_idx(column.leaf)];
            let (page, rows) = column.sample(format, arrays, sample_rows)?;
            format.plan.try_page(column.leaf, &page, rows)
        };
        format.plan.revise(&map_each(self.columns.iter().collect(), true, trial)?);
        Ok(())
    }

    /// Adds `arrays` to the open columns, and frees each. Returns the finished chunks if the row group `ends`.
    fn write_columns(&mut self, arrays: Arrays, ends: bool, is_parallel: bool) -> Result<Vec<ColumnChunk>> {
        let format = &*self.format;
        let efforts = format.plan.efforts();
        let with_arrays = |column: OpenColumn| {
            let arrays = arrays.get(format.parquet.get_column_root_idx(column.leaf)).cloned().unwrap_or_default();
            (column, arrays)
        };
        let jobs = self.columns.drain(..).map(with_arrays).collect();
        drop(arrays);
        let write = |(mut column, arrays): (OpenColumn, Vec<ArrayRef>)| {
            column.effort = efforts[column.leaf];
            arrays.into_iter().try_for_each(|array| column.write(format, &array)).map(|()| column)
        };
        if ends {
            self.columns = Vec::new();
            return map_each(jobs, is_parallel, |job| write(job)?.close(format));
        }
        self.columns = map_each(jobs, is_parallel, write)?;
        Ok(Vec::new())
    }

    fn end_row_group(&mut self, chunks: Vec<ColumnChunk>) -> Result<()> {
        self.finished_input += std::mem::take(&mut self.open_input);
        self.file.inner_mut().reserve(chunks.iter().map(|(pages, _)| pages.len()).sum());
        let mut row_group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|(pages, close)| row_group.append_column(&pages, close))?;
        row_group.close()?;
        Ok(())
    }

    /// Takes the bytes that are ready for storage.
    pub fn take_output(&mut self) -> Bytes {
        std::mem::take(self.file.inner_mut()).into()
    }

    /// Ends the file. Returns its remaining bytes, and its description as a data file, which still lacks
    /// the path and partition.
    pub fn finish(mut self) -> Result<(Bytes, DataFile)> {
        self.encode(Vec::new(), 0, true)?;
        let footer = self.file.finish()?;
        let mut file = metrics::describe(&self.format.leaves, &footer, &self.nans)?;
        file.file_size_in_bytes = self.file.bytes_written() as u64;
        Ok((self.take_output(), file))
    }

    /// Whether the finished row groups come near enough to the target size.
    pub fn is_full(&self) -> bool {
        self.finished_input + self.copied > 0 && self.bytes_written() >= self.format.file_bytes / 10 * 9
    }

    /// Estimates how many more Arrow bytes fit in the open row group, from how well the earlier ones compressed.
    pub fn room(&self) -> usize {
        let written = self.file.bytes_written();
        let limit = self.format.row_group_bytes.min(self.format.file_bytes.saturating_sub(self.bytes_written()));
        let at_most: usize = self.columns.iter().map(OpenColumn::encoded_bytes).sum();
        let spare_memory = self.format.row_group_memory_bytes.saturating_sub(self.row_group_bytes());
        if self.finished_input == 0 {
            return limit.saturating_sub(at_most).min(spare_memory);
        }
        let ratio = (written - self.copied) as f64 / self.finished_input as f64;
        let at_least = at_most.saturating_sub(UNCOMPRESSED_BYTES);
        let likely = ((self.open_input as f64 * ratio) as usize).clamp(at_least, at_most);
        ((limit.saturating_sub(likely) as f64 / ratio) as usize).min(spare_memory)
    }

    pub fn has_row_group(&self) -> bool {
        !self.columns.is_empty()
    }

    /// The memory that ending the row group would free.
    pub fn row_group_bytes(&self) -> usize {
        self.columns.iter().map(OpenColumn::memory_bytes).sum()
    }

    pub fn footer_bytes(&self) -> usize {
        self.file.flushed_row_groups().len() * self.format.leaves.len() * FOOTER_BYTES_PER_CHUNK
    }

    /// The size of the footer that [`Self::finish`] will encode, if one more row group comes first.
    pub fn closing_bytes(&self) -> usize {
        self.footer_bytes() + self.format.leaves.len() * FOOTER_BYTES_PER_CHUNK
    }
}

/// Does `work` on each of `items`, and returns the results in their order.
fn map_each<T: Send, R: Send>(
    items: Vec<T>,
    is_parallel: bool,
    work: impl Fn(T) -> Result<R> + Send + Sync,
) -> Result<Vec<R>> {
    if is_parallel {
        items.into_par_iter().with_max_len(1).map(work).collect()
    } else {
        items.into_iter().map(work).collect()
    }
}
