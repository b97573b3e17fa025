//! Estimates from a sample how many distinct values a column has.

use std::hash::BuildHasher;

use arrow::array::ArrayData;
use arrow::datatypes::DataType;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashMapExt};

/// The most dictionary entries for each sampled value. A larger estimate is usually far too low, as with times and
/// skewed ids.
const TRUSTED_ENTRIES: usize = 3;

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
    pub fn of(arrays: &[ArrayData], non_nulls: usize, most_values: usize) -> Self {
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

    /// A sample of fewer than `least_count` values does not show that.
    pub fn is_mostly_repeats(&self, least_count: usize) -> bool {
        self.count >= least_count && self.once * 8 <= self.count
    }

    /// Whether a dictionary of this many `values` would fit in `most_bytes`, and use its entries twice on average.
    pub fn repays_dictionary(&self, values: usize, most_bytes: usize) -> bool {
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
