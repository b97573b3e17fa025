//! Lets the routes that have the same columns share one writer, whose rows a [`super::RowPool`] divides later.
//!
//! A writer for each route would fill thousands of small buffers in turn, which no CPU cache holds, and would learn the
//! order of the fields anew for a few rows.

use iceberg::spec::{NestedField, Schema, StructType, Type};
use itertools::Itertools;

use crate::decode::decoder::Decoder;
use crate::decode::path::fold;
use crate::decode::row::TableShape;

/// Whether the decoders of two routes of one entry give the same rows and errors for every event, but for the order and
/// the ids of their columns. Those depend on which fields a route's first records happened to have.
///
/// The decoders of upsert tables never do, since each remembers what it has seen of its source.
pub fn decode_alike(left: &Decoder, right: &Decoder) -> bool {
    let both_append = left.only_appends() && right.only_appends();
    let (true, Some(left), Some(right)) = (both_append, left.shape(), right.shape()) else { return false };
    let [left_row, right_row] = [left, right].map(|shape| shape.schema.as_struct());
    (left_row == right_row || same_members(left_row, right_row) && has_distinct_paths(&left.schema))
        && identifiers(&left.schema) == identifiers(&right.schema)
        && partition_terms(left) == partition_terms(right)
        && left.format_version == right.format_version
        && left.former_names == right.former_names
}

fn same_members(left: &StructType, right: &StructType) -> bool {
    let has_twin = |field: &NestedField| right.field_by_name(&field.name).is_some_and(|twin| same_field(field, twin));
    left.fields().len() == right.fields().len() && left.fields().iter().all(|field| has_twin(field))
}

fn same_field(left: &NestedField, right: &NestedField) -> bool {
    let is_same_type = match (&*left.field_type, &*right.field_type) {
        (Type::Struct(left), Type::Struct(right)) => same_members(left, right),
        (Type::List(left), Type::List(right)) => same_field(&left.element_field, &right.element_field),
        (Type::Map(left), Type::Map(right)) => {
            same_field(&left.key_field, &right.key_field) && same_field(&left.value_field, &right.value_field)
        }
        (left, right) => left == right,
    };
    is_same_type
        && (left.required, &left.doc) == (right.required, &right.doc)
        && (&left.initial_default, &left.write_default) == (&right.initial_default, &right.write_default)
}

/// Where paths differ only by letter case, the order of the columns decides which of them takes a field.
fn has_distinct_paths(schema: &Schema) -> bool {
    schema.field_id_to_fields().keys().map(|&id| schema.name_by_field_id(id).map(fold)).all_unique()
}

fn identifiers(schema: &Schema) -> Vec<Option<&str>> {
    schema.identifier_field_ids().map(|id| schema.name_by_field_id(id)).sorted().collect()
}

fn partition_terms(shape: &TableShape) -> Vec<impl PartialEq> {
    let terms = shape.partition_spec.fields().iter();
    terms.map(|term| (shape.schema.name_by_field_id(term.source_id), term.transform)).collect()
}

/// For each row of a shared writer, the index of its route and the offset of its record.
#[derive(Default)]
pub struct RowOwners(Vec<(usize, i64)>);

impl RowOwners {
    /// Notes that the writer went from `before` rows to `after`. It may have taken rows back since the last call.
    #[inline]
    pub fn note(&mut self, before: usize, after: usize, route: usize, offset: i64) {
        self.0.truncate(before);
        self.0.resize(after, (route, offset));
    }

    /// Gives the rows from `first` on to another route.
    #[inline]
    pub fn reassign(&mut self, first: usize, route: usize) {
        self.0[first..].iter_mut().for_each(|(owner, _)| *owner = route);
    }

    /// Gives the route of each of the writer's `rows`, and how many records gave rows to each of all the `routes`.
    pub fn finish(self, rows: usize, routes: usize) -> (Vec<u32>, Vec<u64>) {
        let owners = &self.0[..rows];
        let mut records = vec![0; routes];
        let mut last_offsets = vec![None; routes];
        for &(route, offset) in owners {
            records[route] += u64::from(last_offsets[route].replace(offset) != Some(offset));
        }
        (owners.iter().map(|&(route, _)| route as u32).collect(), records)
    }
}
