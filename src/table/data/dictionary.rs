//! Decides which columns of a row group get a dictionary, from a sample of its first rows.
//!
//! For values that seldom repeat, a dictionary costs both time and space. They are stored plain: the delta
//! encodings are smaller still, but some engines' vectorized readers refuse them.

use std::hash::BuildHasher;

use arrow::array::ArrayData;
use arrow::datatypes::DataType;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashMapExt};

use super::format::ParquetFormat;

const SAMPLE_VALUES: usize = 4096;
const GLANCED_VALUES: usize = 256;

/// The most dictionary entries for each sampled value. A larger estimate is usually far too low, as with times and
/// skewed ids.
const TRUSTED_ENTRIES: usize = 3;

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
    if let Some(latest) = format.efforts.repeats(leaf) {
        return Some(Sample::of(arrays, values, GLANCED_VALUES)).filter(Sample::is_mostly_repeats).unwrap_or(latest);
    }
    let sample = Sample::of(arrays, values, SAMPLE_VALUES);
    format.efforts.note_repeats(leaf, sample);
    sample
}

/// How often some values of a column repeat each other.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    count: usize,
    distinct: usize,
    /// How many of the distinct values it has exactly once, and exactly twice.
    once: usize,
    twice: usize,
    distinct_bytes: usize,
}

impl Sample {
    fn of(arrays: &[ArrayData], non_nulls: usize, most_values: usize) -> Self {
        let step = non_nulls.div_ceil(most_values).max(1);
        // An estimate can do with the hashes alone.
        let hasher = RandomState::default();
        let mut uses = HashMap::<u64, u32>::with_capacity(non_nulls / step);
        let mut sample = Self::default();
        for array in arrays {
            let bytes_at = bytes_of(array);
            for value in (0..array.len()).step_by(step).filter(|&index| array.is_valid(index)).filter_map(bytes_at) {
                let times = uses.entry(hasher.hash_one(value)).or_default();
                *times += 1;
                sample.count += 1;
                sample.distinct_bytes += if *times == 1 { value.len() } else { 0 };
            }
        }
        [sample.once, sample.twice] = [1, 2].map(|times| uses.values().filter(|&&count| count == times).count());
        Self { distinct: uses.len(), ..sample }
    }

    fn is_mostly_repeats(&self) -> bool {
        self.count >= GLANCED_VALUES / 2 && self.once * 8 <= self.count
    }

    /// Whether a dictionary of this many `values` would fit in `most_bytes`, and use its entries twice on average.
    fn repays_dictionary(&self, values: usize, most_bytes: usize) -> bool {
        let Self { count, distinct, once, twice, distinct_bytes } = *self;
        if distinct == 0 {
            return true;
        }
        // Chao's estimate of the values that the sample missed. They turn up no faster than they did in it.
        let unseen = (once * once / (2 * twice + 2)).min(once * values.saturating_sub(count) / count);
        let entries = distinct + unseen;
        entries <= TRUSTED_ENTRIES * count
            && 2 * entries <= values
            && entries * (distinct_bytes / distinct) <= most_bytes
    }
}

/// Returns what gives the bytes of the value at an index, or `None` for a type without such bytes.
fn bytes_of<'a>(array: &'a ArrayData) -> impl Fn(usize) -> Option<&'a [u8]> {
    let bytes = array.buffers().last().map_or(&[][..], |buffer| buffer.as_slice());
    let (short, long, width): (&[i32], &[i64], _) = match array.data_type() {
        DataType::Utf8 | DataType::Binary => (array.buffer(0), &[], None),
        DataType::LargeBinary => (&[], array.buffer(0), None),
        &DataType::FixedSizeBinary(width) => (&[], &[], Some(width as usize)),
        other => (&[], &[], other.primitive_width()),
    };
    move |index| {
        bytes.get(match (width, short.get(index..index + 2)) {
            (Some(width), _) => (array.offset() + index) * width..(array.offset() + index + 1) * width,
            (None, Some(ends)) => ends[0] as usize..ends[1] as usize,
            (None, None) => *long.get(index)? as usize..*long.get(index + 1)? as usize,
        })
    }
}
