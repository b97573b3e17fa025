//! The writing half of a routed entry's session: it hands each route its rows, and closes all their batches together.

use std::cmp::Reverse;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use futures::{StreamExt, stream};
use itertools::Itertools;
use tokio::time::Instant;

use super::alone::LoneRoutes;
use super::commit::{ClosedCheckpoint, ClosedRoute, CommittedCheckpoint};
use super::routes::{ROUTES_AT_ONCE, Routes};
use crate::checkpoint::{Offsets, OffsetsEdit, RouteName, RoutesEdit};
use crate::config::Mode;
use crate::decode::{Decoded, RouteRows, RoutedDecoder, RowPool};
use crate::pipeline::context::{SessionError, SessionFence, TableContext};
use crate::pipeline::dispatcher::ChunkSlice;
use crate::pipeline::routes_table::{RoutesChange, RoutesTable};
use crate::pipeline::schema;
use crate::pipeline::writer::{Batch, Checkpoints, RowWriter, WriterEvent, has_freed_enough};
use crate::runtime::cpu;
use crate::table::storage::OBJECT_PART_BYTES;

/// Writes and commits the rows of some partitions to the tables of their routes.
pub struct RoutedWriter {
    context: Arc<TableContext>,
    routes: Routes,
    /// Rows of the open checkpoint that their routes have yet to get.
    pool: RowPool,
    /// Has the dead letters and the offsets of the open checkpoint. Its reservation counts the routes' rows too.
    floor: Batch,
    checkpoints: Checkpoints<CommittedCheckpoint>,
    is_outdated: bool,
}

impl RoutedWriter {
    /// `from` is the floor of the partitions to write.
    pub fn new(context: Arc<TableContext>, routes: Routes, from: Offsets) -> Self {
        let checkpoints = Checkpoints::new(context.clone(), &from.next);
        let floor = Batch::new(context.clone(), from);
        Self { floor, context, routes, pool: RowPool::default(), checkpoints, is_outdated: false }
    }

    /// Drops all but the routes that are read alone.
    pub fn into_alone(self) -> LoneRoutes {
        self.routes.alone
    }

    fn memory_bytes(&self) -> usize {
        let routes: usize = self.routes.writers.values().map(|route| route.batch.memory_bytes()).sum();
        self.floor.memory_bytes() + self.pool.memory_bytes() + routes
    }

    /// Skips the rows of a route that is read alone by now, as its own reader takes them.
    async fn hand_out(&mut self, routed: Vec<RouteRows>) -> Result<(), SessionError> {
        for rows in routed {
            let name = rows.route.clone();
            if rows.halts {
                self.routes.read_alone(&name, "a record stops it");
            } else if let Some(route) = self.routes.writers.get_mut(&name)
                && let Err(error) = route.write(rows).await
            {
                self.routes.set_apart(&name, error.into())?;
            }
        }
        Ok(())
    }

    async fn empty_pool(&mut self) -> Result<(), SessionError> {
        if self.pool.memory_bytes() == 0 {
            return Ok(());
        }
        let pool = std::mem::take(&mut self.pool);
        let divided = cpu::run_sized(pool.memory_bytes(), move || pool.divide()).await?;
        self.hand_out(divided).await
    }

    /// Goes on with a later version of the routes table, whose floor must be where the open batch begins.
    fn follow(&mut self, latest: RoutesTable) -> Result<(), SessionError> {
        let floor = &latest.list.floor.next;
        if let Some((moved, _)) =
            self.floor.from.next.iter().find(|&(partition, next)| floor.get(partition) != Some(next))
        {
            return Err(SessionError::Fenced(SessionFence::OffsetMoved(moved.clone())));
        }
        self.routes.routes_table = latest;
        Ok(())
    }

    /// Brings the list of routes up to date, and adds as many of `names` as it has room for.
    async fn list_routes(&mut self, names: Vec<RouteName>, most: usize) -> Result<(), SessionError> {
        let context = self.context.clone();
        let committer = &context.committer;
        let edit = RoutesEdit::Add { names, most };
        let stays = OffsetsEdit::Advance { from: self.floor.from.clone(), to: self.floor.from.clone() };
        // The first round only loads the table, as another worker may have listed the routes or filled the list.
        for may_edit in [false, true] {
            let known = &self.routes.routes_table;
            let mut edited = known.list.as_ref().clone();
            edited.apply(&edit);
            if may_edit && edited == *known.list {
                break;
            }
            let mut change = RoutesChange::new(known, may_edit.then(|| edit.clone()));
            let commit = committer.commit(&known.table, &stays, &mut change, context.now()).await?;
            let table = SessionError::unless_done(commit, &self.floor.to.next)?;
            self.follow(change.outcome(committer, table).await?)?;
        }
        self.routes.open_new().await
    }
}

#[async_trait]
impl RowWriter for RoutedWriter {
    type Decoder = RoutedDecoder;

    fn table_exists(&self) -> bool {
        true
    }

    fn is_committing(&self) -> bool {
        self.checkpoints.is_committing()
    }

    fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    async fn next_event(&mut self) -> Result<WriterEvent, SessionError> {
        if self.is_committing() {
            return self.await_commit().await.map(|()| WriterEvent::Committed);
        }
        Ok(self.checkpoints.next_reason(self.floor.reservation()).await)
    }

    /// Other workers may have listed routes, which this one may have to maintain or to read again.
    async fn after_commit(&mut self) -> Result<(), SessionError> {
        self.routes.open_new().await
    }

    fn note_received(&mut self, time: Option<DateTime<Utc>>) {
        self.checkpoints.note_received(time);
    }

