//! Spills sorted rows that do not fit in memory to the table's storage, since a worker may have no disk.
//!
//! Each batch is a Parquet file of its own within one object, so that reading back holds one batch at a time. The
//! object is named as a data file is, so orphan removal finds one that a crash left.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::input::RowStream;
use crate::runtime::{Context, Error, Result, cpu};
use crate::table::data::{Constants, conform};
use crate::table::storage::Storage;

/// Where one batch lies in the spill file.
struct SpilledBatch {
    range: Range<u64>,
    rows: usize,
    schema: SchemaRef,
}

/// Stores `rows` at `location`, and returns a stream that reads them back.
pub async fn spill(storage: &Storage, location: &str, mut rows: RowStream) -> Result<RowStream> {
    let mut upload = storage.upload(location)?;
    let mut pieces = Vec::new();
    let mut end = 0;
    while let Some(batch) = rows.try_next().await? {
        let rows = batch.num_rows();
        let schema = batch.schema();
        let start = end;
        let bytes = cpu::run(move || encode(&batch)).await?;
        end += bytes.len() as u64;
        pieces.push(SpilledBatch { range: start..end, rows, schema });
        upload.write(bytes).await?;
    }
    upload.finish(Vec::new()).await?;
    let storage = storage.clone();
    let location = location.to_owned();
    Ok(stream::iter(pieces).then(move |piece| read(storage.clone(), location.clone(), piece)).boxed())
}

fn encode(rows: &RecordBatch) -> Result<Bytes> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::LZ4_RAW)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None);
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build()))?;
    writer.write(rows)?;
    Ok(writer.into_inner()?.into())
}

async fn read(storage: Storage, location: String, piece: SpilledBatch) -> Result<RecordBatch> {
    let bytes = storage.read_ranges(&location, std::slice::from_ref(&piece.range)).await?.pop().unwrap_or_default();
    cpu::run(move || decode(bytes, piece)).await.context(format_args!("reading {location}"))
}

fn decode(bytes: Bytes, SpilledBatch { rows, schema, .. }: SpilledBatch) -> Result<RecordBatch> {
    let stored = ParquetRecordBatchReader::try_new(bytes, rows)?.next().transpose()?;
    let stored =
        stored.filter(|stored| stored.num_rows() == rows).ok_or_else(|| Error::permanent("rows are missing"))?;
    let columns = stored.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| conform(Some(column), field, rows, &Constants::default()));
    Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
}
