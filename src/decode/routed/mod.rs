//! Decodes each record of an entry with `route_by` once, and writes its rows in the schemas of their routes.

mod fan_out;
mod guess;
mod pool;
mod route;
mod sharing;
#[cfg(test)]
mod tests;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bumpalo::Bump;
use chrono::{DateTime, Utc};
use indexmap::IndexMap;

use self::fan_out::{FanOut, Finished};
pub use self::pool::RowPool;
use self::route::{RouteDecoder, Routes};
use self::sharing::decode_alike;
use super::decoder::{Decoder, SIZING_RECORDS, sizing_factor};
use super::format::RegistrySchemas;
use super::output::{BadRecord, Decoded, RouteRows};
use super::records::RecordSlice;
use super::row::RecordOutcome;
use crate::checkpoint::{Positions, RouteName};
use crate::config::{OnError, RouteBy};

/// The most memory for the rows of one call. It is more than one table gets, so that each route has a fair batch.
const MOST_BATCH_BYTES: usize = 16 << 20;

/// The offsets of the records that a route's schema must change for, by the index of their slice in a sample.
pub type Wanted = BTreeMap<usize, Vec<i64>>;

/// Decodes records for all routes of an entry. Threads may share it.
#[derive(Clone)]
pub struct RoutedDecoder {
    /// Has no table. It reads the records, and judges the rows of routes that are not listed yet.
    entry: Decoder,
    route_by: Arc<RouteBy>,
    routes: Routes,
    last_layout: u64,
    /// How many routes have each layout.
    layouts: BTreeMap<u64, usize>,
}

/// What one pass over some records gave.
struct Pass {
    decoded: Decoded,
    /// The records that each route needs a table or a new schema for.
    wanted: IndexMap<RouteName, Vec<i64>>,
}

impl RoutedDecoder {
    /// `entry` is the decoder for an entry with `route_by`. It has no routes at first.
    pub fn new(entry: Decoder) -> Self {
        let route_by = entry.config().route_by.clone().expect("the entry is routed");
        Self { entry, route_by, routes: Routes::default(), last_layout: 0, layouts: BTreeMap::new() }
    }

    pub fn entry(&self) -> &Decoder {
        &self.entry
    }

    /// How many batches of rows a slice may give, if the routes that can share one do.
    pub fn layout_count(&self) -> usize {
        self.layouts.len()
    }

    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    pub fn max_tables(&self) -> usize {
        self.route_by.max_tables
    }

    /// Gives the route its rows from the offsets `written` on, in the schema of `decoder`.
    pub fn write_route(&mut self, name: RouteName, mut decoder: Decoder, written: Positions) {
        if let Some(Some(former)) = self.routes.get(&name) {
            decoder.sources.extend(&former.decoder.sources);
        }
        let alike = self.routes.values().flatten().find(|other| decode_alike(&other.decoder, &decoder));
        let layout = alike.map_or(self.last_layout + 1, |other| other.layout);
        self.last_layout = self.last_layout.max(layout);
        *self.layouts.entry(layout).or_default() += 1;
        self.list(name, Some(Arc::new(RouteDecoder { decoder, written, layout })));
    }

    /// Lists a route whose rows are skipped, because another reader takes them.
    pub fn skip_route(&mut self, name: RouteName) {
        self.list(name, None);
    }

