//! Encodes a small position delete file from its bitmaps, as one page for each column.
//!
//! A commit writes such a file in every partition that it touches. The general encoder would copy, hash and compare a
//! long path for each position. Here the paths are the dictionary as they are, and each is one run.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use parquet::file::writer::SerializedFileWriter;
use roaring::RoaringTreemap;

use super::column::bounds::{Bound, Bounds};
use super::column::{ChunkPages, ColumnChunk, PageFacts, PageSummary, RunEncoder, TINY_CHUNK_BYTES, width_of};
use super::compression::Effort;
use super::format::ParquetFormat;
use super::metrics;
use crate::runtime::Result;
use crate::table::manifest::DataFile;

/// A file with more positions than this may need several pages, which the general encoder makes.
const MOST_ROWS: u64 = 4096;

/// The positions of each data file, in ascending order of path.
type Rows = [(Arc<str>, Arc<RoaringTreemap>)];

/// Whether [`encode`] can take these rows: they must be few.
pub fn is_small(rows: &Rows) -> bool {
    (1..=MOST_ROWS).contains(&count(rows)) && rows.iter().all(|(_, positions)| !positions.is_empty())
}

/// The size of the pages before compression, nearly.
pub fn plain_bytes(rows: &Rows) -> usize {
    rows.iter().map(|(path, positions)| path.len() + positions.len() as usize * size_of::<i64>()).sum()
}

/// Returns the file's bytes, and its description, which still lacks the path and partition.
pub fn encode(format: &ParquetFormat, rows: &Rows) -> Result<(Bytes, DataFile)> {
    let mut file = SerializedFileWriter::new(Vec::new(), format.parquet.root_schema_ptr(), format.properties.clone())?;
    let mut row_group = file.next_row_group()?;
    for (pages, close) in [path_chunk(format, rows)?, position_chunk(format, rows)?] {
        row_group.append_column(&pages, close)?;
    }
    row_group.close()?;
    let described = metrics::describe(&format.leaves, &file.finish()?, &Default::default())?;
    let file_size_in_bytes = file.bytes_written() as u64;
    Ok((std::mem::take(file.inner_mut()).into(), DataFile { file_size_in_bytes, ..described }))
}

fn count(rows: &Rows) -> u64 {
    rows.iter().map(|(_, positions)| positions.len()).sum()
}

fn path_chunk(format: &ParquetFormat, rows: &Rows) -> Result<ColumnChunk> {
    let mut dictionary = Vec::with_capacity(rows.iter().map(|(path, _)| size_of::<u32>() + path.len()).sum());
    let width = width_of(rows.len() as u32);
    let mut runs = RunEncoder::new(width);
    for (index, (path, positions)) in (0..).zip(rows) {
        dictionary.extend((path.len() as u32).to_le_bytes());
        dictionary.extend(path.as_bytes());
        runs.push_repeated(index, positions.len() as usize);
    }
    let mut page = vec![width as u8];
    runs.finish(&mut page);
    let ends = rows.iter().map(|(path, _)| path.as_bytes()).minmax().into_option();
    let bounds = ends
        .map(|(least, greatest)| Bounds { least: Bound::Bytes(least.into()), greatest: Bound::Bytes(greatest.into()) });
    let text_bytes = rows.iter().map(|(path, positions)| path.len() * positions.len() as usize).sum();
    let values = PageSummary { count: count(rows) as usize, text_bytes, bounds };
    chunk(format, 0, &page, values, Some((&dictionary, rows.len())))
}

fn position_chunk(format: &ParquetFormat, rows: &Rows) -> Result<ColumnChunk> {
    let mut page = Vec::with_capacity(count(rows) as usize * size_of::<i64>());
    for (_, positions) in rows {
        positions.iter().for_each(|position| page.extend(position.to_le_bytes()));
    }
    let bound = |position: u64| Bound::Integer(position.into());
    let least = rows.iter().filter_map(|(_, positions)| positions.min()).min().map(bound);
    let greatest = rows.iter().filter_map(|(_, positions)| positions.max()).max().map(bound);
    let bounds = least.zip(greatest).map(|(least, greatest)| Bounds { least, greatest });
    chunk(format, 1, &page, PageSummary { count: count(rows) as usize, text_bytes: 0, bounds }, None)
}

/// Makes the chunk of one `page`, and perhaps a `dictionary` with its number of entries. Both columns are required, so
/// a page has no levels before its values.
fn chunk(
    format: &ParquetFormat,
    leaf: usize,
    page: &[u8],
    values: PageSummary,
    dictionary: Option<(&[u8], usize)>,
) -> Result<ColumnChunk> {
    let column = format.parquet.column(leaf);
    let codec = format.properties.compression(column.path());
    let effort = |page: &[u8]| {
        if page.len() <= TINY_CHUNK_BYTES { Effort::Level(1) } else { format.plan.ceiling() }
    };
    let mut chunk = ChunkPages::new(column, codec, true);
    let facts = PageFacts { rows: values.count, levels: values.count, values, uses_dictionary: dictionary.is_some() };
    chunk.add_data(page, facts, effort(page), &format.properties)?;
    if let Some((page, entries)) = dictionary {
        chunk.add_dictionary(page, entries, effort(page))?;
    }
    let (pages, mut close) = chunk.finish(&format.properties)?;
    // An index of one page tells a reader nothing.
    close.column_index = None;
    close.offset_index = None;
    Ok((pages, close))
}
