//! Measures and copies Arrow batches, in which an absent column costs next to nothing.
//!
//! A top-level column is *absent* from a batch if it is null in every row. Its buffers are then slices of one block of
//! zeros that the whole process shares. Arrow's own functions would count that block, and fill a new buffer with
//! each copy, so rows that wait for a commit are measured and copied with the functions here.

use std::sync::LazyLock;

use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, make_array};
use arrow::buffer::Buffer;
use arrow::compute;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use foldhash::HashMap;

use crate::runtime::Result;

/// The allocations around an array's buffers, which Arrow's own figure leaves out.
const ARRAY_OVERHEAD_BYTES: usize = 256;

/// Nothing writes to it, so the system need not back it with memory. Its items have the alignment of any column.
static ZEROS: LazyLock<Buffer> = LazyLock::new(|| Buffer::from_vec(vec![0_i128; 1 << 20]));

/// Makes the absent columns of one batch. Those of one type are the same array.
pub struct AbsentColumns<'a> {
    rows: usize,
    by_type: HashMap<&'a DataType, ArrayRef>,
}

impl<'a> AbsentColumns<'a> {
    pub fn new(rows: usize) -> Self {
        Self { rows, by_type: HashMap::default() }
    }

    pub fn get(&mut self, data_type: &'a DataType) -> ArrayRef {
        self.by_type.entry(data_type).or_insert_with(|| make_array(nulls(data_type, self.rows))).clone()
    }
}

fn nulls(data_type: &DataType, rows: usize) -> ArrayData {
    let zeros = |bytes: usize| (bytes <= ZEROS.len()).then(|| ZEROS.slice_with_length(0, bytes));
    let shared = || {
        let values = || zeros((rows + 1) * value_bytes(data_type));
        let array = ArrayData::builder(data_type.clone()).len(rows).null_bit_buffer(Some(zeros(rows.div_ceil(8))?));
        let array = match data_type {
            DataType::Struct(fields) => {
                array.child_data(fields.iter().map(|field| nulls(field.data_type(), rows)).collect())
            }
            DataType::List(item) | DataType::Map(item, _) => {
                array.add_buffer(values()?).add_child_data(nulls(item.data_type(), 0))
            }
            DataType::Utf8 | DataType::Binary | DataType::LargeBinary => {
                array.add_buffer(values()?).add_buffer(zeros(0)?)
            }
            _ => array.add_buffer(zeros(rows * value_bytes(data_type))?),
        };
        array.build().ok()
    };
    shared().unwrap_or_else(|| ArrayData::new_null(data_type, rows))
}

/// The bytes that one value takes in an array's first buffer, which for text and lists has its offsets.
fn value_bytes(data_type: &DataType) -> usize {
    match data_type {
        DataType::Boolean => 1,
        DataType::Utf8 | DataType::Binary | DataType::List(_) | DataType::Map(..) => 4,
        &DataType::FixedSizeBinary(width) => width as usize,
        DataType::Struct(fields) => fields.iter().map(|field| value_bytes(field.data_type())).sum(),
        other => other.primitive_width().unwrap_or(8),
    }
}

/// The number of arrays inside one of this type.
fn nested_arrays(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| 1 + nested_arrays(field.data_type())).sum(),
        DataType::List(item) | DataType::Map(item, _) => 1 + nested_arrays(item.data_type()),
        _ => 0,
    }
}

pub fn is_absent(column: &dyn Array) -> bool {
    column.null_count() == column.len()
}

/// The part of [`memory_bytes`] that does not depend on the number of rows.
pub fn overhead_bytes(rows: &RecordBatch) -> usize {
    let arrays = |column: &ArrayRef| usize::from(!is_absent(column)) + nested_arrays(column.data_type());
    size_of_val(rows.columns()) + (1 + rows.columns().iter().map(arrays).sum::<usize>()) * ARRAY_OVERHEAD_BYTES
}

/// The memory of a batch that comes from the decoder or from this module.
pub fn memory_bytes(rows: &RecordBatch) -> usize {
    let present = rows.columns().iter().filter(|column| !is_absent(column));
    present.map(|column| column.get_buffer_memory_size()).sum::<usize>() + overhead_bytes(rows)
}

/// Builds a batch with the schema of `like`, from the columns that `column` gives. `None` is an absent column.
pub fn build(
    like: &RecordBatch,
    rows: usize,
    mut column: impl FnMut(usize) -> Option<Result<ArrayRef, ArrowError>>,
) -> Result<RecordBatch> {
    let mut absent = AbsentColumns::new(rows);
    let mut columns = Vec::with_capacity(like.num_columns());
    for (index, field) in like.schema_ref().fields().iter().enumerate() {
        let present = column(index).transpose()?.filter(|column| !is_absent(column));
        columns.push(present.unwrap_or_else(|| absent.get(field.data_type())));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(like.schema(), columns, &options)?)
}

/// Frees the buffers of the absent columns of a batch from elsewhere, such as a file.
pub fn share_nulls(rows: RecordBatch) -> Result<RecordBatch> {
    let is_shared = |column: &ArrayRef| column.nulls().is_none_or(|nulls| nulls.buffer().as_ptr() == ZEROS.as_ptr());
    if rows.columns().iter().all(|column| !is_absent(column) || is_shared(column)) {
        return Ok(rows);
    }
    build(&rows, rows.num_rows(), |index| Some(Ok(rows.column(index).clone())))
}

