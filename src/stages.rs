//! Micro-benchmarks of the hot stages, on one thread and with no server. See docs/benchmarks.md.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use chrono::Utc;
use iceberg::TableIdent;
use iceberg::spec::{FormatVersion, Transform};

use crate::config::{Envelope, Mode, ScratchConfig, TableConfig};
use crate::decode::{Decoder, Records, RegistrySchemas, Rows};
use crate::pipeline::shape_of;
use crate::sink::{Sink, append, upsert};
use crate::table::keys::IndexCache;
use crate::table::{Change, Planned, Table, fixture};

const CHUNK_RECORDS: usize = 2000;

fn generate(arguments: &[&str]) -> Vec<Records> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/workloads/generate");
    let output = Command::new(script).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines: Vec<_> = (0..).zip(str::from_utf8(&output.stdout).unwrap().lines()).collect();
    let chunk = |lines: &[(i64, &str)]| {
        let mut records = Records::new("t".into(), 0);
        for &(offset, line) in lines {
            let (key, value) = line.split_once('\t').unwrap();
            let [key, value] = [key, value].map(|text| (!text.is_empty()).then_some(text.as_bytes()));
            records.push(offset, None, key, value);
        }
        records
    };
    lines.chunks(CHUNK_RECORDS).map(chunk).collect()
}

/// The table that the first chunk gives, and its decoder.
fn prepare(mut config: TableConfig, partition: (&str, Transform), chunks: &[Records]) -> (Table, Decoder) {
    config.partition_by = fixture::terms(&[partition]);
    let config = Arc::new(config);
    let schema = Decoder::new(config.clone(), None)
        .unwrap()
        .evolve(&[chunks[0].all()], &RegistrySchemas::default())
        .unwrap()
        .unwrap();
    let table = fixture::table(schema, &[partition], FormatVersion::V2);
    let decoder = Decoder::new(config, Some(shape_of(&table))).unwrap();
    (table, decoder)
}

fn config() -> TableConfig {
    TableConfig::new(TableIdent::from_strs(["db", "t"]).unwrap(), vec!["t".into()], "lake".into())
}

async fn timed<T>(stage: &str, chunks: &[Records], work: impl Future<Output = T>) -> T {
    let records: usize = chunks.iter().map(|chunk| chunk.all().iter().len()).sum();
    let began = Instant::now();
    let result = work.await;
    println!("{stage}: {} ns a record", began.elapsed().as_nanos() / records as u128);
    result
}

async fn decode(decoder: &Decoder, chunks: &[Records]) -> Vec<Rows> {
    let decoded = chunks
        .iter()
        .map(|chunk| decoder.decode(chunk.all(), &RegistrySchemas::default(), &BTreeMap::new(), Utc::now()));
    decoded.inspect(|decoded| assert_eq!(decoded.bad, [])).map(|decoded| decoded.rows).collect()
}

async fn write(mut sink: Box<dyn Sink>, rows: &[Rows]) -> Box<dyn Change> {
    for rows in rows {
        sink.write(rows.clone()).await.unwrap();
    }
    sink.finish().await.unwrap()
}

async fn commit(table: &Table, mut change: Box<dyn Change>) -> Table {
    let Planned::Ready(plan) = change.plan(table).await.unwrap() else { panic!("no plan") };
    fixture::commit(table, plan).await
}

#[tokio::test]
async fn logs() {
    let chunks = generate(&["logs", "--records", "500000"]);
    let (table, decoder) = prepare(config(), ("ts", Transform::Hour), &chunks);
    let rows = timed("logs, JSON to Arrow", &chunks, decode(&decoder, &chunks)).await;
    for level in ["1", "3", "9"] {
        let table = fixture::with_properties(&table, &[("write.parquet.compression-level", level)]);
        let sink = append::open(&table, &Default::default()).unwrap();
        let change = timed(&format!("logs, partitions and Parquet at zstd {level}"), &chunks, write(sink, &rows)).await;
        let files = fixture::files(&commit(&table, change).await).await;
        assert_eq!(files.iter().map(|live| live.file().record_count()).sum::<u64>(), 500_000);
        println!("  {} bytes", files.iter().map(|live| live.file().file_size_in_bytes()).sum::<u64>());
    }
}

#[tokio::test]
async fn cdc() {
    let chunks = generate(&["cdc", "--rows", "300000", "--changes", "200000"]);
    let config = TableConfig { mode: Mode::Upsert, envelope: Envelope::Debezium, ..config() };
    let (mut table, decoder) = prepare(config, ("id", Transform::Bucket(4)), &chunks);
    let scratch = tempfile::tempdir().unwrap();
    let indexes = Arc::new(IndexCache::new(256 << 20, &ScratchConfig { dir: scratch.path().into(), size_bytes: 0 }));
    let (snapshot, changes) = chunks.split_at(300_000 / CHUNK_RECORDS);
    for (phase, chunks) in [("snapshot", snapshot), ("changes", changes)] {
        let rows = timed(&format!("CDC {phase}, JSON to Arrow"), chunks, decode(&decoder, chunks)).await;
        let sink = upsert::open(&table, decoder.key_field_ids(), indexes.clone()).unwrap();
        let change = timed(&format!("CDC {phase}, merging and Parquet"), chunks, write(sink, &rows)).await;
        table = timed(&format!("CDC {phase}, key lookup and deletes"), chunks, commit(&table, change)).await;
    }
    assert!(fixture::files(&table).await.iter().any(|live| live.file().referenced_data_file().is_some()));
}
