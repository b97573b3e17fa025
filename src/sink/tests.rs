//! Compares the memory that sinks report with the allocator's count, for tables of random shapes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use chrono::DateTime;
use iceberg::spec::{FormatVersion, Transform};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Sink, append, upsert};
use crate::config::{Mode, ScratchConfig, TableConfig};
use crate::decode::{Decoder, Records, RegistrySchemas};
use crate::pipeline::shape_of;
use crate::runtime::MemoryBudget;
use crate::runtime::counting_allocator::{live_bytes, take_peak_bytes};
use crate::runtime::planted::{self, Flaw};
use crate::table::batches::AbsentColumns;
use crate::table::keys::IndexCache;
use crate::table::{Table, fixture};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// At this budget, decoding stops at a mebibyte of rows.
const BUDGET_BYTES: usize = 64 * MIB;

const TYPES: [&str; 4] = ["long", "string", "double", "boolean"];

/// A table and its records.
#[derive(Clone, Copy, Debug)]
struct Shape {
    mode: Mode,
    columns: usize,
    /// Only this many of the columns ever have a value.
    used_columns: usize,
    fields_per_record: usize,
    partitions: usize,
    /// The length of one more text field.
    text_bytes: usize,
    records: usize,
    records_per_chunk: usize,
    sheds: bool,
    /// Whether the finished change is measured, and not the sink.
    finishes: bool,
}

impl Shape {
    /// The sizes are limited together, so that a debug build takes under a second.
    fn draw(random: &mut StdRng) -> Self {
        let mut one_of = |sizes: &[usize]| *sizes.choose(random).unwrap();
        let columns = one_of(&[2, 20, 100, 600]);
        let used_columns = columns.min(one_of(&[5, 600, 600]));
        let fields_per_record = used_columns.min(one_of(&[1, 3, 30, 600]));
        let text_bytes = one_of(&[0, 0, 300, 40_000, 1_000_000]);
        let records = (60_000 / (fields_per_record + 5)).min(2_000_000 / columns).min(10 * MIB / (text_bytes + 1));
        Self {
            columns,
            used_columns,
            fields_per_record,
            partitions: one_of(&[1, 1, 8, 500]).min(4000 / columns),
            text_bytes,
            records,
            records_per_chunk: one_of(&[3, 200, 10_000]).min(MIB / (text_bytes + 1)).max(records / 100).max(1),
            mode: if random.random() { Mode::Append } else { Mode::Upsert },
            sheds: random.random(),
            finishes: random.random(),
        }
    }

    fn table(&self) -> Table {
        let names = (0..self.columns).map(|column| format!("c{column}")).collect_vec();
        let optional = names.iter().map(String::as_str).zip(TYPES.into_iter().cycle());
        let columns = [("id", "long"), ("part", "long"), ("text", "string")].into_iter().chain(optional).collect_vec();
        fixture::table(fixture::schema(&columns), &[("part", Transform::Identity)], FormatVersion::V2)
    }