pub fn take(rows: &RecordBatch, indexes: &UInt32Array) -> Result<RecordBatch> {
    let present = |index| Some(rows.column(index)).filter(|column| !is_absent(column));
    build(rows, indexes.len(), |index| Some(compute::take(present(index)?, indexes, None)))
}

/// Copies rows, each given as the index of its batch and its index there. `batches` must not be empty.
pub fn interleave(batches: &[&RecordBatch], places: &[(usize, usize)]) -> Result<RecordBatch> {
    build(batches[0], places.len(), |index| Some(compute::interleave(&unless_absent(batches, index)?, places)))
}

/// Joins consecutive batches, as far as [`Run`] finds that worthwhile. Each is freed once it is copied.
pub fn merge(batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
    let lengths = Vec::from_iter(Run::split(&batches, |rows| (rows, rows.num_rows())).map(<[_]>::len));
    let mut batches = batches.into_iter();
    lengths.into_iter().map(|length| concat(Vec::from_iter(batches.by_ref().take(length)))).collect()
}

fn concat(mut batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    if batches.len() == 1 {
        return Ok(batches.remove(0));
    }
    let parts = Vec::from_iter(&batches);
    let rows = parts.iter().map(|part| part.num_rows()).sum();
    build(parts[0], rows, |index| Some(compute::concat(&unless_absent(&parts, index)?)))
}

pub fn unless_absent<'a>(batches: &[&'a RecordBatch], index: usize) -> Option<Vec<&'a dyn Array>> {
    let columns = || batches.iter().map(|rows| rows.column(index).as_ref());
    (!columns().all(is_absent)).then(|| columns().collect())
}

/// Rows from several batches that are to be copied into one.
///
/// A column that any of them has takes a cell in every row of the copy. So a run ends before its copy would be twice
/// as large as its parts are on their own.
#[derive(Clone, Default)]
pub struct Run {
    is_present: Vec<bool>,
    row_bytes: usize,
    rows: usize,
    separate_bytes: usize,
}

impl Run {
    /// Divides `parts` into runs. `rows_of` gives a part's batch, and the number of its rows that the part has.
    pub fn split<T>(mut parts: &[T], rows_of: impl Fn(&T) -> (&RecordBatch, usize)) -> impl Iterator<Item = &[T]> {
        std::iter::from_fn(move || {
            let mut run = Self::default();
            let fits = |part: &&T| {
                let (batch, rows) = rows_of(part);
                run.add(batch, rows);
                run.rows * run.row_bytes <= 2 * run.separate_bytes
            };
            // The first part always fits. No part is left if the slice cannot give one.
            parts.split_off(..parts.iter().take_while(fits).count().max(1))
        })
    }

    /// The bytes that each row of the copy takes, before any text or list items.
    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    pub fn add(&mut self, batch: &RecordBatch, rows: usize) {
        self.is_present.resize(batch.num_columns(), false);
        self.rows += rows;
        self.separate_bytes += size_of_val(batch.columns());
        for (column, is_present) in batch.columns().iter().zip(&mut self.is_present) {
            if !is_absent(column) {
                let bytes = value_bytes(column.data_type());
                self.separate_bytes += rows * bytes + ARRAY_OVERHEAD_BYTES;
                self.row_bytes += if std::mem::replace(is_present, true) { 0 } else { bytes };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use iceberg::spec::FormatVersion;
    use itertools::Itertools;
    use serde_json::json;

    use super::*;
    use crate::table::fixture::{self, batch, lines, schema};

    #[test]
    fn absent_columns_of_any_type_share_their_buffers() {
        let nested = r#"{"type":"struct","fields":[{"id":50,"name":"a","required":true,"type":"string"},
            {"id":51,"name":"m","required":false,"type":
                {"type":"map","key-id":52,"key":"string","value-id":53,"value-required":true,"value":"long"}}]}"#;
        let list = r#"{"type":"list","element-id":54,"element-required":true,"element":"int"}"#;
        for data_type in ["boolean", "int", "decimal(30,2)", "timestamptz", "uuid", "string", "binary", nested, list] {
            let table = fixture::table(schema(&[("c", data_type)]), &[], FormatVersion::V2);
            let plain = batch(&table, vec![json!({}); 1000]);
            let shared = share_nulls(plain.clone()).unwrap();
            assert_eq!(shared, plain);
            assert_eq!(shared.column(0).nulls().unwrap().buffer().as_ptr(), ZEROS.as_ptr(), "{data_type}");
        }
    }

    #[test]
    fn one_full_row_does_not_widen_the_many_sparse_rows_before_it() {
        let names = (0..100).map(|index| format!("c{index}")).collect_vec();
        let columns = names.iter().map(|name| (name.as_str(), "long")).collect_vec();
        let table = fixture::table(schema(&columns), &[], FormatVersion::V2);
        let sparse = share_nulls(batch(&table, vec![json!({"c0": 1}); 1000])).unwrap();
        let full = batch(&table, [names.iter().map(|name| (name.as_str(), 2)).collect()]);
        let parts = vec![sparse.clone(), sparse, full.clone(), full];

        let merged = merge(parts.clone()).unwrap();

        assert_eq!(merged.iter().map(RecordBatch::num_rows).collect_vec(), [2000, 2]);
        assert_eq!(lines(&merged), lines(&parts));
        assert!(memory_bytes(&merged[0]) < 20_000);
    }
}
