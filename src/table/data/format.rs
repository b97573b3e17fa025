//! Turns a table's schema and its `write.*` properties into the settings of a Parquet writer.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::metadata_columns::{
    RESERVED_FIELD_ID_ROW_ID, delete_file_path_field, delete_file_pos_field, is_metadata_field,
};
use iceberg::spec::{PrimitiveType, Schema};
use itertools::Itertools;
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};

use super::column::levels::{Leaf, leaf_paths};
use super::encoding_plan::EncodingPlan;
use super::layout::parquet_schema;
use super::lineage;
use super::metrics::{LeafColumn, MetricsMode};
use crate::runtime::{Context, Error, Result};
use crate::table::Table;

const MIB: usize = 1 << 20;

/// The default page size; pages end just past it. For smaller pages zstd picks parameters that compress worse. At a
/// megabyte its tables at level 9 are twice as large, and save no bytes.
const PAGE_BYTES: usize = 256 << 10;

/// The default size of a row group.
const ROW_GROUP_BYTES: usize = 128 * MIB;
/// An open row group is held in memory. Newly ingested rows get a smaller one by default, since beyond this much for
/// each column a larger one saves next to nothing.
const NEW_ROW_GROUP_BYTES_PER_COLUMN: usize = MIB;
const LEAST_NEW_ROW_GROUP_BYTES: usize = 16 * MIB;

/// Stands for the id of a variant's column, which has none and gets no statistics.
const VARIANT_PART: i32 = -1;

/// Estimates of what a new file takes until it is committed: in all, and for each column with statistics.
const ENTRY_BYTES: usize = 1024;
const ENTRY_BYTES_PER_COLUMN: usize = 48;

/// Everything that decides how one kind of Parquet file is written for a table.
pub struct ParquetFormat {
    pub arrow: SchemaRef,
    pub parquet: SchemaDescriptor,
    pub properties: Arc<WriterProperties>,
    /// One for each Parquet column, in their order.
    pub leaves: Vec<LeafColumn>,
    /// The way to each Parquet column through `arrow`.
    leaf_paths: Vec<Vec<usize>>,
    pub plan: EncodingPlan,
    pub row_group_bytes: usize,
    /// The most memory that an open row group may take.
    pub row_group_memory_bytes: usize,
    pub file_bytes: usize,
}

impl ParquetFormat {
    /// The format of newly ingested rows.
    pub fn data(table: &Table) -> Result<Self> {
        let schema = table.metadata.current_schema();
        let columns = schema.field_id_to_fields().values().filter(|field| field.field_type.is_primitive()).count();
        let row_group_bytes = columns * NEW_ROW_GROUP_BYTES_PER_COLUMN;
        Self::of(table, schema, row_group_bytes.clamp(LEAST_NEW_ROW_GROUP_BYTES, ROW_GROUP_BYTES))
    }

    /// The format of compacted rows. On format version 3, their lineage columns follow the table's.
    pub fn rewritten(table: &Table) -> Result<Self> {
        let columns = table.metadata.current_schema().as_struct().fields().iter().chain(lineage::fields(table));
        let key = table.metadata.current_schema().identifier_field_ids();
        let schema = Schema::builder().with_fields(columns.cloned()).with_identifier_field_ids(key).build()?;
        Self::of(table, &schema, ROW_GROUP_BYTES)
    }

    fn of(table: &Table, schema: &Schema, default_row_group_bytes: usize) -> Result<Self> {
        let parquet = parquet_schema(schema)?;
        let leaves = leaves(schema, &parquet, modes(table, schema, &parquet)?);
        let settings = ParquetProperties { table, prefixes: &["write.parquet."] };
        let mut properties = settings.writer(&leaves)?;
        for (column, leaf) in parquet.columns().iter().zip(&leaves) {
            properties = settings.column(properties, column, schema.name_by_field_id(leaf.id).unwrap_or_default())?;
        }
        settings.format(schema, parquet, leaves, properties, default_row_group_bytes, target_file_bytes(table)?)
    }

    /// The format of position delete files. Paths keep their whole bounds, from which readers learn which data file
    /// the deletes are for.
    pub fn position_deletes(table: &Table) -> Result<Self> {
        let fields = [delete_file_path_field().clone(), delete_file_pos_field().clone()];
        let schema = Schema::builder().with_fields(fields).build()?;
        let parquet = parquet_schema(&schema)?;
        let leaves = leaves(&schema, &parquet, vec![MetricsMode::Full; 2]);
        let settings = ParquetProperties { table, prefixes: &["write.delete.parquet.", "write.parquet."] };
        let positions = parquet.column(1).path().clone();
        let properties = settings.writer(&leaves)?.set_column_dictionary_enabled(positions, false);
        settings.format(&schema, parquet, leaves, properties, ROW_GROUP_BYTES, usize::MAX)
    }

