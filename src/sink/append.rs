//! The sink for append tables: every row goes to a new data file, and nothing in the table is read.

use async_trait::async_trait;

use super::Sink;
use crate::decode::Rows;
use crate::runtime::Result;
use crate::table::data::{DataWriter, SharedEncodingPlans};
use crate::table::{Change, ContentFile, Plan, Planned, Table};
use crate::telemetry::{Meter, Phase, RowOperation};

/// Opens a sink for one checkpoint of an append table.
pub fn open(table: &Table, encoding_plans: &SharedEncodingPlans) -> Result<Box<dyn Sink>> {
    let writer = DataWriter::sharing(table, encoding_plans)?;
    Ok(Box::new(AppendSink {
        writer,
        encoding_plans: encoding_plans.clone(),
        earlier: Append::default(),
        meter: Meter::default(),
    }))
}

struct AppendSink {
    writer: DataWriter,
    encoding_plans: SharedEncodingPlans,
    /// The files written in earlier schemas.
    earlier: Append,
    meter: Meter,
}

#[async_trait]
impl Sink for AppendSink {
    async fn write(&mut self, rows: Rows) -> Result<()> {
        let _timed = self.meter.start(Phase::Upload);
        self.meter.update(|stats| stats.count(RowOperation::Append, rows.batch.num_rows() as u64));
        self.writer.write(rows.batch).await
    }

    async fn evolve(&mut self, table: &Table) -> Result<()> {
        let _timed = self.meter.start(Phase::Upload);
        let former = std::mem::replace(&mut self.writer, DataWriter::sharing(table, &self.encoding_plans)?);
        self.earlier.add(former.finish().await?);
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.writer.memory_bytes() + self.earlier.bytes
    }

    fn meter(&self) -> Meter {
        self.meter.clone()
    }

    async fn shed(&mut self) -> Result<()> {
        let _timed = self.meter.start(Phase::Upload);
        self.writer.shed().await
    }

    async fn shed_files(&mut self) -> Result<()> {
        let _timed = self.meter.start(Phase::Upload);
        self.writer.close_files().await
    }

    async fn finish(self: Box<Self>) -> Result<Box<dyn Change>> {
        let Self { writer, mut earlier, meter, .. } = *self;
        let _timed = meter.start(Phase::Upload);
        earlier.add(writer.finish().await?);
        Ok(Box::new(earlier))
    }
}

/// The change that adds the sink's files. New files conflict with nothing, so the plan is the same on every
/// snapshot.
#[derive(Default)]
struct Append {
    files: Vec<ContentFile>,
    bytes: usize,
}

impl Append {
    fn add(&mut self, files: Vec<ContentFile>) {
        self.bytes += files.iter().map(ContentFile::pending_bytes).sum::<usize>();
        self.files.extend(files);
    }
}

#[async_trait]
impl Change for Append {
    async fn plan(&mut self, _base: &Table) -> Result<Planned> {
        Ok(Planned::Ready(Plan { added: self.files.clone(), ..Plan::default() }))
    }

    fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn memory_bytes(&self) -> usize {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use iceberg::spec::{FormatVersion, Transform};
    use serde_json::{Value, json};

    use super::*;
    use crate::table::fixture::{self, alter, batch, commit, scanned, schema};

    fn rows(table: &Table, row: Value) -> Rows {
        Rows { topic: "t".into(), partition: 0, batch: batch(table, [row]), changes: Vec::new(), truncates: false }
    }

    #[tokio::test]
    async fn rows_from_before_and_after_a_schema_change_commit_together() {
        let table = fixture::table(schema(&[("id", "int")]), &[("id", Transform::Identity)], FormatVersion::V2);
        assert!(open(&table, &SharedEncodingPlans::default()).unwrap().finish().await.unwrap().is_empty());

        let mut sink = open(&table, &SharedEncodingPlans::default()).unwrap();
        sink.write(rows(&table, json!({"id": 1}))).await.unwrap();
        let table = alter(&table, |metadata| metadata.add_current_schema(schema(&[("id", "long"), ("new", "string")])));
        sink.evolve(&table).await.unwrap();
        sink.write(rows(&table, json!({"id": 5_000_000_000_i64, "new": "x"}))).await.unwrap();

        let Planned::Ready(plan) = sink.finish().await.unwrap().plan(&table).await.unwrap() else { panic!("no plan") };
        assert_eq!(scanned(&commit(&table, plan).await).await, ["1|null", "5000000000|x"]);
    }
}
