//! The column encoder, against the `parquet` crate's own writer and reader.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelector};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Encoding;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::unpartitioned;
use crate::table::Table;
use crate::table::data::compression::Effort;
use crate::table::data::encoder::ParquetEncoder;
use crate::table::data::format::ParquetFormat;
use crate::table::fixture::{batch, lines};

const NESTED: &str = r#"{"type":"struct","fields":[
    {"id":50,"name":"a","required":false,"type":"string"},
    {"id":51,"name":"b","required":true,"type":"int"},
    {"id":52,"name":"c","required":false,"type":
        {"type":"struct","fields":[{"id":53,"name":"d","required":false,"type":"long"}]}}]}"#;
const LISTS: &str = r#"{"type":"map","key-id":60,"key":"string","value-id":61,"value-required":false,"value":
    {"type":"list","element-id":62,"element-required":false,"element":{"type":"struct","fields":[
        {"id":63,"name":"e","required":false,"type":"int"},{"id":64,"name":"f","required":true,"type":"boolean"}]}}}"#;
const TYPES: [&str; 14] = [
    "boolean",
    "int",
    "long",
    "float",
    "double",
    "decimal(9,0)",
    "decimal(18,0)",
    "decimal(30,0)",
    "string",
    "binary",
    "fixed[2]",
    "timestamp",
    NESTED,
    LISTS,
];
const CODECS: [&str; 7] = ["zstd", "gzip", "brotli", "snappy", "lz4", "lz4_raw", "uncompressed"];

/// Makes random cells.
struct Cells {
    random: StdRng,
    null_share: f64,
    distinct: i64,
}

impl Cells {
    fn optional(&mut self, value: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.random.random_bool(self.null_share) { Value::Null } else { value(self) }
    }

    fn several<T: FromIterator<I>, I>(&mut self, item: impl Fn(&mut Self, u8) -> I) -> T {
        (0..self.random.random_range(0..4)).map(|index| item(self, index)).collect()
    }

    fn of(&mut self, data_type: &str) -> Value {
        let number = self.random.random_range(0..self.distinct) - self.distinct / 2;
        let length = number.unsigned_abs() as usize;
        self.optional(|cells| match data_type {
            "boolean" => json!(number % 2 == 0),
            "float" | "double" if number % 7 == 1 => json!("NaN"),
            "string" => {
                json!(format!("{}{}", ["é", "\0", "z"][length % 3].repeat(length % 50), "x".repeat(length % 4)))
            }
            "binary" => json!(format!("{:02x}", length % 256).repeat(length % 80)),
            "fixed[2]" => json!(format!("{:04x}", number as u16)),
            NESTED => {
                let inner = cells.optional(|cells| json!({"d": cells.of("long")}));
                json!({"a": cells.of("string"), "b": number, "c": inner})
            }
            LISTS => {
                let item = |cells: &mut Self, _| cells.optional(|cells| json!({"e": cells.of("int"), "f": number > 0}));
                let list = |cells: &mut Self| Value::Array(cells.several(item));
                Value::Object(cells.several(|cells, key| (format!("k{key}"), cells.optional(list))))
            }
            _ => json!(number),
        })
    }
}

fn encode(format: &Arc<ParquetFormat>, steps: &[RecordBatch]) -> Bytes {
    let mut encoder = ParquetEncoder::new(format.clone()).unwrap();
    steps.iter().for_each(|rows| encoder.encode(vec![rows.clone()], 1, false).unwrap());
    encoder.finish().unwrap().0
}

fn encode_with_library(format: &ParquetFormat, rows: &RecordBatch) -> Bytes {
    // With these, its pages end at the same rows as ours.
    let properties = (*format.properties).clone().into_builder().set_dictionary_enabled(false).set_write_batch_size(1);
    let options = ArrowWriterOptions::new().with_properties(properties.build());
    let options = options.with_parquet_schema(format.parquet.clone());
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap().into()
}

fn open(file: &Bytes) -> ParquetRecordBatchReaderBuilder<Bytes> {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options.with_skip_arrow_metadata(true)).unwrap()
}

fn rows_of(reader: ParquetRecordBatchReaderBuilder<Bytes>) -> Vec<String> {
    lines(&reader.build().unwrap().map(Result::unwrap).collect_vec())
}

