//! Runs the stages over a chunk of records.
//!
//! This is the only file of `decode` that reads `mode`. By it, it picks the `EventConsumer` and the `RowFeatures`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::SchemaRef as ArrowSchemaRef;
use bumpalo::Bump;
use chrono::{DateTime, Utc};
use iceberg::spec::{FormatVersion, Schema};

use super::alter::{Alteration, plan_alteration};
use super::ddl::Landmark;
use super::envelope::{self, EnvelopeReader};
use super::error::RecordError;
use super::events::{EventReader, Unpacking};
use super::evolve::{DryRun, Evolution};
use super::format::{self, QualifiedId, RecordDeserializer, RecordPart, RegistrySchemas};
use super::limits;
use super::output::{BadRecord, Decoded};
use super::propose::{ProposedPin, choose_pins, survey_sample};
use super::records::{ConsumedRecord, RecordSlice};
use super::row::{
    self, AppendRows, Bindings, EventConsumer, EventWriter, RecordOutcome, RecordWriter, RouteFilter, Router,
    RowFeatures, RowPlan, TableShape, UpsertRows,
};
use super::source_profile::SourceProfiles;
use super::source_time::last_change;
use super::transactions::{self, Marker, TaggedEvents};
use crate::config::{Envelope, Mode, OnError, OutsidePath, RouteBy, Routing, TableConfig, WithoutKey};
use crate::runtime::{Error, MemoryBudget, Result};

/// The most memory for the rows of one call, before those of its last record.
const MOST_BATCH_BYTES: usize = 4 << 20;

/// After this many records, the columns are sized for the whole chunk, which spares copying them as they grow.
pub(super) const SIZING_RECORDS: usize = 32;

/// How many times the room of the `seen` records all `count` need, with an eighth to spare for larger rows.
pub(super) fn sizing_factor(seen: usize, count: usize) -> usize {
    (count * 9 / 8).div_ceil(seen)
}

