//! Gives the buffers of each of many batches one allocation.
//!
//! A hundred routes would otherwise hold tens of thousands of buffers of all sizes, and free them in no order. The
//! system's allocator then takes a tenth of the worker's CPU time to search the gaps.

use std::sync::Mutex;

use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, ToByteSlice};
use bytes::{Buf, BytesMut};

use crate::runtime::lock;

/// What a buffer's start is a multiple of. It may take this much more of its block than it asked for.
pub const ALIGNMENT: usize = 8;

/// The unused part of each batch's allocation.
pub struct Blocks(Vec<Mutex<BytesMut>>);

/// Where one column gets its buffers.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    blocks: &'a Blocks,
    reserved: &'a [usize],
}

impl Blocks {
    pub fn new(sizes: impl Iterator<Item = usize>) -> Self {
        Self(sizes.map(|bytes| Mutex::new(aligned(bytes))).collect())
    }

    /// For a column that has `reserved` so many bytes of each block. Where that is none, its buffers are allocated on
    /// their own, and so can be freed before the others.
    pub fn room<'a>(&'a self, reserved: &'a [usize]) -> Room<'a> {
        Room { blocks: self, reserved }
    }
}

impl Room<'_> {
    /// An empty buffer of the batch `index`, which can take so many `bytes`.
    pub fn take(self, index: usize, bytes: usize) -> BytesMut {
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        let mut block = lock(&self.blocks.0[index]);
        if self.reserved[index] == 0 || block.capacity() < bytes {
            return aligned(bytes);
        }
        let rest = block.split_off(bytes);
        std::mem::replace(&mut block, rest)
    }

    pub fn copy<T: ArrowNativeType>(self, index: usize, values: &[T]) -> Buffer {
        let mut buffer = self.take(index, size_of_val(values));
        buffer.extend_from_slice(values.to_byte_slice());
        buffer.freeze().into()
    }
}

fn aligned(bytes: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(bytes + ALIGNMENT);
    let padding = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    buffer.resize(padding, 0);
    buffer.advance(padding);
    buffer
}
