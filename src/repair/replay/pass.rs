//! One attempt at one page of dead letters: decodes them, judges them, and commits those that can go.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::UInt32Array;

use super::commit::Replayed;
use super::decoding::ReplayDecoder;
use super::history::{History, LetterChange, Verdict};
use super::page::Page;
use super::report::{LeftLetters, LetterKey, Reason};
use crate::checkpoint::{Offsets, OffsetsEdit, TopicPartition};
use crate::decode::{Records, Rows};
use crate::pipeline::DdlState;
use crate::repair::target::RepairTarget;
use crate::runtime::{Error, Result};
use crate::sink::choice;
use crate::sink::dead_letters::{LetterOffsets, Withdrawing, WithdrawnRange};
use crate::source::TopicState;
use crate::table::{Change, Commit, InSchema, Table, batches};

/// After this many schema changes for one chunk, its records that still do not fit are bad.
const MOST_EVOLUTIONS: usize = 16;

pub struct Pass<'a> {
    pub target: &'a RepairTarget,
    /// It gains the columns that the letters need.
    pub table: Table,
    pub offsets: &'a Offsets,
    pub logs: &'a TopicState,
    pub page: &'a Page,
    pub left: LeftLetters,
    pub is_dry_run: bool,
}

/// How a pass ended.
pub enum PassEnd {
    /// So many letters gave rows.
    Done(u64),
    /// The table has changed, or the commit has found more letters that must stay.
    Again(LeftLetters),
}

fn key_of(records: &Records, offset: i64) -> LetterKey {
    (TopicPartition { topic: records.topic.clone(), index: records.partition }, offset)
}

