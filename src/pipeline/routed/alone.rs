//! The routes that a session cannot take along, each of which is read by a supervisor of its own.
//!
//! Such a route is an ordinary table whose decoder skips the rows of all other routes. The floor goes on without it.
//! Once it has caught up, the entry starts a new session, which it joins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::contexts::span;
use crate::checkpoint::{Offsets, Positions, RouteList, RouteName, TopicPartition};
use crate::pipeline::context::TableContext;
use crate::pipeline::dispatcher::Spans;
use crate::pipeline::ingest::OneTable;
use crate::pipeline::supervisor::{Assignment, Supervisor};
use crate::runtime::{Error, Result};
use crate::telemetry::TableState;

/// The routes that are read alone during one session. None leaves before the session ends.
pub struct LoneRoutes {
    routes: BTreeMap<RouteName, LoneRoute>,
    assignment: watch::Sender<Assignment>,
    /// Where the session's spans end. `None` until it has started.
    ends: Option<Positions>,
    supervisors: JoinSet<Result<()>>,
}

struct LoneRoute {
    shared: Arc<TableContext>,
    /// Waits out all that an ordinary table does.
    own: Arc<TableContext>,
    /// The floor after the checkpoint before the last. A route that has reached it is as fresh as the others.
    goal: Option<Positions>,
}

impl LoneRoutes {
    pub fn new(partitions: BTreeSet<TopicPartition>) -> Self {
        let assignment = watch::Sender::new(Assignment { partitions, joined: true, leaving: false });
        Self { routes: BTreeMap::new(), assignment, ends: None, supervisors: JoinSet::new() }
    }

    pub fn names(&self) -> impl Iterator<Item = &RouteName> {
        self.routes.keys()
    }

    pub fn has(&self, name: &str) -> bool {
        self.routes.contains_key(name)
    }

    /// Has the route read alone, from when the session starts.
    pub fn add(&mut self, name: RouteName, shared: Arc<TableContext>) {
        let own = Arc::new(shared.retrying_by(&shared.worker.committer.retry_policy));
        self.spawn(&name, own.clone());
        self.routes.insert(name, LoneRoute { shared, own, goal: None });
    }

    /// Starts the routes that were added so far. In a drain they end where the `spans` do.
    pub fn start(&mut self, spans: &Spans) {
        self.ends = Some(spans.iter().map(|(partition, span)| (partition.clone(), span.end)).collect());
        for (name, own) in self.routes.iter().map(|(name, route)| (name.clone(), route.own.clone())).collect_vec() {
            self.spawn(&name, own);
        }
    }

    fn spawn(&mut self, name: &str, context: Arc<TableContext>) {
        let Some(ends) = &self.ends else { return };
        context.reporter.update(|status| status.state = TableState::Starting);
        // The entry holds the partitions for this route too.
        let holding = watch::Sender::default();
        let ingest = OneTable(context.clone());
        let mut supervisor = Supervisor::new(context.clone(), ingest, self.assignment.subscribe(), holding);
        if context.worker.drain {
            supervisor.drain_to(ends.clone());
        }
        self.supervisors.spawn(supervisor.run().instrument(span(name)));
    }

    /// Where each route is, as far as this worker has seen.
    pub fn positions(&self, list: &RouteList, log_starts: &Positions) -> Vec<Offsets> {
        self.routes.iter().map(|(name, route)| route.position(name, list, log_starts)).collect()
    }

    /// Call it after each checkpoint. Returns whether some route has caught up.
    pub fn note_checkpoint(&mut self, list: &RouteList, log_starts: &Positions) -> bool {
        let floor = list.floor.filtered(|partition| self.assignment.borrow().partitions.contains(partition)).next;
        let mut has_caught_up = false;
        for (name, route) in &mut self.routes {
            let position = route.position(name, list, log_starts).next;
            let has_reached = |goal: Positions| goal.iter().all(|(at, offset)| position.get(at) >= Some(offset));
            let is_running = route.own.worker.telemetry.state_of(&route.own.name) == Some(TableState::Running);
            has_caught_up |= route.goal.replace(floor.clone()).is_some_and(has_reached) && is_running;
        }
        has_caught_up
    }

    /// Waits for the routes to end, as in a drain. Fails if any is stopped.
    pub async fn join(&mut self) -> Result<()> {
        let mut failures = Vec::new();
        while let Some(outcome) = self.supervisors.join_next().await {
            failures.extend(outcome.map_err(Error::crashed).flatten().err());
        }
        if failures.is_empty() { Ok(()) } else { Err(Error::permanent(failures.iter().join("\n"))) }
    }

    /// Has each route commit what it has read, and end.
    pub async fn finish(&mut self) -> Result<()> {
        self.assignment.send_modify(|assignment| assignment.leaving = true);
        self.join().await
    }
}

impl LoneRoute {
    fn position(&self, name: &str, list: &RouteList, log_starts: &Positions) -> Offsets {
        let seen = self.own.last_seen().or_else(|| self.shared.last_seen());
        list.position(name, &seen.map(|seen| seen.offsets().clone()).unwrap_or_default(), log_starts)
    }
}
