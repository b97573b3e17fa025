use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use chrono::DateTime;
use iceberg::spec::{FormatVersion, PartitionSpec};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Pass, RoutedDecoder, RowPool};
use crate::checkpoint::{Positions, RouteName, TopicPartition};
use crate::config::{TableConfig, table_from_yaml};
use crate::decode::{Decoded, Decoder, Records, RegistrySchemas, TableShape};

fn records(values: impl IntoIterator<Item = String>) -> Records {
    let mut records = Records::new("events".into(), 0);
    (0..).zip(values).for_each(|(offset, value)| records.push(offset, None, None, Some(value.as_bytes())));
    records
}

/// The decoder of a route whose table was made for `sample`.
fn route(entry: &TableConfig, name: &str, sample: &str) -> Decoder {
    let config = Arc::new(entry.route(name));
    let sample = records([format!(r#"{{"to":"{name}",{sample}}}"#)]);
    let tableless = Decoder::new(config.clone(), None).unwrap();
    let schema = tableless.evolve(&[sample.all()], &RegistrySchemas::default()).unwrap().unwrap();
    let shape = TableShape {
        last_column_id: schema.highest_field_id(),
        schema: Arc::new(schema),
        partition_spec: Arc::new(PartitionSpec::unpartition_spec()),
        format_version: FormatVersion::V2,
        sources: Default::default(),
        barrier: None,
        former_names: BTreeSet::new(),
    };
    Decoder::new(config, Some(shape)).unwrap()
}

const USUAL: &str = r#""n":1,"tags":["x"],"in":[{"to":"","on":true}]"#;
const REORDERED: &str = r#""in":[{"on":true,"to":""}],"tags":["x"],"n":1"#;

/// The routes `a`, `b`, `c`, `7` and `unrouted` may share a writer.
fn decoder(settings: &str) -> RoutedDecoder {
    let entry = table_from_yaml(&format!("table: db.{{to}}\nroute_by: to\n{settings}"));
    let mut decoder = RoutedDecoder::new(Decoder::new(Arc::new(entry.clone()), None).unwrap());
    let ahead = Positions::from([(TopicPartition { topic: "events".into(), index: 0 }, 20)]);
    for (name, sample) in [("a", USUAL), ("b", REORDERED), ("c", USUAL), ("7", REORDERED), ("unrouted", USUAL)] {
        decoder.write_route(name.into(), route(&entry, name, sample), Positions::new());
    }
    decoder.write_route("ahead".into(), route(&entry, "ahead", USUAL), ahead);
    decoder.write_route("text".into(), route(&entry, "text", &USUAL.replace(":1", r#":"""#)), Positions::new());
    decoder.skip_route("skipped".into());
    decoder
}

/// Most lines are for the routes that share a writer, so that it is often guessed.
fn line(random: &mut StdRng, number: usize) -> String {
    let other_routes = [r#""to":"ahead""#, r#""to":"text""#, r#""to":"skipped""#, r#""to":"new""#];
    let spellings = [r#""TO":"B""#, r#""t\u006f": "\u0063""#, r#""to":7"#, r#""to":null"#, r#""to":"""#, r#""x":null"#];
    let repeats = [r#""to":"a","to":"b""#, r#""To":"c","to":"a""#, r#""to":null,"TO":"b""#];
    let to = match random.random_range(0..100) {
        0..4 => other_routes.choose(random),
        4..14 => spellings.choose(random),
        14 => repeats.choose(random),
        _ => [r#""to":"a""#, r#""to":"b""#, r#""to":"c""#].choose(random),
    };
    let own = format!(r#""n":{number},"tags":["é","{number}"],"in":[{{"to":"c","on":false}}]"#);
    let rare = [r#""n":"text""#, r#""n":1,"new":true"#, r#""n":"#];
    let fields = if random.random_ratio(1, 60) { rare.choose(random).unwrap() } else { &*own };
    let (first, last) = if random.random() { (*to.unwrap(), fields) } else { (fields, *to.unwrap()) };
    format!("{{{first},{last}}}\n")
}

/// Gives each route's rows, the number of their records, and whether it stops.
fn by_route(decoder: &RoutedDecoder, passes: &[&Decoded]) -> BTreeMap<RouteName, (RecordBatch, u64, bool)> {
    let mut pool = RowPool::default();
    let mut routed = Vec::new();
    for decoded in passes {
        if pool.precedes(decoded, decoder.routes()) {
            routed.extend(std::mem::take(&mut pool).divide().unwrap());
        }
        decoded.shared.iter().for_each(|shared| pool.push(shared.clone(), decoder.routes()));
        routed.extend(decoded.routed.iter().filter(|route| route.halts || route.records > 0).cloned());
    }
    let mut all = BTreeMap::new();
    for part in routed.into_iter().chain(pool.divide().unwrap()) {
        let schema = part.rows.batch.schema();
        let (rows, records, halts) =
            all.entry(part.route).or_insert((RecordBatch::new_empty(schema.clone()), 0, false));
        assert_eq!(rows.schema(), schema);
        *rows = concat_batches(&schema, [&*rows, &part.rows.batch]).unwrap();
        *records += part.records;
        *halts |= part.halts;
    }
    all
}

#[test]
fn routes_that_share_a_writer_get_what_their_own_would_give() {
    let mut random = StdRng::seed_from_u64(0);
    let mut outcomes = BTreeSet::new();
    for settings in
        ["on_error: dead_letter", "on_error: stop", "rescue: true", "where: {n: '[^3]$|^$'}", "exclude: [to]"]
    {
        let decoder = decoder(settings);
        assert_eq!(decoder.layout_count(), 2, "{settings}");
        for _ in 0..20 {
            let mut slice = |_| {
                let records =
                    records((0..50).map(|number| (0..1 + number / 45).map(|_| line(&mut random, number)).collect()));
                let [shared, separate] = [true, false].map(|is_shared| {
                    let schemas = RegistrySchemas::default();
                    decoder.try_pass(records.all(), &schemas, DateTime::UNIX_EPOCH, &BTreeSet::new(), false, is_shared)
                });
                outcomes.insert(shared.as_ref().map(|pass| pass.decoded.bad.is_empty()));
                (shared, separate.unwrap())
            };
            let slices = Vec::from_iter((0..4).map(&mut slice));

            let summary = |Pass { decoded, wanted }: &Pass| {
                (decoded.bad.clone(), decoded.halt.clone(), decoded.skipped, wanted.clone())
            };
            let (shared, separate): (Vec<_>, Vec<_>) =
                slices.iter().map(|(shared, separate)| (shared.as_ref().unwrap_or(separate), separate)).unzip();
            assert_eq!(
                Vec::from_iter(shared.iter().copied().map(summary)),
                Vec::from_iter(separate.iter().copied().map(summary))
            );
            let [shared, separate] =
                [shared, separate].map(|passes| Vec::from_iter(passes.iter().map(|it| &it.decoded)));
            assert_eq!(by_route(&decoder, &shared), by_route(&decoder, &separate), "{settings}");
        }
    }
    assert_eq!(outcomes, BTreeSet::from([None, Some(false), Some(true)]));
}

#[test]
fn routes_whose_columns_differ_in_more_than_order_share_no_writer() {
    let entry = table_from_yaml("table: db.{to}\nroute_by: to");
    let mut decoder = RoutedDecoder::new(Decoder::new(Arc::new(entry.clone()), None).unwrap());
    let mut count_after = |name: &str, sample: &str| {
        decoder.write_route(name.into(), route(&entry, name, sample), Positions::new());
        decoder.layout_count()
    };
    assert_eq!([count_after("a", USUAL), count_after("b", REORDERED)], [1, 1]);
    assert_eq!(count_after("c", &REORDERED.replace("true", "1")), 2);
    assert_eq!(count_after("d", &REORDERED.replace("tags", "Tags")), 3);
    assert_eq!(count_after("e", &format!(r#"{USUAL},"more":1"#)), 4);
    assert_eq!(count_after("e", USUAL), 3);
}

#[test]
fn a_huge_record_is_not_shared_and_so_not_copied_again() {
    let decoder = decoder("");
    let counts = [1 << 20, 9 << 20].map(|bytes| {
        let records = records([format!(r#"{{"to":"b","tags":["{}"]}}"#, "x".repeat(bytes))]);
        let decoded = decoder.decode(records.all(), &RegistrySchemas::default(), DateTime::UNIX_EPOCH);
        (decoded.shared.len(), decoded.routed.len())
    });
    assert_eq!(counts, [(1, 0), (0, 1)]);
}
