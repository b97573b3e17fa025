//! What a reader needs of a decoder, whether that gives the rows of one table or of many.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use crate::decode::{Decoded, Decoder, RecordSlice, RegistrySchemas, RoutedDecoder};

/// Decodes the slices of one reader, several at a time.
pub trait SliceDecoder: Send + Sync + 'static {
    /// The decoder that knows how the records are encoded.
    fn of_records(&self) -> &Decoder;

    /// How many batches of rows a slice may give.
    fn batch_count(&self) -> usize;

    /// See [`Decoder::decode`].
    fn decode_slice(
        &self,
        records: RecordSlice<'_>,
        schemas: &RegistrySchemas,
        rejected: &BTreeMap<i64, String>,
        now: DateTime<Utc>,
    ) -> Decoded;

    /// Takes in what a slice showed of its source. Returns whether later slices must be decoded again.
    fn learn(decoder: &mut Arc<Self>, decoded: &Decoded) -> bool;
}

impl SliceDecoder for Decoder {
    fn of_records(&self) -> &Decoder {
        self
    }

    fn batch_count(&self) -> usize {
        1
    }

    fn decode_slice(
        &self,
        records: RecordSlice<'_>,
        schemas: &RegistrySchemas,
        rejected: &BTreeMap<i64, String>,
        now: DateTime<Utc>,
    ) -> Decoded {
        self.decode(records, schemas, rejected, now)
    }

    fn learn(decoder: &mut Arc<Self>, decoded: &Decoded) -> bool {
        let profile = decoded.source.clone();
        profile.is_some_and(|profile| Arc::make_mut(decoder).sources.update(&decoded.rows.topic, profile))
    }
}

impl SliceDecoder for RoutedDecoder {
    fn of_records(&self) -> &Decoder {
        self.entry()
    }

    fn batch_count(&self) -> usize {
        self.layout_count()
    }

    /// Nothing is ever `rejected`, since a route whose commit rejects a record is read alone from then on.
    fn decode_slice(
        &self,
        records: RecordSlice<'_>,
        schemas: &RegistrySchemas,
        _rejected: &BTreeMap<i64, String>,
        now: DateTime<Utc>,
    ) -> Decoded {
        self.decode(records, schemas, now)
    }

    fn learn(decoder: &mut Arc<Self>, decoded: &Decoded) -> bool {
        let has_sources = decoded.routed.iter().any(|route| route.source.is_some());
        has_sources && Arc::make_mut(decoder).update_sources(&decoded.routed)
    }
}