    async fn write(
        &mut self,
        slice: ChunkSlice,
        mut decoded: Decoded,
        decoder: &RoutedDecoder,
    ) -> Result<(), SessionError> {
        let diverged = self.routes.writers.iter().filter(|(_, route)| route.has_diverged_in(&slice));
        for name in diverged.map(|(name, _)| name.clone()).collect_vec() {
            self.routes.read_alone(&name, "the log was truncated below its offsets");
        }
        if self.pool.precedes(&decoded, decoder.routes()) {
            self.empty_pool().await?;
        }
        let routed = std::mem::take(&mut decoded.routed);
        decoded.shared.drain(..).for_each(|shared| self.pool.push(shared, decoder.routes()));
        self.floor.add(None, &[], slice, decoded).await?;
        self.hand_out(routed).await?;
        if self.pool.is_full(&self.context.worker.budget) { self.empty_pool().await } else { Ok(()) }
    }

    async fn fit_schema(
        &mut self,
        sample: Vec<ChunkSlice>,
        decoder: &Arc<RoutedDecoder>,
    ) -> Result<Option<RoutedDecoder>, SessionError> {
        self.empty_pool().await?;
        let config = self.context.config.clone();
        let lookup = self.context.worker.registry.look_up(decoder.entry(), &schema::records_of(&sample, &config));
        let schemas = lookup.fetch(self.context.retry_policy()).await?;
        let surveyor = decoder.clone();
        let (wanted, sample) =
            cpu::run(move || (surveyor.survey(&schema::records_of(&sample, &config), &schemas), sample)).await;

        let has_table = |name: &RouteName| self.routes.writers.get(name).is_some_and(|route| route.table.is_some());
        // A new table starts at the floor, which must therefore stand still.
        if !wanted.keys().all(has_table) {
            self.await_commit().await?;
            self.list_routes(wanted.keys().cloned().collect(), decoder.max_tables()).await?;
        }
        self.routes.fit_schemas(&sample, wanted).await?;
        Ok(self.routes.has_changed.then(|| self.routes.decoder_after(decoder)))
    }

    fn reserve_memory(&self, waiting_bytes: usize) {
        self.floor.reserve(self.memory_bytes() + waiting_bytes);
    }

    fn must_free_memory(&self) -> bool {
        self.floor.reservation().must_shed()
    }

    /// Only the largest routes are written out, so that the row groups of all get as large as they can.
    async fn free_memory(&mut self, waiting_bytes: usize) -> Result<bool, SessionError> {
        let mode = self.context.config.mode;
        let before = self.memory_bytes() + waiting_bytes;
        if self.pool.memory_bytes() >= before / 4 {
            self.empty_pool().await?;
        }
        let mut to_shed = if mode == Mode::Append { before / 4 } else { before };
        if self.floor.memory_bytes() >= before / 4 {
            self.floor.shed().await?;
        }
        // An open file holds its bytes until they fill a part of the upload. Among many routes, those would soon leave no
        // memory for rows.
        let busy_routes = self.routes.writers.values().filter(|route| route.batch.has_rows()).count();
        let closes_files = busy_routes * OBJECT_PART_BYTES > self.context.worker.budget.reservations_share();
        let mut sheds = Vec::new();
        for (name, route) in
            self.routes.writers.iter_mut().sorted_by_key(|(_, route)| Reverse(route.batch.memory_bytes()))
        {
            if to_shed > 0 {
                to_shed = to_shed.saturating_sub(route.batch.memory_bytes());
                sheds.push(async move {
                    let shed = if closes_files { route.batch.shed_files().await } else { route.batch.shed().await };
                    shed.err().map(|error| (name.clone(), error))
                });
            }
        }
        let failures: Vec<_> = stream::iter(sheds).buffered(ROUTES_AT_ONCE).collect().await;
        for (name, error) in failures.into_iter().flatten() {
            self.routes.set_apart(&name, error.into())?;
        }
        Ok(has_freed_enough(mode, before, self.memory_bytes() + waiting_bytes))
    }

    async fn checkpoint(&mut self, record_bytes: u64, wanted_at: Instant) -> Result<(), SessionError> {
        #[cfg(test)]
        if crate::runtime::planted::Flaw::LosesPooledRows.is_planted() {
            self.pool = RowPool::default();
        }
        self.empty_pool().await?;
        self.await_commit().await?;
        let overdue = self.checkpoints.overdue(wanted_at);
        self.floor.reserve(self.floor.memory_bytes());
        let floor = self.floor.close(record_bytes, overdue)?;
        let mut routes = Vec::new();
        for (name, route) in &mut self.routes.writers {
            let batch = route.close(&floor.to, overdue)?;
            routes.push(ClosedRoute { name: name.clone(), context: route.context.clone(), batch });
        }
        let closed = ClosedCheckpoint {
            context: self.context.clone(),
            routes_table: self.routes.routes_table.clone(),
            held: self.routes.alone.names().cloned().collect(),
            floor,
            routes,
        };
        self.checkpoints.start(closed.commit(self.checkpoints.ending.clone()));
        Ok(())
    }

    fn hurry(&self) {
        self.checkpoints.ending.cancel();
    }

    async fn await_commit(&mut self) -> Result<(), SessionError> {
        let Some(committed) = self.checkpoints.join().await? else { return Ok(()) };
        self.follow(committed.routes_table)?;
        for (name, latest) in committed.tables {
            if let Some(known) = self.routes.writers.get_mut(&name).and_then(|route| route.table.as_mut()) {
                self.is_outdated |= !schema::follow(known, latest);
            }
        }
        committed.failures.iter().for_each(|(name, cause)| self.routes.read_alone(name, cause));
        self.is_outdated |= self.routes.note_checkpoint() && !self.context.worker.drain;
        Ok(())
    }
}