/// Fails if a table's `schema` file is no schema of a row, or its `transform` no program. The error is ready to print.
pub fn check_schema_files(routing: &Routing) -> Result<(), String> {
    let templates = routing.patterns.iter().map(|pattern| &pattern.template);
    for table in routing.tables.iter().map(AsRef::as_ref).chain(templates) {
        let envelope = envelope_reader(table);
        row::read_schema_file(table, envelope.conventions(), FormatVersion::V2).map_err(|error| error.to_string())?;
        Unpacking::new(Arc::new(table.clone()), envelope).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn envelope_reader(config: &TableConfig) -> &'static dyn EnvelopeReader {
    match (config.mode, config.envelope) {
        // Only an upsert table can act on a row's `__deleted`. To an append table it is a field like any other.
        (Mode::Upsert | Mode::History, Envelope::None) => &envelope::Flattened,
        (_, named) => envelope::reader_for(named),
    }
}

fn row_features(config: &TableConfig) -> RowFeatures {
    RowFeatures {
        is_keyed: config.mode.is_keyed(),
        logs_changes: config.mode == Mode::Append && config.envelope.has_changes(),
        has_periods: config.mode == Mode::History,
    }
}

/// Whether `sample` is free of Kafka keys that may name key columns. One that cannot be read calls for another
/// `key_format`, and not for a change log. Maxwell gives a row without a key a random one.
fn has_no_kafka_keys(sample: &[RecordSlice<'_>]) -> bool {
    let mut keys = sample.iter().flat_map(RecordSlice::iter).filter_map(|record| record.key);
    keys.all(|key| matches!(key, b"" | b"null") || memchr::memmem::find(key, br#""_uuid""#).is_some())
}

/// Decodes records for one table with one schema. It is cheap to clone, and threads may share it.
#[derive(Clone)]
pub struct Decoder {
    plan: Arc<RowPlan>,
    bindings: Arc<Bindings>,
    unpacking: Arc<Unpacking>,
    /// For a table of `route_by`, the decoder by which its rows are told from those of the other routes.
    entry: Option<Arc<Self>>,
    key_field_ids: Vec<i32>,
    /// The `memory` setting. Without it, a call decodes all of its records.
    memory_bytes: Option<usize>,
    /// The caller updates these with what each chunk shows, in the order of the chunks.
    pub sources: SourceProfiles,
}

impl Decoder {
    /// Without a `shape` the table does not exist yet, and every record that would give a row asks for a schema.
    /// Fails when a setting contradicts the table.
    pub fn new(config: Arc<TableConfig>, shape: Option<TableShape>) -> Result<Self> {
        let is_change_log = shape.as_ref().is_some_and(|shape| config.is_change_log(&shape.schema));
        let config = if is_change_log { Arc::new(config.as_change_log()) } else { config };
        let unpacking = Arc::new(Unpacking::new(config.clone(), envelope_reader(&config))?);
        let entry = config.routes_table.as_ref().map(|_| Self::with_unpacking(&config, None, unpacking.clone()));
        Ok(Self { entry: entry.transpose()?.map(Arc::new), ..Self::with_unpacking(&config, shape, unpacking)? })
    }

    /// Finds what makes the table of this `shape` match `config`. Fails if nothing can.
    pub fn alteration(config: Arc<TableConfig>, shape: TableShape) -> Result<Alteration> {
        let config = if config.is_change_log(&shape.schema) { Arc::new(config.as_change_log()) } else { config };
        let alteration = plan_alteration(&Self::new(config.clone(), None)?.plan, &shape).map_err(Error::permanent)?;
        let last_column_id = shape.last_column_id.max(alteration.schema.highest_field_id());
        let schema = Arc::new(alteration.schema.clone());
        let former_names = alteration.former_names.clone();
        Self::new(config, Some(TableShape { schema, last_column_id, former_names, ..shape }))?;
        Ok(alteration)
    }

    fn with_unpacking(config: &TableConfig, shape: Option<TableShape>, unpacking: Arc<Unpacking>) -> Result<Self> {
        let sources = shape.as_ref().map(|shape| shape.sources.clone()).unwrap_or_default();
        let plan = RowPlan::new(config, shape, row_features(config), unpacking.envelope.conventions())?;
        let key_field_ids = plan.key.iter().filter_map(|column| Some(plan.columns[column.id?].field_id())).collect();
        let bindings = Arc::new(Bindings::new(&plan));
        Ok(Self { bindings, plan: Arc::new(plan), unpacking, entry: None, key_field_ids, memory_bytes: None, sources })
    }

    /// Keeps decoding within `budget`. A record with too many cells for it is bad, and [`Self::decode`] stops once its
    /// rows reach a size, which a few short records can do if the table is wide.
    pub fn within(self, budget: &MemoryBudget) -> Self {
        Self { memory_bytes: Some(budget.total()), ..self }
    }

    pub(super) fn config(&self) -> &TableConfig {
        &self.plan.config
    }

    pub(super) fn only_appends(&self) -> bool {
        self.plan.config.mode == Mode::Append
    }

    pub(super) fn arrow_schema(&self) -> &ArrowSchemaRef {
        &self.plan.arrow_schema
    }

    pub(super) fn shape(&self) -> Option<&TableShape> {
        self.plan.shape.as_ref()
    }

    /// The size of rows at which a call ends: a share of the budget, up to `most`.
    pub(super) fn batch_bytes(&self, most: usize) -> usize {
        self.memory_bytes.map_or(usize::MAX, |memory| (memory / 64).min(most))
    }

    pub(super) fn most_cells(&self) -> usize {
        let affordable = self.memory_bytes.map_or(usize::MAX, |memory| memory / limits::MEMORY_PER_CELL);
        affordable.clamp(limits::LEAST_CELLS, limits::CELLS)
    }

    /// The field ids of an upsert table's key. Empty in an append table, and until the table exists.
    pub fn key_field_ids(&self) -> &[i32] {
        &self.key_field_ids
    }

    /// Lists the schemas that `records` name. The caller gets them from the registry, if there is one.
    pub fn schema_ids(&self, records: RecordSlice<'_>) -> BTreeSet<QualifiedId> {
        let RowPlan { config, features, file, generated, .. } = &*self.plan;
        let file = file.as_ref().map(|file| &file.schema);
        let mut outside_paths = generated.derived.iter().filter_map(|derived| derived.outside.as_ref());
        let derives_from_key = outside_paths.any(|path| matches!(path, OutsidePath::Key | OutsidePath::KeyField(_)));
        let reads_keys = (features.is_keyed || features.logs_changes || derives_from_key)
            && config.key_format.schema_kind().is_some();
        let mut ids = BTreeSet::new();
        for record in records.iter() {
            if reads_keys {
                ids.extend(format::key_schema_id(&record).map(|id| (RecordPart::Key, id)));
            }
            ids.extend(self.unpacking.value_schema_id(record, file).map(|id| (RecordPart::Value, id)));
        }
        ids.into_iter().map(|(part, id)| QualifiedId { topic: records.topic().clone(), part, id }).collect()
    }

    /// Decodes a chunk, up to [`Decoded::rest`]. `rejected` gives, by offset, the records that a commit found to be bad, and why.
    pub fn decode(
        &self,
        records: RecordSlice<'_>,
        schemas: &RegistrySchemas,
        rejected: &BTreeMap<i64, String>,
        now: DateTime<Utc>,
    ) -> Decoded {
        let mut decoded = self.decode_once(records, schemas, rejected, now, self.plan.may_grow());
        if !decoded.outgrown {
            return decoded;
        }
        let records = decoded.rest.map_or(records, |rest| records.before(rest));
        decoded.outgrown = self.explain(records, schemas, decoded.bad.iter_mut().chain(&mut decoded.halt));
        if decoded.outgrown || !self.plan.config.rescue {
            return decoded;
        }
        // No schema has room for the new fields, so they are rescued.
        let rest = decoded.rest;
        drop(decoded);
        let rescued = self.decode_once(records, schemas, rejected, now, false);
        Decoded { rest: rescued.rest.or(rest.filter(|_| rescued.halt.is_none())), ..rescued }
    }

    /// Unless `may_grow`, no record asks for a new schema.
    fn decode_once(
        &self,
        records: RecordSlice<'_>,
        schemas: &RegistrySchemas,
        rejected: &BTreeMap<i64, String>,
        now: DateTime<Utc>,
        may_grow: bool,
    ) -> Decoded {
        let arena = Bump::new();
        let mut stages = Stages::new(self, schemas, &arena);
        stages.writer.consumer.rows().may_grow = may_grow;
        let mut bad = Vec::new();
        let mut halt = None;
        let mut rest = None;
        let mut skipped = 0;
        let mut outgrown = false;
        let batch_bytes = self.batch_bytes(MOST_BATCH_BYTES);
        for (index, consumed) in records.consumed_at(now).enumerate() {
            if index == SIZING_RECORDS {
                let factor = sizing_factor(index, records.iter().len());
                stages.writer.consumer.rows().make_room(factor, batch_bytes.min(MOST_BATCH_BYTES));
            }
            let offset = consumed.record.offset;
            if stages.writer.consumer.rows().most_bytes() + arena.allocated_bytes() > batch_bytes {
                rest = Some(offset);
                break;
            }
            let outcome = match rejected.get(&offset) {
                Some(error) => RecordOutcome::Bad(RecordError::new(error)),
                None => stages.take(&consumed),
            };
            let (halts, error) = match outcome {
                RecordOutcome::Written => continue,
                RecordOutcome::Skipped => {
                    skipped += 1;
                    continue;
                }
                RecordOutcome::NeedsChange(change) => {
                    outgrown = true;
                    (false, change.into_reason())
                }
                RecordOutcome::Bad(error) => (error.halts(), error.into_message()),
            };
            if halts || self.plan.config.on_error == OnError::Stop {
                halt = Some(BadRecord { offset, error });
                break;
            }
            bad.push(BadRecord { offset, error });
        }
        let (rows, source) = stages.writer.consumer.finish(records);
        let changes = Some(records).filter(|_| self.plan.config.envelope.has_changes());
        let source_time = changes.and_then(|records| last_change(records, &mut stages.reader));
        Decoded {
            rows,
            routed: Vec::new(),
            shared: Vec::new(),
            bad,
            halt,
            rest,
            skipped,
            outgrown,
            source: source.map(Arc::new),
            source_time,
        }
    }

    /// Gives the schema that `sample` needs, or `None` if the present one will do or no record can be helped.
    /// Existing fields keep their ids, and new ones count on from `last_column_id`. Fails when the settings cannot be
    /// met, as when an upsert table has no key.
    pub fn evolve(&self, sample: &[RecordSlice<'_>], schemas: &RegistrySchemas) -> Result<Option<Schema>> {
        let mut evolution = Evolution::new(Trial { decoder: self, schemas }, sample);
        let RowPlan { config, features, shape, .. } = &*self.plan;
        let may_be_change_log = config.without_key == WithoutKey::Append;
        let depends_on_key = may_be_change_log || !config.include.is_empty();
        if shape.is_some() || !features.is_keyed || !config.key.is_empty() || !depends_on_key {
            return evolution.schema();
        }
        let key = evolution.key()?;
        let mut config = TableConfig::clone(config);
        if key.is_empty() && may_be_change_log && has_no_kafka_keys(sample) {
            config = config.as_change_log();
        } else if !config.include.is_empty() {
            // `include` hides the key's fields, and with them their types, until the records have said which they are.
            config.include.extend(key);
        }
        let decoder = Self {
            memory_bytes: self.memory_bytes,
            entry: self.entry.clone(),
            sources: self.sources.clone(),
            ..Self::with_unpacking(&config, None, self.unpacking.clone())?
        };
        Evolution::new(Trial { decoder: &decoder, schemas }, sample).schema()
    }

    /// Gives the pins that `sample` calls for, and that the table could take.
    pub fn propose_pins(&self, sample: &[RecordSlice<'_>], schemas: &RegistrySchemas) -> Vec<ProposedPin> {
        choose_pins(&survey_sample(&self.plan, &self.bindings, &self.unpacking, sample, schemas))
    }

    /// Finds the rows and DDL statements among `records`. It depends on no schema of the table's.
    pub fn landmarks(&self, records: RecordSlice<'_>, schemas: &RegistrySchemas) -> Vec<Landmark> {
        let landmark = |consumed| {
            let arena = Bump::new();
            Landmark::of(&consumed, &mut self.event_reader(schemas, &arena), self.unpacking.envelope, self.config())
        };
        records.consumed_at(DateTime::UNIX_EPOCH).filter_map(landmark).collect()
    }

    /// Tells which transaction of the source each of `records` is in.
    pub fn tag_events(&self, records: RecordSlice<'_>, schemas: &RegistrySchemas) -> TaggedEvents {
        transactions::tag_events(records, &mut self.event_reader(schemas, &Bump::new()))
    }

    /// See [`transactions::read_markers`].
    pub fn markers(&self, records: RecordSlice<'_>, schemas: &RegistrySchemas) -> (Vec<Marker>, Option<(i64, String)>) {
        transactions::read_markers(records, &mut self.event_reader(schemas, &Bump::new()))
    }

    /// Gives each of `bad` that no schema would help its real error, in place of "has no column". Returns whether a
    /// schema may help some of `records`.
    pub(super) fn explain<'b>(
        &self,
        records: RecordSlice<'_>,
        schemas: &RegistrySchemas,
        bad: impl Iterator<Item = &'b mut BadRecord>,
    ) -> bool {
        let mut evolution = Evolution::new(Trial { decoder: self, schemas }, &[records]);
        let is_hopeless = matches!(evolution.schema(), Ok(None));
        for record in bad {
            if let Some(reason) = evolution.take_reason(&records, record.offset) {
                record.error = reason;
            }
        }
        // Later records may yet create the table, which would give an empty record its row.
        !is_hopeless || self.plan.shape.is_none()
    }

    /// The stages up to the events. `arena` holds what has to be computed from a record before it is read.
    pub(super) fn event_reader<'a>(&'a self, schemas: &'a RegistrySchemas, arena: &'a Bump) -> EventReader<'a> {
        let file = self.plan.file.as_ref().map(|file| &file.schema);
        EventReader::new(&self.unpacking, RecordDeserializer::new(RecordPart::Value, schemas, file, arena))
    }

    /// The stage from the events to the rows.
    pub(super) fn record_writer<'a>(&'a self, schemas: &'a RegistrySchemas, arena: &'a Bump) -> RecordWriter<'a> {
        let Self { plan, bindings, sources, .. } = self;
        let keys = RecordDeserializer::new(RecordPart::Key, schemas, None, arena);
        let mut events = EventWriter::new(plan, bindings, keys);
        events.rows().most_cells = self.most_cells();
        let consumer: Box<dyn EventConsumer> = match plan.config.mode {
            Mode::Append => Box::new(AppendRows::new(events)),
            Mode::Upsert | Mode::History => Box::new(UpsertRows::new(events, sources)),
        };
        RecordWriter::new(plan, bindings, consumer)
    }

    /// The stage between them, for a decoder without a table.
    pub(super) fn router<'a>(
        &'a self,
        route_by: &'a RouteBy,
        schemas: &'a RegistrySchemas,
        arena: &'a Bump,
    ) -> Router<'a> {
        Router::new(
            route_by,
            &self.plan,
            &self.bindings,
            RecordDeserializer::new(RecordPart::Key, schemas, None, arena),
        )
    }
}

