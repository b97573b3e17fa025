//! Decides which columns of a row group get a dictionary, from a sample of its first rows.
//!
//! For values that seldom repeat, a dictionary costs both time and space. They are stored plain: the delta
//! encodings are smaller still, but some engines' vectorized readers refuse them.

use arrow::array::ArrayData;

use super::format::ParquetFormat;
use super::sample::Sample;

const SAMPLE_VALUES: usize = 4096;
const GLANCED_VALUES: usize = 256;

/// The number of rows that is assumed for a row group that stays open.
const LIKELY_ROWS: usize = 500_000;

/// Fewer values than this save less than a dictionary costs to set up.
const LEAST_VALUES: usize = 32;

/// Decides for the column `leaf`, which starts with `arrays` of this many `rows`. If the row group `ends`, it has no others.
pub fn is_worthwhile(format: &ParquetFormat, leaf: usize, arrays: &[ArrayData], rows: usize, ends: bool) -> bool {
    let values: usize = arrays.iter().map(|array| array.len() - array.null_count()).sum();
    if ends && values < LEAST_VALUES {
        return false;
    }
    let sample = sample(format, leaf, arrays, values);
    let growth = if ends { 1 } else { LIKELY_ROWS.div_ceil(rows.max(1)) };
    sample.repays_dictionary(values * growth, format.properties.dictionary_page_size_limit())
}

/// A whole sample takes a tenth as long as encoding a small row group, so the latest serves for the next ones too. Those
/// may have far fewer distinct values, which a glance shows.
fn sample(format: &ParquetFormat, leaf: usize, arrays: &[ArrayData], values: usize) -> Sample {
    if values <= SAMPLE_VALUES {
        return Sample::of(arrays, values, SAMPLE_VALUES);
    }
    if let Some(latest) = format.plan.repeats(leaf) {
        let glance = Sample::of(arrays, values, GLANCED_VALUES);
        return if glance.is_mostly_repeats(GLANCED_VALUES / 2) { glance } else { latest };
    }
    let sample = Sample::of(arrays, values, SAMPLE_VALUES);
    format.plan.note_repeats(leaf, sample);
    sample
}