impl Pass<'_> {
    pub async fn run(&mut self) -> Result<PassEnd> {
        self.left.extend(self.page.without_payload().into_iter().map(|key| (key, (Reason::NoPayload, None))));
        let cut = DdlState::of(&self.table)?.filter(|state| state.last.is_some()).unwrap_or_default().cut.next;
        let before_ddl = self.page.letters.keys().filter(|(partition, offset)| cut.get(partition) > Some(offset));
        self.left.extend(before_ddl.map(|key| (key.clone(), (Reason::BeforeDdl, None))));
        let chunks = self.chunks_to_replay();
        let Some(decoder) = self.fit_schema(&chunks).await? else { return Ok(PassEnd::Again(LeftLetters::new())) };

        let (mut entering, changes) = self.survey(&decoder, &chunks).await?;
        let mut history = History::new(self.target, &decoder, self.page, &changes, self.logs).await?;
        history.read_to(&self.offsets.next).await?;
        let verdicts = Vec::from_iter(changes.iter().map(|change| history.verdict(change)));
        for (change, verdict) in changes.iter().zip(&verdicts) {
            match verdict {
                Verdict::Applies => drop(entering.insert(change.letter.clone())),
                Verdict::Superseded => {}
                Verdict::Stays(reason) => drop(self.left.insert(change.letter.clone(), (*reason, None))),
            }
        }
        entering.retain(|letter| !self.left.contains_key(letter));
        if self.is_dry_run || self.page.letters.keys().all(|letter| self.left.contains_key(letter)) {
            return Ok(PassEnd::Done(entering.len() as u64));
        }

        let committer = &self.target.worker.committer;
        let began = committer.clock.now();
        let mut rows = self.write(&decoder, &chunks, &verdicts).await?;
        let rows = &mut InSchema { change: &mut *rows, known: &self.table };
        let change =
            &mut Replayed { rows, known: (&self.table, self.offsets), history, changes: &changes, verdicts: &verdicts };
        let mut change = Withdrawing { change, letters: &self.target.dead_letters(), ranges: Some(self.withdrawn()) };
        Ok(match committer.commit(&self.table, &OffsetsEdit::Keep, &mut change, began).await? {
            Commit::Done(_) => PassEnd::Done(entering.len() as u64),
            Commit::Fenced(_) => PassEnd::Again(LeftLetters::new()),
            Commit::Unresolved(records) => PassEnd::Again(LeftLetters::from_iter(records.into_iter().map(|record| {
                let partition = TopicPartition { topic: record.origin.topic, index: record.origin.partition };
                ((partition, record.origin.offset), (Reason::StillBad, Some(record.error)))
            }))),
        })
    }

    fn chunks_to_replay(&self) -> Vec<Arc<Records>> {
        let without_left = |chunk: &Arc<Records>| {
            let offsets = chunk.all().iter().map(|record| record.offset);
            let offsets = Vec::from_iter(offsets.filter(|&offset| !self.left.contains_key(&key_of(chunk, offset))));
            if offsets.len() == chunk.all().iter().len() { chunk.clone() } else { Arc::new(chunk.all().pick(&offsets)) }
        };
        self.page.chunks.iter().map(without_left).collect()
    }

    /// Gives the table the columns that `chunks` need, and returns its decoder. `None` if its schema has changed meanwhile.
    async fn fit_schema(&mut self, chunks: &[Arc<Records>]) -> Result<Option<ReplayDecoder>> {
        let mut decoder = ReplayDecoder::new(self.target, &self.table)?;
        for chunk in chunks {
            for _ in 0..MOST_EVOLUTIONS {
                let Some(schema) = decoder.needed_schema(chunk, 0..i64::MAX).await? else { break };
                let evolved = self.table.with_schema(&schema)?;
                if !self.is_dry_run && self.target.worker.committer.commit_schema(&self.table, schema).await?.is_none()
                {
                    return Ok(None);
                }
                // What the catalog gives back may have later snapshots than those for which the page was read.
                self.table = evolved;
                decoder = ReplayDecoder::new(self.target, &self.table)?;
            }
        }
        Ok(Some(decoder))
    }

    /// Notes the letters that are still bad. Returns the letters that give an append table rows, and the changes of an
    /// upsert table.
    async fn survey(
        &mut self,
        decoder: &ReplayDecoder,
        chunks: &[Arc<Records>],
    ) -> Result<(BTreeSet<LetterKey>, Vec<LetterChange>)> {
        let mut appended = BTreeSet::new();
        let mut changes = Vec::new();
        for chunk in chunks {
            let mut span = 0..i64::MAX;
            while !span.is_empty() {
                let start = span.start;
                let decoded = decoder.next_part(chunk, &mut span).await?;
                let bad = decoded.bad.into_iter();
                self.left.extend(bad.map(|bad| (key_of(chunk, bad.offset), (Reason::StillBad, Some(bad.error)))));
                if decoder.key_field_ids().is_empty() {
                    let letters = chunk.within(start..span.start).iter().map(|record| key_of(chunk, record.offset));
                    // Which of them were skipped is not known, and only their number is reported.
                    appended.extend(letters.filter(|letter| !self.left.contains_key(letter)).skip(decoded.skipped));
                }
                decoder.visit_changes(&decoded.rows, |change| {
                    let letter = key_of(chunk, change.offset);
                    changes.push(LetterChange {
                        letter,
                        key: change.key.into(),
                        version: change.version.into(),
                        extent: change.extent,
                    });
                })?;
            }
        }
        Ok((appended, changes))
    }

    /// Decodes the letters again, since their rows may not fit in memory, and writes those that apply.
    async fn write(
        &self,
        decoder: &ReplayDecoder,
        chunks: &[Arc<Records>],
        verdicts: &[Verdict],
    ) -> Result<Box<dyn Change>> {
        let RepairTarget { worker, config } = self.target;
        let key = decoder.key_field_ids();
        let mut sink = choice::open(&self.table, key, config, &worker.committer, &worker.indexes, &Default::default())?;
        let reservation = worker.budget.reserve();
        let mut verdicts = verdicts.iter();
        for chunk in chunks {
            let mut span = 0..i64::MAX;
            while !span.is_empty() {
                let decoded = decoder.next_part(chunk, &mut span).await?;
                if decoded.bad.iter().any(|bad| !self.left.contains_key(&key_of(chunk, bad.offset))) {
                    return Err(Error::outage("a record that gave a row a moment ago is bad"));
                }
                let mut rows = decoded.rows;
                if !rows.changes.is_empty() {
                    let stays = |offset| self.left.contains_key(&key_of(chunk, offset));
                    let judged = (0..).zip(&rows.changes).zip(&mut verdicts);
                    let applied =
                        judged.filter(|((_, change), verdict)| **verdict == Verdict::Applies && !stays(change.offset));
                    let (indexes, changes): (Vec<u32>, _) =
                        applied.map(|((row, change), _)| (row, change.clone())).unzip();
                    rows = Rows { batch: batches::take(&rows.batch, &UInt32Array::from(indexes))?, changes, ..rows };
                }
                if rows.batch.num_rows() > 0 {
                    sink.write(rows).await?;
                }
                reservation.resize(sink.memory_bytes());
                if reservation.must_shed() {
                    sink.shed().await?;
                }
            }
        }
        if verdicts.next().is_some() {
            return Err(Error::outage("a record gave other rows than a moment ago"));
        }
        sink.finish().await
    }

    fn withdrawn(&self) -> Vec<WithdrawnRange> {
        let mut kept = LetterOffsets::new();
        for (partition, offset) in self.left.keys() {
            kept.entry(partition.clone()).or_default().insert(offset.cast_unsigned());
        }
        self.page
            .spans()
            .into_iter()
            .map(|(partition, span)| WithdrawnRange::new(&partition, self.offsets, span, &kept))
            .collect()
    }
}