/// A column's page index without its histograms of levels, which are optional.
fn page_index(footer: &ParquetMetaData, column: usize) -> String {
    let index = &footer.column_index().unwrap()[0][column];
    let ends = match index {
        ColumnIndexMetaData::NONE => return String::new(),
        ColumnIndexMetaData::BOOLEAN(it) => format!("{:?}", (it.min_values(), it.max_values())),
        ColumnIndexMetaData::INT32(it) => format!("{:?}", (it.min_values(), it.max_values())),
        ColumnIndexMetaData::INT64(it) => format!("{:?}", (it.min_values(), it.max_values())),
        ColumnIndexMetaData::INT96(_) => unreachable!("no column has this type"),
        ColumnIndexMetaData::FLOAT(it) => format!("{:?}", (it.min_values(), it.max_values())),
        ColumnIndexMetaData::DOUBLE(it) => format!("{:?}", (it.min_values(), it.max_values())),
        ColumnIndexMetaData::BYTE_ARRAY(it) | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(it) => {
            format!("{:?}", it.min_values_iter().zip(it.max_values_iter()).collect_vec())
        }
    };
    let nulls = (0..index.num_pages() as usize).map(|page| (index.is_null_page(page), index.null_count(page)));
    format!("{ends} {:?} {:?}", nulls.collect_vec(), index.get_boundary_order())
}

#[test]
fn rows_statistics_indexes_and_bloom_filters_are_those_of_the_librarys_writer() {
    let names = (0..TYPES.len()).map(|index| format!("c{index}")).collect_vec();
    let columns = names.iter().map(String::as_str).zip(TYPES).collect_vec();
    let blooms = names.iter().map(|name| format!("write.parquet.bloom-filter-enabled.column.{name}")).collect_vec();
    for seed in 0..28 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut properties = vec![
            ("write.parquet.compression-codec", CODECS[seed as usize % CODECS.len()]),
            ("write.parquet.page-row-limit", *["7", "100", "20000"].choose(&mut random).unwrap()),
            ("write.parquet.dict-size-bytes", if seed % 5 == 4 { "300" } else { "1000000" }),
            ("write.parquet.bloom-filter-max-bytes", "4096"),
        ];
        properties.extend(blooms.iter().map(|name| (name.as_str(), "true")));
        let table = unpartitioned(&columns, &properties);
        let format = Arc::new(ParquetFormat::data(&table).unwrap());

        let mut cells = Cells { random, null_share: 0.0, distinct: 1 };
        let mut rows = Vec::<Value>::new();
        for _ in 0..4 {
            cells.null_share = *[0.0, 0.05, 0.4, 1.0].choose(&mut cells.random).unwrap();
            cells.distinct = *[1, 3, 40, 1000].choose(&mut cells.random).unwrap();
            for _ in 0..cells.random.random_range(5..if seed < 3 { 900 } else { 90 }) {
                rows.push(columns.iter().map(|&(name, data_type)| (name, cells.of(data_type))).collect());
            }
        }
        let rows = batch(&table, rows);
        let rows = rows.slice(3, rows.num_rows() - 3);
        let cut = cells.random.random_range(1..rows.num_rows());
        let ours = encode(&format, &[rows.slice(0, cut), rows.slice(cut, rows.num_rows() - cut)]);
        let theirs = encode_with_library(&format, &rows);

        let expected = rows_of(open(&theirs));
        assert_eq!(rows_of(open(&ours)), expected, "seed {seed}");
        let selection = vec![RowSelector::skip(cut), RowSelector::select(1)];
        assert_eq!(rows_of(open(&ours).with_row_selection(selection.into())), expected[cut..=cut], "seed {seed}");
        let [ours, theirs] = [&ours, &theirs].map(open);
        for column in 0..format.leaves.len() {
            let chunk = |file: &ParquetRecordBatchReaderBuilder<Bytes>| {
                let chunk = file.metadata().row_group(0).column(column);
                let filter = file.get_row_group_column_bloom_filter(0, column).unwrap();
                let bounds = chunk.statistics().map(|it| (it.min_bytes_opt(), it.max_bytes_opt(), it.null_count_opt()));
                format!("{:?}", (bounds, chunk.num_values(), chunk.unencoded_byte_array_data_bytes(), filter))
            };
            assert_eq!(chunk(&ours), chunk(&theirs), "seed {seed}, column {column}");
            // A full dictionary ends a page early. The library takes some pages of lists for all null that are not.
            if seed % 5 != 4 && !format.leaves[column].repeated {
                let [ours, theirs] = [&ours, &theirs].map(|file| page_index(file.metadata(), column));
                assert_eq!(ours, theirs, "seed {seed}, column {column}");
            }
        }
    }
}

