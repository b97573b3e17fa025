//! One column of the open row group. It decides where pages end, and when to give up a dictionary.

use std::ops::Range;

use arrow::array::ArrayRef;
use parquet::basic::{Compression, Type as Physical};
use parquet::bloom_filter::Sbbf;
use parquet::file::properties::EnabledStatistics;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{ChunkPages, ColumnChunk, PageFacts};
use super::levels::{Leaf, PageLevels};
use super::settings::ColumnSettings;
use super::values::PageValues;
use crate::runtime::Result;
use crate::table::data::compression::{Effort, codes_bytes};
use crate::table::data::format::ParquetFormat;
use crate::table::data::metrics;

/// Rows are encoded this many at a time. A page ends only between such steps.
const STEP_ROWS: usize = 1024;

/// Nulls in lists take next to no bytes, and a page's header counts them in 31 bits.
const MOST_PAGE_LEVELS: usize = 1 << 24;

/// Zstd's higher levels search small inputs hardest. In a chunk up to this size that takes longer than all the rest of
/// writing it, to save a few bytes.
pub const TINY_CHUNK_BYTES: usize = 8 << 10;

/// For the same reason a dictionary up to this size gets less than the ceiling. That adds a thousandth to a file of logs.
const SMALL_DICTIONARY_BYTES: usize = 256 << 10;

/// A dictionary is given up if more than this share of a page's values are new to it, and no fewer than in the page
/// before. Such values move on and do not come back, as in a sorted column or one of times.
const MOST_NEW_SHARE: f64 = 0.125;
/// A page with fewer values than this does not show that.
const LEAST_JUDGED_VALUES: usize = 1024;

/// The writer of one Parquet column in the open row group.
pub struct OpenColumn {
    pub leaf: usize,
    pub effort: Effort,
    column: ColumnDescPtr,
    codec: Compression,
    /// The rows in the page that is filling.
    rows: usize,
    levels: PageLevels,
    values: PageValues,
    /// The dictionary's size when the last page ended, and the share of that page's values that it had lacked.
    earlier_entries: usize,
    earlier_new_share: f64,
    bloom_filter: Option<Sbbf>,
    chunk: ChunkPages,
}

impl OpenColumn {
    /// Opens the column `leaf` of `format`.
    pub fn new(format: &ParquetFormat, leaf: usize, settings: ColumnSettings) -> Result<Self> {
        let mut open = Self::without_bloom_filter(format, leaf, settings);
        if let Some(filter) = format.properties.bloom_filter_properties(open.column.path()) {
            let values = settings.most_values.map_or(filter.ndv, |values| filter.ndv.min(values as u64 + 1));
            open.bloom_filter = Some(Sbbf::new_with_ndv_fpp(values, filter.fpp)?);
        }
        Ok(open)
    }

    fn without_bloom_filter(format: &ParquetFormat, leaf: usize, settings: ColumnSettings) -> Self {
        let column = format.parquet.column(leaf);
        let codec = format.properties.compression(column.path());
        let has_statistics =
            settings.has_statistics && format.properties.statistics_enabled(column.path()) != EnabledStatistics::None;
        Self {
            leaf,
            effort: format.plan.ceiling(),
            codec,
            rows: 0,
            levels: PageLevels::new(column.max_rep_level(), column.max_def_level()),
            values: PageValues::new(settings.has_dictionary, has_statistics),
            earlier_entries: 0,
            earlier_new_share: f64::INFINITY,
            bloom_filter: None,
            chunk: ChunkPages::new(column.clone(), codec, has_statistics),
            column,
        }
    }

    /// Adds the rows of `array`, which is the whole top-level column. A full page ends only when more rows come, so
    /// that a huge value can be freed before it is compressed.
    pub fn write(&mut self, format: &ParquetFormat, array: &ArrayRef) -> Result<()> {
        let leaf = format.leaf_in(self.leaf, array);
        let mut places = Vec::new();
        let mut next = 0;
        while next < array.len() {
            if self.is_page_full(format) {
                self.end_page(format)?;
            }
            next = self.step(format, &leaf, next..array.len(), &mut places)?;
        }
        Ok(())
    }

    /// Returns a page as this column would encode up to `most_rows` of `arrays`, uncompressed, and its number of rows.
    pub fn sample(&self, format: &ParquetFormat, arrays: &[ArrayRef], most_rows: usize) -> Result<(Vec<u8>, usize)> {
        let has_dictionary = self.values.dictionary.is_some();
        let settings = ColumnSettings { has_dictionary, has_statistics: false, most_values: None };
        let mut sample = Self::without_bloom_filter(format, self.leaf, settings);
        let mut places = Vec::new();
        for array in arrays {
            let leaf = format.leaf_in(self.leaf, array);
            let end = array.len().min(most_rows - sample.rows);
            let mut next = 0;
            while next < end && !sample.is_page_full(format) {
                next = sample.step(format, &leaf, next..end, &mut places)?;
            }
        }
        sample.values.finish(&self.column, &sample.levels.finish(), codes_bytes(self.codec));
        Ok((sample.values.plain, sample.rows))
    }

    /// Adds the first of `rows` to the page, and returns where the others start.
    fn step(
        &mut self,
        format: &ParquetFormat,
        leaf: &Leaf<'_>,
        rows: Range<usize>,
        places: &mut Vec<usize>,
    ) -> Result<usize> {
        let count = rows.len().min(STEP_ROWS).min(format.properties.data_page_row_count_limit() - self.rows);
        places.clear();
        self.levels.push(leaf, rows.start..rows.start + count, places);
        if !places.is_empty() {
            self.values.push(&self.column, leaf.array, places)?;
        }
        self.rows += count;
        Ok(rows.start + count)
    }

