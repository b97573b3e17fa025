//! Chooses how one Parquet column of a row group is encoded, from its first values.

use arrow::array::{ArrayData, ArrayRef};
use arrow::datatypes::{ArrowNativeType, DataType};
use parquet::basic::Type as Physical;

use crate::table::data::dictionary;
use crate::table::data::format::ParquetFormat;

/// Statistics copy a whole value as the least and again as the greatest, before they shorten them. So a column gets
/// none in a row group where it has a value this large.
pub const HUGE_VALUE_BYTES: usize = 8 << 20;

/// How one column of one row group is encoded.
#[derive(Clone, Copy)]
pub struct ColumnSettings {
    pub has_dictionary: bool,
    pub has_statistics: bool,
    /// The most values that it can have, if the row group ends with its first rows.
    pub most_values: Option<usize>,
}

impl ColumnSettings {
    /// Returns the settings for the column `leaf`, whose top-level column starts with `arrays`. If the row group
    /// `ends`, it has no others.
    pub fn choose(format: &ParquetFormat, leaf: usize, arrays: &[ArrayRef], ends: bool) -> Self {
        let column = &format.parquet.columns()[leaf];
        let rows = arrays.iter().map(|array| array.len()).sum();
        let leaves = arrays.iter().map(|array| format.leaf_in(leaf, array).array);
        let leaves = Vec::from_iter(leaves.filter(|leaf| leaf.null_count() < leaf.len()).map(|leaf| leaf.to_data()));
        let is_huge = leaves.iter().any(has_huge_value);
        // Parquet's own writers give these types no dictionary in version 1 of the format.
        let may_have_dictionary = !matches!(column.physical_type(), Physical::BOOLEAN | Physical::FIXED_LEN_BYTE_ARRAY)
            && format.properties.dictionary_enabled(column.path());
        Self {
            has_dictionary: may_have_dictionary
                && !is_huge
                && dictionary::is_worthwhile(format, leaf, &leaves, rows, ends),
            has_statistics: !is_huge,
            most_values: ends.then(|| leaves.iter().map(|leaf| leaf.len() - leaf.null_count()).sum()),
        }
    }
}

/// Whether any text or binary value in `array`, at any depth, is so large that copies of it must be avoided.
pub fn has_huge_value(array: &ArrayData) -> bool {
    fn is_any_huge<T: ArrowNativeType>(array: &ArrayData) -> bool {
        let mut ends = array.buffer::<T>(0).windows(2).take(array.len());
        ends.any(|ends| ends[1].as_usize() - ends[0].as_usize() >= HUGE_VALUE_BYTES)
    }
    match array.data_type() {
        DataType::Utf8 | DataType::Binary | DataType::LargeBinary if array.buffers()[1].len() < HUGE_VALUE_BYTES => {
            false
        }
        DataType::Utf8 | DataType::Binary => is_any_huge::<i32>(array),
        DataType::LargeBinary => is_any_huge::<i64>(array),
        _ => array.child_data().iter().any(has_huge_value),
    }
}