    fn records(&self, ids: Range<usize>, random: &mut StdRng) -> Records {
        let mut records = Records::new("t".into(), 0);
        for id in ids {
            let text = format!("{:08x}", random.random::<u32>()).repeat(self.text_bytes / 8);
            let first = random.random_range(0..self.used_columns);
            let fields = (first..first + self.fields_per_record).map(|column| column % self.used_columns);
            let fields = fields.map(|column| match TYPES[column % TYPES.len()] {
                "string" => format!(r#""c{column}":"v{id}""#),
                "boolean" => format!(r#""c{column}":true"#),
                _ => format!(r#""c{column}":{id}"#),
            });
            let value =
                format!(r#"{{"id":{id},"part":{},"text":"{text}",{}}}"#, id % self.partitions, fields.format(","));
            records.push(id as i64, None, None, Some(value.as_bytes()));
        }
        records
    }
}

/// What one batch took, in bytes.
#[derive(Debug, Default)]
struct Usage {
    /// The most that one call of the decoder allocated.
    decoding: usize,
    /// The most that the sink reported, before it was finished.
    most_reported: usize,
    /// The most that was allocated at once, without what stayed in storage and caches.
    peak: usize,
    /// What the sink reported last.
    reported: usize,
    /// What dropping the sink freed, or dropping its change if it was finished.
    freed: usize,
}

impl Usage {
    /// Names the first rule that the figures break.
    fn fault(&self, shape: &Shape) -> Option<&'static str> {
        // A sink's schemas and settings grow with nothing but the columns, and are not reported.
        let fixed = 64 * KIB + 2 * KIB * shape.columns;
        // Writing copies rows, a bounded part at a time. The budget keeps a share for that.
        let copies = (5 * self.most_reported).min(32 * MIB) + 4 * MIB;
        let rules = [
            (self.decoding <= 3 * MIB + 2 * shape.text_bytes + fixed, "decoding did not stop at a size"),
            (self.freed <= self.reported + self.reported / 8 + fixed, "more is held than was reported"),
            (shape.finishes || self.reported <= 2 * self.freed + 4 * MIB, "far more was reported than is held"),
            (self.peak <= self.most_reported + copies, "the copies outgrew what was reported"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, fault)| fault)
    }
}

/// Measures on a pool of one thread, where the encoder's parallel work is counted too.
fn measure(shape: Shape, seed: u64, flaw: Option<Flaw>, budget_bytes: usize) -> Usage {
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        planted::set(flaw);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(load(shape, StdRng::seed_from_u64(seed), MemoryBudget::new(budget_bytes)))
    })
}

async fn load(shape: Shape, mut random: StdRng, budget: MemoryBudget) -> Usage {
    let table = shape.table();
    let mut config = TableConfig::new(table.name.clone(), vec!["t".into()], "lake".into());
    config.mode = shape.mode;
    config.key.extend((shape.mode == Mode::Upsert).then(|| "id".to_owned()));
    let decoder = Decoder::new(Arc::new(config), Some(shape_of(&table))).unwrap().within(&budget);
    let scratch = tempfile::tempdir().unwrap();
    let indexes = Arc::new(IndexCache::new(64 * MIB, &ScratchConfig { dir: scratch.path().into(), size_bytes: 0 }));
    // The process's block of zeros is allocated at its first use.
    AbsentColumns::new(1).get(&DataType::Int64);

    let mut usage = Usage::default();
    let mut peak = take_peak_bytes().min(live_bytes());
    let mut sink: Box<dyn Sink> = match shape.mode {
        Mode::Append => append::open(&table, &Default::default()).unwrap(),
        Mode::Upsert | Mode::History => upsert::open(&table, decoder.key_field_ids(), indexes.clone()).unwrap(),
    };
    let mut sheds = shape.sheds;
    for first in (0..shape.records).step_by(shape.records_per_chunk) {
        let records = shape.records(first..shape.records.min(first + shape.records_per_chunk), &mut random);
        let mut next = Some(0);
        while let Some(offset) = next {
            peak = peak.max(take_peak_bytes());
            let before = live_bytes();
            let rest = records.within(offset..i64::MAX);
            let decoded = decoder.decode(rest, &RegistrySchemas::default(), &BTreeMap::new(), DateTime::UNIX_EPOCH);
            usage.decoding = usage.decoding.max((take_peak_bytes() - before).cast_unsigned());
            assert_eq!(decoded.bad, []);
            next = decoded.rest;
            sink.write(decoded.rows).await.unwrap();
            usage.most_reported = usage.most_reported.max(sink.memory_bytes());
        }
        if first >= shape.records / 2 && std::mem::take(&mut sheds) {
            sink.shed().await.unwrap();
        }
    }
    usage.reported = sink.memory_bytes();
    usage.freed =
        if shape.finishes { freed_by_dropping(sink.finish().await.unwrap()) } else { freed_by_dropping(sink) };
    usage.peak = (peak.max(take_peak_bytes()) - live_bytes()).cast_unsigned();
    usage
}

fn freed_by_dropping<T>(value: T) -> usize {
    let before = live_bytes();
    drop(value);
    (before - live_bytes()).cast_unsigned()
}

#[test]
fn reported_memory_agrees_with_the_allocator_for_any_shape() {
    let seeds = std::env::var("FRAZIL_TEST_SEEDS").map_or(16, |seeds| seeds.parse().unwrap());
    let faults = (0..seeds).filter_map(|seed| {
        let shape = Shape::draw(&mut StdRng::seed_from_u64(seed));
        let usage = measure(shape, seed, None, BUDGET_BYTES);
        println!("seed {seed}: {shape:?}: {usage:?}");
        Some((seed, usage.fault(&shape)?))
    });
    assert_eq!(faults.collect_vec(), []);
}

const ONE_ROW_A_PARTITION: Shape = Shape {
    mode: Mode::Append,
    columns: 2,
    used_columns: 2,
    fields_per_record: 2,
    partitions: 500,
    text_bytes: 0,
    records: 500,
    records_per_chunk: 500,
    sheds: false,
    finishes: true,
};

#[test]
fn the_check_fails_if_the_entries_of_waiting_partitions_are_not_reported() {
    let shape = Shape { mode: Mode::Upsert, ..ONE_ROW_A_PARTITION };
    assert_eq!(measure(shape, 0, None, BUDGET_BYTES).fault(&shape), None);
    let fault = measure(shape, 0, Some(Flaw::NoEntryAccounting), BUDGET_BYTES).fault(&shape);
    assert_eq!(fault, Some("more is held than was reported"));
}

#[test]
fn the_check_fails_if_decoding_stops_too_late() {
    let shape = Shape {
        text_bytes: 2000,
        partitions: 1,
        records: 4000,
        records_per_chunk: 4000,
        finishes: false,
        ..ONE_ROW_A_PARTITION
    };
    assert_eq!(measure(shape, 0, None, BUDGET_BYTES).fault(&shape), None);
    assert_eq!(measure(shape, 0, None, 4 * BUDGET_BYTES).fault(&shape), Some("decoding did not stop at a size"));
}

#[test]
fn columns_that_no_row_uses_take_next_to_no_memory() {
    for mode in [Mode::Append, Mode::Upsert] {
        let narrow = Shape { mode, partitions: 1, records: 6000, finishes: false, ..ONE_ROW_A_PARTITION };
        let [narrow, wide] = [narrow, Shape { columns: 600, ..narrow }].map(|shape| measure(shape, 0, None, 256 * MIB));
        // In full, the unused columns would take 20 MB.
        assert!(wide.freed < narrow.freed + MIB, "{narrow:?} {wide:?}");
    }
}