    fn is_page_full(&self, format: &ParquetFormat) -> bool {
        self.rows >= format.properties.data_page_row_count_limit()
            || self.levels.count >= MOST_PAGE_LEVELS
            || self.levels.bytes() + self.values.bytes() >= format.properties.data_page_size_limit()
            || self.dictionary_bytes() >= format.properties.dictionary_page_size_limit()
    }

    fn dictionary_bytes(&self) -> usize {
        self.values.dictionary.as_ref().map_or(0, |dictionary| dictionary.page.len())
    }

    fn end_page(&mut self, format: &ParquetFormat) -> Result<()> {
        if let Some(filter) = &mut self.bloom_filter {
            plain_values(&self.column, &self.values.plain).for_each(|value| filter.insert(value));
        }
        let levels = self.levels.count;
        let values = self.values.finish(&self.column, &self.levels.finish(), codes_bytes(self.codec));
        let count = values.count;
        let uses_dictionary = self.values.dictionary.is_some();
        let facts = PageFacts { rows: std::mem::take(&mut self.rows), levels, values, uses_dictionary };
        self.chunk.add_data(&self.values.plain, facts, self.effort, &format.properties)?;
        self.values.plain.clear();
        self.values.plain.shrink_to(format.properties.data_page_size_limit().saturating_mul(2));

        let is_full = self.dictionary_bytes() >= format.properties.dictionary_page_size_limit();
        if is_full || self.values_move_on(count) { self.end_dictionary(self.dictionary_effort(format)) } else { Ok(()) }
    }

    /// Judges the dictionary by a page that just ended with this many `values`. See [`MOST_NEW_SHARE`].
    fn values_move_on(&mut self, values: usize) -> bool {
        let Some(dictionary) = &self.values.dictionary else {
            return false;
        };
        let new = dictionary.entries() - std::mem::replace(&mut self.earlier_entries, dictionary.entries());
        let share = new as f64 / values as f64;
        values >= LEAST_JUDGED_VALUES
            && share >= std::mem::replace(&mut self.earlier_new_share, share).max(MOST_NEW_SHARE)
    }

    fn dictionary_effort(&self, format: &ParquetFormat) -> Effort {
        if self.dictionary_bytes() <= SMALL_DICTIONARY_BYTES { format.plan.middle() } else { format.plan.ceiling() }
    }

    /// Writes the dictionary, if there is one. Later pages are plain.
    fn end_dictionary(&mut self, effort_for_text: Effort) -> Result<()> {
        let Some(dictionary) = self.values.dictionary.take() else {
            return Ok(());
        };
        if let Some(filter) = &mut self.bloom_filter {
            plain_values(&self.column, &dictionary.page).for_each(|value| filter.insert(value));
        }
        // Distinct numbers hold few repeats to search for.
        let is_text = self.column.physical_type() == Physical::BYTE_ARRAY;
        let effort = if is_text { effort_for_text } else { Effort::Level(1) };
        self.chunk.add_dictionary(&dictionary.page, dictionary.entries(), effort)
    }

    /// The size of the column so far. The last page and the dictionary count as they are before compression.
    pub fn encoded_bytes(&self) -> usize {
        self.chunk.bytes() + self.levels.bytes() + self.values.bytes() + self.dictionary_bytes()
    }

    pub fn memory_bytes(&self) -> usize {
        const BLOOM_BLOCK_BYTES: usize = 32;
        let bloom_filter = self.bloom_filter.as_ref().map_or(0, |filter| filter.num_blocks() * BLOOM_BLOCK_BYTES);
        let levels = 2 * self.levels.bytes();
        size_of::<Self>() + self.chunk.memory_bytes() + levels + self.values.memory_bytes() + bloom_filter
    }

    pub fn close(mut self, format: &ParquetFormat) -> Result<ColumnChunk> {
        let mut dictionary_effort = self.dictionary_effort(format);
        if self.encoded_bytes() <= TINY_CHUNK_BYTES {
            self.effort = Effort::Level(1);
            dictionary_effort = Effort::Level(1);
        }
        if self.chunk.bytes() == 0 && self.values.summary.count == 0 {
            self.values.dictionary = None;
        }
        self.end_page(format)?;
        self.end_dictionary(dictionary_effort)?;
        let (pages, mut close) = self.chunk.finish(&format.properties)?;
        close.bloom_filter = self.bloom_filter;
        if let Some(settings) = format.properties.bloom_filter_properties(self.column.path()) {
            close.bloom_filter.iter_mut().for_each(|filter| filter.fold_to_target_fpp(settings.fpp));
        }
        metrics::drop_misleading_bounds(&mut close)?;
        Ok((pages, close))
    }
}

/// Splits values in plain encoding into the bytes that a bloom filter hashes.
fn plain_values<'a>(column: &ColumnDescPtr, mut rest: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let width = match column.physical_type() {
        Physical::BYTE_ARRAY => None,
        Physical::BOOLEAN => Some(1),
        Physical::INT32 | Physical::FLOAT => Some(4),
        Physical::FIXED_LEN_BYTE_ARRAY => Some(column.type_length().max(1) as usize),
        _ => Some(8),
    };
    std::iter::from_fn(move || {
        let length = width.or_else(|| Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize))?;
        rest.split_off(..length)
    })
}