    /// Finds the Parquet column `leaf` in `array`, which is its top-level column.
    pub fn leaf_in<'a>(&self, leaf: usize, array: &'a ArrayRef) -> Leaf<'a> {
        let path = &self.leaf_paths[leaf];
        Leaf::new(self.arrow.field(path[0]), array.as_ref(), &path[1..])
    }

    /// Estimates the memory of a file's manifest entry, from when the file is finished until it is committed.
    pub fn entry_bytes(&self) -> usize {
        #[cfg(test)]
        if crate::runtime::planted::Flaw::NoEntryAccounting.is_planted() {
            return 0;
        }
        ENTRY_BYTES + self.leaves.iter().filter(|leaf| leaf.mode != MetricsMode::None).count() * ENTRY_BYTES_PER_COLUMN
    }
}

/// See [`ParquetFormat::entry_bytes`].
pub fn entry_bytes(table: &Table) -> Result<usize> {
    Ok(ParquetFormat::data(table)?.entry_bytes())
}

pub fn target_file_bytes(table: &Table) -> Result<usize> {
    Ok(table.parsed_property("write.target-file-size-bytes")?.unwrap_or(512 * MIB))
}

/// Reads a table's Parquet properties.
struct ParquetProperties<'a> {
    table: &'a Table,
    /// The prefixes to try before a property's name. The first that is set wins.
    prefixes: &'a [&'a str],
}

impl ParquetProperties<'_> {
    fn get<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let values = self.prefixes.iter().map(|prefix| self.table.parsed_property(&format!("{prefix}{name}")));
        values.filter_map(Result::transpose).next().transpose()
    }

    fn size(&self, name: &str, default: usize) -> Result<usize> {
        Ok(self.get::<std::num::NonZeroUsize>(name)?.map_or(default, Into::into))
    }

    fn format(
        &self,
        schema: &Schema,
        parquet: SchemaDescriptor,
        leaves: Vec<LeafColumn>,
        properties: WriterPropertiesBuilder,
        default_row_group_bytes: usize,
        file_bytes: usize,
    ) -> Result<ParquetFormat> {
        let arrow = Arc::new(schema_to_arrow_schema(schema)?);
        Ok(ParquetFormat {
            leaf_paths: leaf_paths(arrow.fields()),
            arrow,
            parquet,
            properties: Arc::new(properties.build()),
            plan: EncodingPlan::new(self.compression()?, leaves.len()),
            leaves,
            row_group_bytes: self.size("row-group-size-bytes", default_row_group_bytes)?,
            row_group_memory_bytes: usize::MAX,
            file_bytes,
        })
    }

    fn writer(&self, leaves: &[LeafColumn]) -> Result<WriterPropertiesBuilder> {
        // Iceberg's bounds are cut from Parquet's, which must be at least as long.
        let bound_bytes = leaves.iter().try_fold(64, |longest: usize, leaf| match leaf.mode {
            MetricsMode::Full => None,
            MetricsMode::Truncate(letters) => Some(longest.max(letters.saturating_mul(4))),
            MetricsMode::None | MetricsMode::Counts => Some(longest),
        });
        Ok(WriterProperties::builder()
            .set_compression(self.compression()?)
            .set_data_page_size_limit(self.size("page-size-bytes", PAGE_BYTES)?)
            .set_data_page_row_count_limit(self.size("page-row-limit", 20_000)?)
            .set_dictionary_page_size_limit(self.size("dict-size-bytes", 2 * MIB)?)
            .set_statistics_truncate_length(bound_bytes))
    }

    fn compression(&self) -> Result<Compression> {
        let codec = self.get::<String>("compression-codec")?.unwrap_or_else(|| "zstd".into());
        let level = || self.get::<u8>("compression-level");
        let compression = match codec.as_str() {
            "zstd" => ZstdLevel::try_new(level()?.unwrap_or(3).into()).map(Compression::ZSTD),
            "gzip" => GzipLevel::try_new(level()?.unwrap_or(6).into()).map(Compression::GZIP),
            "brotli" => BrotliLevel::try_new(level()?.unwrap_or(1).into()).map(Compression::BROTLI),
            "snappy" => Ok(Compression::SNAPPY),
            "lz4" => Ok(Compression::LZ4),
            "lz4_raw" => Ok(Compression::LZ4_RAW),
            "uncompressed" | "none" => Ok(Compression::UNCOMPRESSED),
            _ => {
                return Err(Error::permanent(format!(
                    "table {}: property write.parquet.compression-codec is `{codec}`; \
                     use zstd, gzip, brotli, snappy, lz4, lz4_raw or uncompressed",
                    self.table.name
                )));
            }
        };
        compression.context(format_args!("table {}: property write.parquet.compression-level", self.table.name))
    }

    fn column(
        &self,
        mut properties: WriterPropertiesBuilder,
        column: &ColumnDescriptor,
        name: &str,
    ) -> Result<WriterPropertiesBuilder> {
        let path = || column.path().clone();
        if id_of(column) == RESERVED_FIELD_ID_ROW_ID {
            return Ok(properties.set_column_dictionary_enabled(path(), false));
        }
        if self.get(&format!("stats-enabled.column.{name}"))? == Some(false) {
            properties = properties.set_column_statistics_enabled(path(), EnabledStatistics::None);
        }
        if self.get(&format!("bloom-filter-enabled.column.{name}"))? != Some(true) {
            return Ok(properties);
        }
        let rate = self.get(&format!("bloom-filter-fpp.column.{name}"))?.map_or(0.01, |FalsePositiveRate(rate)| rate);
        // Parquet sizes a filter by its distinct values, and shrinks it to fit when the row group ends.
        let most_bytes = self.size("bloom-filter-max-bytes", MIB)?;
        let most_values = (most_bytes as f64 * -(1.0 - rate.powf(0.125)).ln()) as usize;
        let values = self.size(&format!("bloom-filter-ndv.column.{name}"), most_values)?.min(most_values);
        Ok(properties.set_column_bloom_filter_fpp(path(), rate).set_column_bloom_filter_ndv(path(), values as u64))
    }
}

