//! Hands each event of a record to the writer of its route, and keeps the rows of all of them or of none.
//!
//! The exception is an error that stops a table. It stops only the route whose row it is in, and the other routes keep
//! their rows of that record.
//!
//! Routes may share a writer. That holds only while they all fare alike: once a record would stop one of them, change
//! its schema or is huge, the caller must start over with a writer for each.

use std::collections::BTreeSet;
use std::sync::Arc;

use bumpalo::Bump;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::guess::WriterGuess;
use super::route::{RouteDecoder, Routes};
use super::sharing::RowOwners;
use crate::checkpoint::{RouteName, TopicPartition};
use crate::config::{OnError, RouteBy};
use crate::decode::column::CELL_BYTES;
use crate::decode::decoder::Decoder;
use crate::decode::envelope::{Event, Operation};
use crate::decode::error::{RecordError, RecordResult, shorten};
use crate::decode::events::{EventReader, EventSink, Origin};
use crate::decode::format::{RegistrySchemas, Value};
use crate::decode::limits;
use crate::decode::output::{RouteRows, Rows, SharedRows};
use crate::decode::records::{ConsumedRecord, RecordSlice};
use crate::decode::row::{RecordOutcome, RecordWriter, Router, SchemaChange, pass_over};

/// Shared rows are copied when they are divided. More than this of one record may leave no memory for that.
const MOST_SHARED_RECORD_BYTES: usize = 8 << 20;

/// The rows of all routes for one run of records of one partition.
pub struct FanOut<'a> {
    entry: &'a Decoder,
    route_by: &'a RouteBy,
    routes: &'a Routes,
    frozen: &'a BTreeSet<RouteName>,
    schemas: &'a RegistrySchemas,
    arena: &'a Bump,
    router: Router<'a>,
    guess: WriterGuess<'a>,
    /// Tells whether an event would give a new table a row. It keeps none.
    tableless: RecordWriter<'a>,
    /// For each of `routes`, the index of the one whose writer it shares, if it shares one. That may be its own.
    shared: Vec<Option<usize>>,
    /// Whether a record has set apart a route that shares its writer. The rows are then of no use.
    pub must_separate: bool,
    /// By index into `routes`. Each is made for its first event.
    outputs: Vec<Option<Box<RouteOutput<'a>>>>,
    wanted: IndexMap<RouteName, Vec<i64>>,
    /// About the memory of all rows.
    bytes: usize,
    record: OpenRecord,
}

/// What all the records gave.
pub struct Finished {
    /// The entry's own, of which there are none.
    pub rows: Rows,
    pub routed: Vec<RouteRows>,
    pub shared: Vec<SharedRows>,
    /// The records that routes want a schema for.
    pub wanted: IndexMap<RouteName, Vec<i64>>,
}

struct RouteOutput<'a> {
    writer: RecordWriter<'a>,
    /// The offset from which on the route takes rows.
    written: i64,
    /// A record whose events the route is not even to judge.
    ignored: Option<i64>,
    /// Whether it has had an event of the open record.
    is_open: bool,
    state: OutputState,
    records: u64,
    bytes: usize,
    /// Present if routes share the writer.
    owners: Option<RowOwners>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OutputState {
    Running,
    /// It stops unless its schema changes, for which the rest of its records should have a say too.
    Outgrown,
    Stopped,
}

/// What the events of the record that is being read have met so far.
#[derive(Default)]
struct OpenRecord {
    /// The indexes of their outputs.
    routes: Vec<usize>,
    unlisted: IndexSet<RouteName>,
    /// The route whose writer has returned an error.
    blamed: Option<usize>,
    bytes_before: usize,
    /// How many of them went to shared writers.
    shared_events: usize,
}

impl<'a> FanOut<'a> {
    pub fn new(
        entry: &'a Decoder,
        route_by: &'a RouteBy,
        routes: &'a Routes,
        frozen: &'a BTreeSet<RouteName>,
        schemas: &'a RegistrySchemas,
        arena: &'a Bump,
    ) -> Self {
        Self {
            router: entry.router(route_by, schemas, arena),
            guess: WriterGuess::new(routes.len()),
            tableless: entry.record_writer(schemas, arena),
            shared: vec![None; routes.len()],
            must_separate: false,
            outputs: routes.iter().map(|_| None).collect(),
            wanted: IndexMap::new(),
            bytes: 0,
            record: OpenRecord::default(),
            entry,
            route_by,
            routes,
            frozen,
            schemas,
            arena,
        }
    }

