//! Holds the rows that routes share, until each route has enough for a batch of its own.
//!
//! A batch costs about as much as ten rows to make and to free, and a slice may give a route fewer. Waiting delays
//! nothing, as no row is visible before the next checkpoint.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use itertools::Itertools;

use super::route::Routes;
use crate::checkpoint::RouteName;
use crate::decode::output::{Decoded, RouteRows, Rows, SharedRows};
use crate::runtime::{MemoryBudget, Result};
use crate::table::batches::{self, Run};

/// What a pool should have for each route with rows in it, before it is divided.
const BYTES_PER_ROUTE: usize = 768 << 10;
/// Far below the 2 GiB that one column of text can hold.
const MOST_BYTES: usize = 256 << 20;

/// Rows of many routes, in the order of their arrival.
#[derive(Default)]
pub struct RowPool {
    by_layout: BTreeMap<u64, Vec<SharedRows>>,
    /// The routes that have rows here, by their index in the decoder.
    owners: BTreeMap<u32, Owner>,
    bytes: usize,
}

struct Owner {
    name: RouteName,
    schema: SchemaRef,
    records: u64,
}

impl RowPool {
    /// It includes what dividing the rows takes, but for their copy.
    pub fn memory_bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self, budget: &MemoryBudget) -> bool {
        // It gets a small part of the budget, since the copy takes as much again.
        self.bytes >= (self.owners.len() * BYTES_PER_ROUTE).min(budget.total() / 16).min(MOST_BYTES)
    }

    /// Whether it has rows that must be written before some of the [`Decoded::routed`] ones, to keep their order.
    pub fn precedes(&self, decoded: &Decoded, routes: &Routes) -> bool {
        let index_of = |rows: &RouteRows| routes.get_index_of(&rows.route);
        decoded.routed.iter().filter_map(index_of).any(|index| self.owners.contains_key(&(index as u32)))
    }

    /// Adds rows that were decoded for `routes`. The pool must be emptied before a route's schema changes.
    pub fn push(&mut self, shared: SharedRows, routes: &Routes) {
        for ((index, &records), (name, route)) in (0..).zip(&shared.records).zip(routes) {
            let Some(route) = route.as_ref().filter(|_| records > 0) else { continue };
            let new = || Owner { name: name.clone(), schema: route.decoder.arrow_schema().clone(), records: 0 };
            self.owners.entry(index).or_insert_with(new).records += records;
        }
        let shared = SharedRows { records: Vec::new(), ..shared };
        self.bytes += batches::memory_bytes(&shared.rows.batch) + batches::working_bytes(&shared.rows.batch);
        self.by_layout.entry(shared.layout).or_default().push(shared);
    }

    /// Gives each route its rows, in their order and in its own schema. A route may get several batches.
    pub fn divide(mut self) -> Result<Vec<RouteRows>> {
        let has_one_schema = |a: &SharedRows, b: &SharedRows| a.rows.batch.schema_ref() == b.rows.batch.schema_ref();
        let alike = self.by_layout.values().flat_map(|parts| parts.chunk_by(has_one_schema));
        let mut divided = Vec::new();
        for run in alike.flat_map(|parts| Run::split(parts, |part| (&part.rows.batch, part.owners.len()))) {
            let parts = run.iter().map(|part| (&part.rows.batch, part.owners.as_slice())).collect_vec();
            for (index, batch) in batches::divide(&parts)? {
                let Some(owner) = self.owners.get_mut(&index) else { continue };
                let rows = Rows { batch: batches::rearrange(batch, &owner.schema)?, ..run[0].rows.clone() };
                let records = std::mem::take(&mut owner.records);
                divided.push(RouteRows { route: owner.name.clone(), rows, source: None, records, halts: false });
            }
        }
        Ok(divided)
    }
}