/// A probability that is neither 0 nor 1.
struct FalsePositiveRate(f64);

impl FromStr for FalsePositiveRate {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        text.parse().ok().filter(|rate| 0.0 < *rate && *rate < 1.0).map(Self).ok_or(())
    }
}

fn id_of(column: &ColumnDescriptor) -> i32 {
    let info = column.self_type().get_basic_info();
    if info.has_id() { info.id() } else { VARIANT_PART }
}

fn leaves(schema: &Schema, parquet: &SchemaDescriptor, modes: Vec<MetricsMode>) -> Vec<LeafColumn> {
    let primitive = |id| -> Option<PrimitiveType> { schema.field_by_id(id)?.field_type.as_primitive_type().cloned() };
    let columns = parquet.columns().iter().zip(modes);
    columns
        .map(|(column, mode)| LeafColumn {
            id: id_of(column),
            data_type: primitive(id_of(column)).unwrap_or(PrimitiveType::Binary),
            repeated: column.max_rep_level() > 0,
            mode,
        })
        .collect()
}

/// Returns each column's metrics mode. Unless the table sets a default, only the key and the first columns,
/// outermost first, get statistics.
fn modes(table: &Table, schema: &Schema, parquet: &SchemaDescriptor) -> Result<Vec<MetricsMode>> {
    let stated: Option<MetricsMode> = table.parsed_property("write.metadata.metrics.default")?;
    let limit = table.parsed_property("write.metadata.metrics.max-inferred-column-defaults")?.unwrap_or(100);
    let outermost = parquet
        .columns()
        .iter()
        .filter(|column| !is_metadata_field(id_of(column)))
        .sorted_by_key(|column| column.path().parts().len());
    let inferred: Vec<_> =
        outermost.take(limit).map(|column| id_of(column)).chain(schema.identifier_field_ids()).collect();
    let mode = |id| {
        if is_metadata_field(id) || id == VARIANT_PART {
            return Ok(MetricsMode::None);
        }
        let name = schema.name_by_field_id(id).unwrap_or_default();
        let own = table.parsed_property(&format!("write.metadata.metrics.column.{name}"))?;
        Ok(own.or(stated).unwrap_or(if inferred.contains(&id) { MetricsMode::Truncate(16) } else { MetricsMode::None }))
    };
    parquet.columns().iter().map(|column| mode(id_of(column))).collect()
}