    /// Has the routes of one layout share a writer, as far as they take all of `records`. Call it before the first.
    pub fn share_writers(&mut self, records: RecordSlice<'_>) {
        let Some(first) = records.iter().next() else { return };
        let partition = TopicPartition { topic: records.topic().clone(), index: records.partition() };
        let takes_all = |route: &RouteDecoder| route.written.get(&partition).is_none_or(|&next| next <= first.offset);
        let layouts = self.routes.iter().enumerate().filter_map(|(index, (name, route))| {
            let route = route.as_deref().filter(|route| takes_all(route) && !self.frozen.contains(name))?;
            Some((route.layout, index))
        });
        for indexes in layouts.into_group_map().into_values().filter(|indexes| indexes.len() > 1) {
            indexes.iter().for_each(|&index| self.shared[index] = Some(indexes[0]));
        }
    }

    /// Makes room for `factor` times the rows so far, as far as that stays within `most_bytes`.
    pub fn make_room(&mut self, factor: usize, most_bytes: usize) {
        let factor = factor.min(most_bytes / self.bytes.max(1));
        for output in self.outputs.iter_mut().flatten() {
            output.writer.consumer.rows().make_room(factor, most_bytes);
        }
    }

    pub fn most_bytes(&self) -> usize {
        self.bytes
    }

    /// Decodes one record.
    pub fn take(&mut self, consumed: &ConsumedRecord<'a>, reader: &mut EventReader<'a>) -> RecordOutcome {
        let offset = consumed.record.offset;
        loop {
            self.record.bytes_before = self.bytes;
            self.record.shared_events = 0;
            let Err(error) = reader.read(consumed, self) else { return self.end_record(offset) };
            let blamed = self.record.blamed.filter(|_| self.stops_route(&error));
            // The limits on a record's rows are for each route on its own.
            self.must_separate |= self.record.shared_events > 1;
            self.must_separate |= blamed.is_some_and(|index| self.shared[index].is_some());
            self.restart();
            let Some(output) = blamed.and_then(|index| self.outputs[index].as_mut()) else {
                return RecordOutcome::Bad(error);
            };
            // The record is read again for the other routes.
            output.ignored = Some(offset);
            if offset >= output.written {
                output.state = OutputState::Stopped;
            }
        }
    }

    pub fn finish(self, records: RecordSlice<'_>) -> Finished {
        let mut routed = Vec::new();
        let mut shared = Vec::new();
        for ((name, route), output) in self.routes.iter().zip(self.outputs) {
            let (Some(route), Some(output)) = (route, output) else { continue };
            let (rows, source) = output.writer.consumer.finish(records);
            if let Some(owners) = output.owners {
                let (owners, records) = owners.finish(rows.batch.num_rows(), self.routes.len());
                shared.extend((!owners.is_empty()).then(|| SharedRows { layout: route.layout, rows, owners, records }));
            } else {
                let halts = output.state != OutputState::Running;
                let source = source.map(Arc::new);
                routed.push(RouteRows { route: name.clone(), rows, source, records: output.records, halts });
            }
        }
        Finished { rows: self.tableless.consumer.finish(records).0, routed, shared, wanted: self.wanted }
    }

    fn stops_on_error(&self) -> bool {
        self.entry.config().on_error == OnError::Stop
    }

    /// Whether an error in a route's row stops that route. Broken text may hide rows of any route.
    fn stops_route(&self, error: &RecordError) -> bool {
        error.halts() || (self.stops_on_error() && !error.is_malformed())
    }