    fn list(&mut self, name: RouteName, route: Option<Arc<RouteDecoder>>) {
        if let Some(former) = self.routes.insert(name, route).flatten()
            && let Entry::Occupied(mut count) = self.layouts.entry(former.layout)
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    /// Takes in what a slice showed of the routes' sources. Returns whether later slices must be decoded again.
    pub fn update_sources(&mut self, routed: &[RouteRows]) -> bool {
        let mut has_changed = false;
        for RouteRows { route, rows, source, .. } in routed {
            if let (Some(Some(known)), Some(profile)) = (self.routes.get_mut(route), source) {
                has_changed |= Arc::make_mut(known).decoder.sources.update(&rows.topic, profile.clone());
            }
        }
        has_changed
    }

    /// Decodes a chunk as [`Decoder::decode`] does, with the rows in [`Decoded::routed`] and [`Decoded::shared`]. It is
    /// outgrown also if a record needs a route that is not listed.
    pub fn decode(&self, records: RecordSlice<'_>, schemas: &RegistrySchemas, now: DateTime<Utc>) -> Decoded {
        let Pass { mut decoded, wanted } = self.pass(records, schemas, now, &BTreeSet::new(), false);
        let mut hopeless = BTreeSet::new();
        for (name, offsets) in wanted {
            let may_fit = self.routes.get(&name).and_then(Option::as_ref).is_none_or(|route| {
                let is_own = |bad: &&mut BadRecord| offsets.binary_search(&bad.offset).is_ok();
                route.decoder.explain(records.pick(&offsets).all(), schemas, decoded.bad.iter_mut().filter(is_own))
            });
            decoded.outgrown |= may_fit;
            hopeless.extend((!may_fit).then_some(name));
        }
        if hopeless.is_empty() || !self.entry.config().rescue {
            return decoded;
        }
        // No schema has room for the new fields of these routes, so they are rescued.
        let Decoded { rest, outgrown, .. } = decoded;
        drop(decoded);
        let rescued =
            self.pass(rest.map_or(records, |rest| records.before(rest)), schemas, now, &hopeless, false).decoded;
        Decoded { outgrown, rest: rescued.rest.or(rest.filter(|_| rescued.halt.is_none())), ..rescued }
    }

    /// Finds the routes that need a table or a new schema for `sample`, in the order of their first such records.
    pub fn survey(&self, sample: &[RecordSlice<'_>], schemas: &RegistrySchemas) -> IndexMap<RouteName, Wanted> {
        let mut found = IndexMap::<RouteName, Wanted>::new();
        for (index, &slice) in sample.iter().enumerate() {
            let mut unread = Some(slice);
            while let Some(records) = unread {
                let Pass { decoded, wanted } =
                    self.pass(records, schemas, DateTime::UNIX_EPOCH, &BTreeSet::new(), true);
                for (name, offsets) in wanted {
                    found.entry(name).or_default().entry(index).or_default().extend(offsets);
                }
                unread = decoded.rest.map(|rest| records.since(rest));
            }
        }
        found
    }

    /// The `frozen` routes ask for no new schema. A survey goes on past a record that a new route would take.
    fn pass(
        &self,
        records: RecordSlice<'_>,
        schemas: &RegistrySchemas,
        now: DateTime<Utc>,
        frozen: &BTreeSet<RouteName>,
        is_survey: bool,
    ) -> Pass {
        let try_pass = |is_shared| self.try_pass(records, schemas, now, frozen, is_survey, is_shared);
        // A survey looks for the very records that set routes apart.
        (!is_survey).then(|| try_pass(true)).flatten().or_else(|| try_pass(false)).expect("no writer is shared")
    }

    /// Gives `None` if writers are shared, and a record does not allow that.
    fn try_pass(
        &self,
        records: RecordSlice<'_>,
        schemas: &RegistrySchemas,
        now: DateTime<Utc>,
        frozen: &BTreeSet<RouteName>,
        is_survey: bool,
        is_shared: bool,
    ) -> Option<Pass> {
        let arena = Bump::new();
        let mut reader = self.entry.event_reader(schemas, &arena);
        let mut fan_out = FanOut::new(&self.entry, &self.route_by, &self.routes, frozen, schemas, &arena);
        if is_shared {
            fan_out.share_writers(records);
        }
        let mut bad = Vec::new();
        let mut halt = None;
        let mut rest = None;
        let mut skipped = 0;
        let batch_bytes = self.entry.batch_bytes(MOST_BATCH_BYTES);
        let count = records.iter().len();
        let writers = if is_shared { self.layout_count() } else { self.routes.len() };
        // Each writer should have seen enough records, but most of the chunk should be still to come.
        let sizing_records = (writers * SIZING_RECORDS).min(count / 8).max(SIZING_RECORDS);
        for (index, consumed) in records.consumed_at(now).enumerate() {
            if index == sizing_records {
                fan_out.make_room(sizing_factor(index, count), batch_bytes.min(MOST_BATCH_BYTES));
            }
            let offset = consumed.record.offset;
            if fan_out.most_bytes() + arena.allocated_bytes() > batch_bytes {
                rest = Some(offset);
                break;
            }
            let outcome = fan_out.take(&consumed, &mut reader);
            if fan_out.must_separate {
                return None;
            }
            let (halts, error) = match outcome {
                RecordOutcome::Written => continue,
                RecordOutcome::Skipped => {
                    skipped += 1;
                    continue;
                }
                RecordOutcome::NeedsChange(_) if is_survey => continue,
                RecordOutcome::NeedsChange(change) => (false, change.into_reason()),
                RecordOutcome::Bad(error) => (error.halts(), error.into_message()),
            };
            if halts || self.entry.config().on_error == OnError::Stop {
                halt = Some(BadRecord { offset, error });
                break;
            }
            bad.push(BadRecord { offset, error });
        }
        let Finished { rows, routed, shared, wanted } = fan_out.finish(records);
        Some(Pass {
            decoded: Decoded {
                rows,
                routed,
                shared,
                bad,
                halt,
                rest,
                skipped,
                outgrown: false,
                source: None,
                source_time: None,
            },
            wanted,
        })
    }
}