/// Lets the `evolve` stage decode its sample.
struct Trial<'a> {
    decoder: &'a Decoder,
    schemas: &'a RegistrySchemas,
}

impl<'a> DryRun<'a> for Trial<'a> {
    fn plan(&self) -> &'a RowPlan {
        &self.decoder.plan
    }

    fn run(
        &self,
        candidate: Option<TableShape>,
        records: &[ConsumedRecord<'a>],
        mut visit: impl FnMut(usize, RecordOutcome),
    ) -> Result<()> {
        let for_candidate = |shape| {
            let shape = TableShape { sources: self.decoder.sources.clone(), ..shape };
            let decoder =
                Decoder::with_unpacking(&self.decoder.plan.config, Some(shape), self.decoder.unpacking.clone());
            decoder.map(|decoder| Decoder {
                memory_bytes: self.decoder.memory_bytes,
                entry: self.decoder.entry.clone(),
                ..decoder
            })
        };
        let candidate = candidate.map(for_candidate).transpose()?;
        let mut records = records.iter().enumerate().peekable();
        // What was computed from a record, such as its decompressed value, is freed only with the whole arena.
        while records.peek().is_some() {
            let arena = Bump::new();
            let mut stages = Stages::new(candidate.as_ref().unwrap_or(self.decoder), self.schemas, &arena);
            while let Some((index, consumed)) = records.next_if(|_| arena.allocated_bytes() <= MOST_BATCH_BYTES) {
                if stages.writer.consumer.rows().most_bytes() > MOST_BATCH_BYTES {
                    stages.writer.consumer.roll_back(0);
                }
                visit(index, stages.take(consumed));
            }
        }
        Ok(())
    }
}

/// The state of the stages during one run of records.
struct Stages<'a> {
    reader: EventReader<'a>,
    filter: Option<RouteFilter<'a>>,
    writer: RecordWriter<'a>,
}

impl<'a> Stages<'a> {
    fn new(decoder: &'a Decoder, schemas: &'a RegistrySchemas, arena: &'a Bump) -> Self {
        let config = decoder.config();
        let filter = decoder.entry.as_ref().zip(config.route_by.as_ref()).map(|(entry, route_by)| RouteFilter {
            name: &config.name.name,
            router: entry.router(route_by, schemas, arena),
        });
        Self { reader: decoder.event_reader(schemas, arena), filter, writer: decoder.record_writer(schemas, arena) }
    }

    /// Decodes one record, which gives all of its rows or none.
    fn take(&mut self, consumed: &ConsumedRecord<'a>) -> RecordOutcome {
        if let Some(filter) = &mut self.filter {
            return filter.take(consumed, &mut self.reader, &mut self.writer);
        }
        self.writer.begin();
        let read = self.reader.read(consumed, &mut self.writer);
        self.writer.end(read)
    }
}