    /// Keeps the rows of a record that was read to its end, unless a route has no place for its own yet.
    fn end_record(&mut self, offset: i64) -> RecordOutcome {
        let stops_on_error = self.stops_on_error();
        let mut needed = None;
        for name in self.record.unlisted.drain(..) {
            self.wanted.entry(name).or_default().push(offset);
            let change = needed.get_or_insert_with(SchemaChange::default);
            change.because(|| RecordError::new("its table could not be created"));
        }
        let mut has_rows = false;
        for &index in &self.record.routes {
            let Some(output) = &mut self.outputs[index] else { continue };
            let outcome = output.writer.end(Ok(()));
            // Only the rows that stay open are kept below.
            output.is_open = offset >= output.written && matches!(outcome, RecordOutcome::Written);
            has_rows |= output.is_open;
            if let (RecordOutcome::NeedsChange(change), true) = (outcome, offset >= output.written) {
                self.must_separate |= output.owners.is_some();
                self.wanted.entry(self.routes.keys()[index].clone()).or_default().push(offset);
                if stops_on_error {
                    output.state = output.state.max(OutputState::Outgrown);
                } else {
                    needed.get_or_insert(change);
                }
            }
        }
        for index in self.record.routes.drain(..) {
            let Some(output) = &mut self.outputs[index] else { continue };
            if std::mem::take(&mut output.is_open) && needed.is_none() {
                output.records += 1;
            } else {
                output.writer.restart();
                output.count_bytes(&mut self.bytes);
            }
        }
        match needed {
            Some(change) => RecordOutcome::NeedsChange(change),
            None if has_rows => RecordOutcome::Written,
            None => RecordOutcome::Skipped,
        }
    }

