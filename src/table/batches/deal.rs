//! Deals the values of one column, which are in many arrays, to their owners.
//!
//! The column is read once, in order. Arrow's `interleave` serves one owner at a time, and so fetches each part of a
//! column from memory many times. It is used for the rarer types.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, ListArray, StringArray, StructArray, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute;
use arrow::datatypes::{ArrowNativeType, DataType, FieldRef, Fields};
use arrow::error::ArrowError;
use bytes::BytesMut;
use itertools::{Itertools, izip};

use super::blocks::{ALIGNMENT, Room};

/// Text up to this length is copied as if it had this length, which is quicker than copying a varying one.
const STRIDE_BYTES: usize = 64;

/// One array for each owner.
type Shares = Result<Vec<ArrayRef>, ArrowError>;

/// How a column is dealt.
enum Kind<'a> {
    Text,
    Struct(&'a Fields),
    List(&'a FieldRef),
    Numbers { width: usize },
    Other,
}

impl<'a> Kind<'a> {
    fn of(arrays: &[&'a dyn Array]) -> Self {
        match (arrays[0].data_type(), arrays[0].data_type().primitive_width()) {
            (DataType::Utf8, _) => Self::Text,
            (DataType::Struct(fields), _) => Self::Struct(fields),
            (DataType::List(item), _) if arrays.iter().all(|array| is_whole(array.as_list())) => Self::List(item),
            (_, Some(width @ (4 | 8))) => Self::Numbers { width },
            _ => Self::Other,
        }
    }
}

/// Says where each value of some arrays goes.
pub struct Deal {
    /// For each array, the index of the owner of each of its values.
    owners: Vec<Vec<u32>>,
    /// Likewise, the index that each value would have if all were sorted by owner.
    ranks: Vec<Vec<u32>>,
    /// The ranks of each owner's values.
    ranges: Vec<Range<usize>>,
}

impl Deal {
    pub fn new(owners: Vec<Vec<u32>>, owner_count: usize) -> Self {
        let mut counts = vec![0; owner_count];
        owners.iter().flatten().for_each(|&owner| counts[owner as usize] += 1);
        let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
        let mut ranges = starts.map(|start| start..start).collect_vec();
        let mut rank = |&owner: &u32| {
            ranges[owner as usize].end += 1;
            ranges[owner as usize].end as u32 - 1
        };
        let ranks = owners.iter().map(|owners| owners.iter().map(&mut rank).collect()).collect();
        Self { owners, ranks, ranges }
    }

    pub fn count_of(&self, owner: usize) -> usize {
        self.ranges[owner].len()
    }

    /// How much room [`Self::arrays`] takes for each owner, or 0 for one that gets only nulls.
    pub fn bytes_unless_absent(&self, arrays: &[&dyn Array]) -> Vec<usize> {
        let mut totals = vec![0; self.ranges.len()];
        self.add_bytes(arrays, &mut totals);
        let is_absent = |nulls: Option<NullBuffer>| nulls.is_some_and(|nulls| nulls.null_count() == nulls.len());
        totals
            .into_iter()
            .zip(self.nulls(arrays))
            .map(|(bytes, nulls)| if is_absent(nulls) { 0 } else { bytes })
            .collect()
    }

    fn add_bytes(&self, arrays: &[&dyn Array], totals: &mut [usize]) {
        let mut add = |for_each: usize, more: usize| {
            totals.iter_mut().zip(&self.ranges).for_each(|(total, range)| *total += range.len() * for_each + more);
        };
        match Kind::of(arrays) {
            Kind::Text => {
                add(size_of::<i32>(), size_of::<i32>() + STRIDE_BYTES + 2 * ALIGNMENT);
                for (array, owners) in arrays.iter().zip(&self.owners) {
                    let lengths = lengths(array.as_string::<i32>().value_offsets());
                    lengths.zip(owners).for_each(|(length, &owner)| totals[owner as usize] += length as usize);
                }
            }
            Kind::Struct(fields) => (0..fields.len()).for_each(|index| self.add_bytes(&member(arrays, index), totals)),
            Kind::List(_) => {
                add(size_of::<i32>(), size_of::<i32>() + ALIGNMENT);
                let (deal, items) = self.items(arrays);
                deal.add_bytes(&items, totals);
            }
            Kind::Numbers { width } => add(width, ALIGNMENT),
            Kind::Other => {}
        }
    }

    pub fn arrays(&self, arrays: &[&dyn Array], room: Room<'_>) -> Shares {
        match Kind::of(arrays) {
            Kind::Text => self.texts(arrays, room),
            Kind::Struct(fields) => self.structs(arrays, fields, room),
            Kind::List(item) => self.lists(arrays, item, room),
            Kind::Numbers { width: 4 } => self.numbers::<u32>(arrays, room),
            Kind::Numbers { .. } => self.numbers::<u64>(arrays, room),
            Kind::Other => self.interleave(arrays),
        }
    }

    fn numbers<T: ArrowNativeType>(&self, arrays: &[&dyn Array], room: Room<'_>) -> Shares {
        let data = arrays.iter().map(|array| array.to_data()).collect_vec();
        let sorted = self.sorted(data.iter().map(|data| data.buffer::<T>(0).iter().copied()));
        let array = |(owner, nulls): (usize, _)| {
            let values = &sorted[self.ranges[owner].clone()];
            let data = ArrayData::builder(arrays[0].data_type().clone()).len(values.len()).nulls(nulls);
            data.add_buffer(room.copy(owner, values)).build().map(make_array)
        };
        self.nulls(arrays).into_iter().enumerate().map(array).collect()
    }

    fn texts(&self, arrays: &[&dyn Array], room: Room<'_>) -> Shares {
        let texts = arrays.iter().map(|array| array.as_string::<i32>());
        let offsets = self.offsets(texts.clone().map(StringArray::value_offsets), room)?;
        let buffer = |(owner, offsets): (usize, &OffsetBuffer<i32>)| {
            let bytes = offsets[offsets.len() - 1] as usize + STRIDE_BYTES;
            let mut buffer = room.take(owner, bytes);
            buffer.resize(bytes, 0);
            (buffer, 0)
        };
        let mut shares = offsets.iter().enumerate().map(buffer).collect_vec();
        for (array, owners) in texts.zip(&self.owners) {
            let bytes = array.value_data();
            for (ends, &owner) in array.value_offsets().windows(2).zip(owners) {
                let (onward, length) = (&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize);
                let (share, end) = &mut shares[owner as usize];
                match onward.first_chunk::<STRIDE_BYTES>() {
                    Some(stride) if length <= STRIDE_BYTES => share[*end..][..STRIDE_BYTES].copy_from_slice(stride),
                    _ => share[*end..][..length].copy_from_slice(&onward[..length]),
                }
                *end += length;
            }
        }
        #[allow(unsafe_code, reason = "a measured gain: checking the text again takes a tenth of a division")]
        let array = |(offsets, (mut bytes, end), nulls): (_, (BytesMut, _), _)| -> ArrayRef {
            bytes.truncate(end);
            // SAFETY: the bytes are whole values of other string arrays, and the offsets and nulls are those of the same
            // values, in the same order.
            Arc::new(unsafe { StringArray::new_unchecked(offsets, bytes.freeze().into(), nulls) })
        };
        Ok(izip!(offsets, shares, self.nulls(arrays)).map(array).collect())
    }

    fn structs(&self, arrays: &[&dyn Array], fields: &Fields, room: Room<'_>) -> Shares {
        let members: Vec<_> = (0..fields.len()).map(|index| self.arrays(&member(arrays, index), room)).try_collect()?;
        let array = |(owner, nulls): (usize, _)| -> Result<ArrayRef, _> {
            let members = members.iter().map(|shares| shares[owner].clone()).collect();
            Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls, self.count_of(owner))?))
        };
        self.nulls(arrays).into_iter().enumerate().map(array).collect()
    }

    fn lists(&self, arrays: &[&dyn Array], item: &FieldRef, room: Room<'_>) -> Shares {
        let offsets = self.offsets(arrays.iter().map(|array| array.as_list::<i32>().value_offsets()), room)?;
        let (deal, items) = self.items(arrays);
        let array = |(offsets, items, nulls)| -> Result<ArrayRef, _> {
            Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?))
        };
        izip!(offsets, deal.arrays(&items, room)?, self.nulls(arrays)).map(array).collect()
    }

    /// The items of some `lists`, and where they go.
    fn items<'a>(&self, lists: &[&'a dyn Array]) -> (Self, Vec<&'a dyn Array>) {
        let lists = lists.iter().map(|array| array.as_list::<i32>());
        let item_owners = lists.clone().zip(&self.owners).map(|(list, owners)| {
            let mut item_owners = Vec::with_capacity(list.values().len());
            list.value_offsets()[1..]
                .iter()
                .zip(owners)
                .for_each(|(&end, &owner)| item_owners.resize(end as usize, owner));
            item_owners
        });
        (Self::new(item_owners.collect(), self.ranges.len()), lists.map(|list| list.values().as_ref()).collect())
    }

    fn interleave(&self, arrays: &[&dyn Array]) -> Shares {
        let places = arrays.iter().enumerate().map(|(index, array)| (0..array.len()).map(move |row| (index, row)));
        let places = self.sorted(places);
        self.ranges.iter().map(|range| compute::interleave(arrays, &places[range.clone()])).collect()
    }

    /// Gives each owner's offsets, from those of the arrays of text or lists.
    fn offsets<'a>(
        &self,
        arrays: impl Iterator<Item = &'a [i32]> + Clone,
        room: Room<'_>,
    ) -> Result<Vec<OffsetBuffer<i32>>, ArrowError> {
        let total = arrays.clone().map(|offsets| (offsets[offsets.len() - 1] - offsets[0]) as usize).sum();
        i32::try_from(total).map_err(|_| ArrowError::OffsetOverflowError(total))?;
        let lengths = self.sorted(arrays.map(lengths));
        let mut offsets = vec![0];
        let share = |(owner, range): (usize, &Range<usize>)| {
            let mut end = 0;
            offsets.truncate(1);
            offsets.extend(lengths[range.clone()].iter().map(|length| {
                end += length;
                end
            }));
            OffsetBuffer::new(room.copy(owner, &offsets).into())
        };
        Ok(self.ranges.iter().enumerate().map(share).collect())
    }

    fn nulls(&self, arrays: &[&dyn Array]) -> Vec<Option<NullBuffer>> {
        if arrays.iter().all(|array| array.null_count() == 0) {
            return vec![None; self.ranges.len()];
        }
        let mut valid = self.blank();
        for (array, ranks) in arrays.iter().zip(&self.ranks) {
            match array.nulls() {
                Some(nulls) => nulls.valid_indices().for_each(|row| valid[ranks[row] as usize] = true),
                None => ranks.iter().for_each(|&rank| valid[rank as usize] = true),
            }
        }
        let nulls = |valid: &[bool]| NullBuffer::new(BooleanBuffer::collect_bool(valid.len(), |row| valid[row]));
        self.ranges.iter().map(|range| Some(nulls(&valid[range.clone()])).filter(|it| it.null_count() > 0)).collect()
    }

    /// Sorts the values of all arrays by owner. One buffer stays in the CPU's cache, which one for each owner would not.
    fn sorted<T: Copy + Default>(&self, arrays: impl Iterator<Item = impl Iterator<Item = T>>) -> Vec<T> {
        let mut sorted = self.blank();
        for (values, ranks) in arrays.zip(&self.ranks) {
            values.zip(ranks).for_each(|(value, &rank)| sorted[rank as usize] = value);
        }
        sorted
    }

    fn blank<T: Copy + Default>(&self) -> Vec<T> {
        vec![T::default(); self.ranges.last().map_or(0, |last| last.end)]
    }
}

fn lengths(offsets: &[i32]) -> impl Iterator<Item = i32> {
    offsets.windows(2).map(|ends| ends[1] - ends[0])
}

fn member<'a>(structs: &[&'a dyn Array], index: usize) -> Vec<&'a dyn Array> {
    structs.iter().map(|array| array.as_struct().column(index).as_ref()).collect()
}

/// Whether all items belong to the list's rows, as they do unless it is a slice.
fn is_whole(list: &ListArray) -> bool {
    let offsets = list.value_offsets();
    offsets[0] == 0 && offsets[list.len()] as usize == list.values().len()
}