fn with_columns(table: &Table, columns: Vec<ArrayRef>) -> (Arc<ParquetFormat>, RecordBatch) {
    let format = Arc::new(ParquetFormat::data(table).unwrap());
    let rows = RecordBatch::try_new(format.arrow.clone(), columns).unwrap();
    (format, rows)
}

#[test]
fn indexes_of_every_width_come_back_in_runs_of_any_length() {
    let table = unpartitioned(&[("c", "long")], &[("write.parquet.compression-codec", "snappy")]);
    for width in [1, 2, 3, 5, 7, 8, 9, 13, 16, 17] {
        let mut random = StdRng::seed_from_u64(width);
        let mut values = vec![0; 64];
        values.extend(0..(1 << (width - 1)) + 1);
        for _ in 0..200 {
            let length = *[1, 1, 1, 7, 8, 9, 20, 70].choose(&mut random).unwrap();
            values.extend(std::iter::repeat_n(random.random_range(0..=1 << (width - 1)), length));
        }
        // One page, so that the dictionary is kept.
        let one_page = [("write.parquet.page-row-limit", "1000000")];
        let table = crate::table::fixture::with_properties(&table, &one_page);
        let (format, rows) = with_columns(&table, vec![Arc::new(Int64Array::from(values))]);
        let file = encode(&format, &[rows.slice(0, 64), rows.slice(64, rows.num_rows() - 64)]);
        let reader = open(&file).with_batch_size(rows.num_rows());
        assert!(reader.metadata().row_group(0).column(0).dictionary_page_offset().is_some());
        assert_eq!(reader.build().unwrap().next().unwrap().unwrap().columns(), rows.columns(), "width {width}");
    }
}

#[test]
fn a_dictionary_is_given_up_for_values_that_move_on() {
    let table = unpartitioned(&[("sorted", "long"), ("mixed", "long")], &[("write.parquet.page-row-limit", "2000")]);
    let mut random = StdRng::seed_from_u64(1);
    let sorted = Int64Array::from_iter_values((0..10_000).map(|row| row / 4));
    let mixed = Int64Array::from_iter_values((0..10_000).map(|_| random.random_range(0..2500)));
    let (format, rows) = with_columns(&table, vec![Arc::new(sorted), Arc::new(mixed)]);
    let file = encode(&format, std::slice::from_ref(&rows));

    let footer = open(&file).metadata().clone();
    let uses =
        |column, encoding| footer.row_group(0).column(column).page_encoding_stats_mask().unwrap().is_set(encoding);
    assert_eq!([0, 1].map(|column| uses(column, Encoding::RLE_DICTIONARY)), [true, true]);
    assert_eq!([0, 1].map(|column| uses(column, Encoding::PLAIN)), [true, false]);
    assert_eq!(rows_of(open(&file)), lines(&[rows]));
}

#[test]
fn a_high_level_is_spent_only_on_the_column_that_gains_by_it() {
    let table = unpartitioned(&[("hash", "string"), ("url", "string")], &[("write.parquet.compression-level", "9")]);
    let mut random = StdRng::seed_from_u64(1);
    let hashes = StringArray::from_iter_values((0..20_000).map(|_| format!("{:032x}", random.random::<u128>())));
    let mut url = |_| {
        let section = ["accounts", "baskets", "pictures", "messages", "invoices"].choose(&mut random).unwrap();
        format!("https://example.com/{section}/{}", random.random_range(0..500_000))
    };
    let urls = StringArray::from_iter_values((0..20_000).map(&mut url));
    let (format, rows) = with_columns(&table, vec![Arc::new(hashes), Arc::new(urls)]);

    let ours = encode(&format, std::slice::from_ref(&rows));

    assert!(matches!(*format.plan.efforts(), [Effort::Level(1), Effort::Level(6 | 9)]));
    assert!(ours.len() < encode_with_library(&format, &rows).len() / 100 * 101);
}