    /// Has `write` pass an event to the writer of a `route`. Returns false if that route takes none.
    #[inline]
    fn write_to(
        &mut self,
        route: usize,
        consumed: &ConsumedRecord<'a>,
        event: &Event<'a>,
        write: impl FnOnce(&mut RecordWriter<'a>) -> RecordResult<()>,
    ) -> RecordResult<bool> {
        let index = self.shared[route].unwrap_or(route);
        if self.outputs[index].is_none() {
            self.outputs[index] = self.open(index, consumed);
        }
        let Some(output) = &mut self.outputs[index] else { return Ok(false) };
        let offset = consumed.record.offset;
        // A row that the table has passed is written too and then taken back, as it may be why its record is bad.
        // A truncate cannot be taken back.
        let is_passed_truncate = offset < output.written && event.operation == Operation::Truncate;
        if output.state == OutputState::Stopped || output.ignored == Some(offset) || is_passed_truncate {
            return Ok(false);
        }
        if !std::mem::replace(&mut output.is_open, true) {
            output.writer.begin();
            self.record.routes.push(index);
        }
        let rows_before = output.writer.consumer.rows().row();
        self.record.shared_events += usize::from(output.owners.is_some());
        write(&mut output.writer).inspect_err(|_| self.record.blamed = Some(index))?;
        if let Some(owners) = &mut output.owners {
            owners.note(rows_before, output.writer.consumer.rows().row(), route, offset);
        }
        output.count_bytes(&mut self.bytes);
        let record_bytes = self.bytes.saturating_sub(self.record.bytes_before);
        self.must_separate |= output.owners.is_some() && record_bytes > MOST_SHARED_RECORD_BYTES;
        // Each writer bounds only its own part of a record.
        if self.record.routes.len() > 1 && record_bytes > limits::ROWS_BYTES + self.entry.most_cells() * CELL_BYTES {
            return Err(RecordError::new(
                "the record's rows take too much memory: have the producer send fewer in one",
            ));
        }
        Ok(true)
    }

    #[cold]
    fn open(&self, index: usize, consumed: &ConsumedRecord<'a>) -> Option<Box<RouteOutput<'a>>> {
        let (name, route) = self.routes.get_index(index)?;
        let RouteDecoder { decoder, written, .. } = route.as_deref()?;
        let mut writer = decoder.record_writer(self.schemas, self.arena);
        writer.consumer.rows().may_grow &= !self.frozen.contains(name);
        writer.consumer.rows().watched_field = self.shared[index].and(self.router.deciding_field()).map(Into::into);
        let partition = TopicPartition { topic: consumed.topic.into(), index: consumed.partition };
        Some(Box::new(RouteOutput {
            writer,
            written: written.get(&partition).copied().unwrap_or(0),
            ignored: None,
            is_open: false,
            state: OutputState::Running,
            records: 0,
            bytes: 0,
            owners: self.shared[index].map(|_| RowOwners::default()),
        }))
    }

    /// Writes the event with the shared writer that it is likely to need, and learns its route on the way. Returns false,
    /// and leaves no trace, unless that proves right.
    #[inline]
    fn write_by_guess(&mut self, consumed: &ConsumedRecord<'a>, event: &Event<'a>, origin: &Origin<'a>) -> bool {
        // Only a whole record can be taken back.
        let is_first = self.record.routes.is_empty() && self.record.unlisted.is_empty();
        let Some(guess) = self.guess.writer().filter(|_| is_first && !event.operation.is_delete()) else {
            return false;
        };
        let (mut value, mut rows_before) = (None, 0);
        let written = self.write_to(guess, consumed, event, |writer| {
            let rows = writer.consumer.rows();
            (rows.watched_value, rows_before) = (None, rows.row());
            writer.accept(consumed, event, origin).map(|()| value = writer.consumer.rows().watched_value)
        });
        let route =
            value.filter(|_| written.is_ok()).and_then(|value| self.guess.route(value, &mut self.router, self.routes));
        if let Some(route) = route.filter(|&route| self.shared[route] == Some(guess))
            && let Some(owners) = self.outputs[guess].as_mut().and_then(|output| output.owners.as_mut())
        {
            owners.reassign(rows_before, route);
            return true;
        }
        self.restart();
        self.record.shared_events = 0;
        self.guess.note(None);
        false
    }

    /// Asks for the route of an event that would give it a row, or fails if there may be no such route.
    #[cold]
    fn ask_for_route(
        &mut self,
        consumed: &ConsumedRecord<'a>,
        event: &Event<'a>,
        origin: &Origin<'a>,
    ) -> RecordResult<()> {
        self.tableless.begin();
        let accepted = self.tableless.accept(consumed, event, origin);
        let outcome = self.tableless.end(accepted);
        self.tableless.consumer.roll_back(0);
        match outcome {
            RecordOutcome::Bad(error) if !self.stops_route(&error) => return Err(error),
            RecordOutcome::Skipped | RecordOutcome::Written => return Ok(()),
            // A route must be listed before it can be stopped.
            RecordOutcome::NeedsChange(_) | RecordOutcome::Bad(_) => pass_over(event)?,
        }
        let name = &self.router.route;
        let most = self.route_by.max_tables;
        self.record.unlisted.insert(name.as_str().into());
        let is_full = self.routes.len() + self.record.unlisted.len() > most;
        let refusal = self.route_by.refusal(name);
        let Some(cause) =
            refusal.or_else(|| is_full.then(|| format!("would be one more than `max_tables`, which is {most}")))
        else {
            return Ok(());
        };
        let quoted =
            if self.entry.config().hides_values() { String::new() } else { format!(" `{}`", shorten(name, 60)) };
        Err(RecordError::new(format_args!("the table{quoted} that `route_by` names {cause}")))
    }
}

impl<'a> EventSink<'a> for FanOut<'a> {
    #[inline]
    fn accept(&mut self, consumed: &ConsumedRecord<'a>, event: &Event<'a>, origin: &Origin<'a>) -> RecordResult<()> {
        if self.write_by_guess(consumed, event, origin) {
            return Ok(());
        }
        self.router.find(consumed, event, origin)?;
        if self.router.route.is_empty() {
            return pass_over(event);
        }
        if !self.router.former_route.is_empty()
            && let Some(index) = self.routes.get_index_of(self.router.former_route.as_str())
        {
            self.write_to(index, consumed, event, |writer| writer.remove(consumed, event, origin))?;
        }
        let Some(index) = self.routes.get_index_of(self.router.route.as_str()) else {
            return self.ask_for_route(consumed, event, origin);
        };
        let is_guessable = matches!(event.row, Some(Value::Json(_))) && self.router.deciding_field().is_some();
        self.guess.note(self.shared[index].filter(|_| is_guessable));
        if self.write_to(index, consumed, event, |writer| writer.accept(consumed, event, origin))? {
            Ok(())
        } else {
            pass_over(event)
        }
    }

    fn restart(&mut self) {
        for index in self.record.routes.drain(..) {
            let Some(output) = &mut self.outputs[index] else { continue };
            output.is_open = false;
            output.writer.restart();
            output.count_bytes(&mut self.bytes);
        }
        self.record.unlisted.clear();
        self.record.blamed = None;
    }
}

impl RouteOutput<'_> {
    /// Brings this route's part of the `total` up to date.
    #[inline]
    fn count_bytes(&mut self, total: &mut usize) {
        let bytes = self.writer.consumer.rows().most_bytes();
        *total = *total - std::mem::replace(&mut self.bytes, bytes) + bytes;
    }
}
