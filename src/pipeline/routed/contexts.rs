//! The context of each route, which outlasts the entry's sessions, and with it the route's metrics and maintenance.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tracing::{Instrument, Span};

use crate::checkpoint::RouteName;
use crate::pipeline::context::TableContext;
use crate::pipeline::maintenance;
use crate::pipeline::supervisor::Assignment;
use crate::runtime::lock;

/// Makes the contexts of one entry's routes, each when it is first needed.
pub struct RouteContexts {
    pub entry: Arc<TableContext>,
    assignment: watch::Receiver<Assignment>,
    known: Mutex<BTreeMap<RouteName, Arc<TableContext>>>,
}

impl RouteContexts {
    pub fn new(entry: Arc<TableContext>, assignment: watch::Receiver<Assignment>) -> Self {
        Self { entry, assignment, known: Mutex::default() }
    }

    /// The context for the shared session. A table that the catalog denies must not hold up the others, so it fails.
    pub fn get(&self, name: &RouteName) -> Arc<TableContext> {
        let make = || {
            let TableContext { worker, config, group_offsets, dispatcher, .. } = &*self.entry;
            let context = TableContext::new(
                worker.clone(),
                Arc::new(config.route(name)),
                group_offsets.clone(),
                dispatcher.clone(),
            );
            let mut context = context.retrying_by(&worker.committer.retry_policy.failing_on_denial());
            context.encoding_plans = self.entry.encoding_plans.clone();
            let context = Arc::new(context);
            tokio::spawn(maintenance::run(context.clone(), self.assignment.clone()).instrument(span(name)));
            context
        };
        lock(&self.known).entry(name.clone()).or_insert_with(make).clone()
    }
}

/// Names the route in what is logged for it.
pub fn span(name: &str) -> Span {
    tracing::error_span!("route", name = %name)
}
