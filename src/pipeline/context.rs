//! What one table's supervisor, sessions, commits and maintenance share, for as long as the worker has the table.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use uuid::Uuid;

use super::Worker;
use super::ddl_state::last_ddl;
use super::debt::DebtTracker;
use super::dispatcher::Dispatcher;
use super::field_check::FieldCheck;
use super::group_offsets::GroupOffsetTracker;
use super::log_ends::LogEnds;
use super::routes_table::RoutesTable;
use crate::checkpoint::{DataLoss, Offsets, OffsetsEdit, Positions, TopicPartition};
use crate::config::{CheckpointConfig, TableConfig};
use crate::runtime::{Error, Result, RetryPolicy, lock};
use crate::sink::dead_letters::DeadLetterTable;
use crate::source::FetchError;
use crate::table::catalog::Catalog;
use crate::table::data::SharedEncodingPlans;
use crate::table::{Commit, Committer, FenceReason, NoRows, Table, Unresolved, snapshot};
use crate::telemetry::{TableReporter, TableState, TableStatus};

/// Checkpoints fall on multiples of their interval since 1970, so the first of this one is a thousand years on.
const NEVER: Duration = Duration::from_hours(1000 * 366 * 24);

/// One table's settings, and its links to the worker and to its consumer group.
pub struct TableContext {
    pub worker: Arc<Worker>,
    pub config: Arc<TableConfig>,
    pub name: String,
    /// The worker's committer, with its retries and conflicts reported as this table's.
    pub committer: Committer,
    pub group_offsets: Arc<GroupOffsetTracker>,
    pub dispatcher: Dispatcher,
    pub reporter: TableReporter,
    pub field_check: Arc<FieldCheck>,
    pub debt: DebtTracker,
    pub log_ends: Arc<LogEnds>,
    /// The routes of one entry have the same.
    pub encoding_plans: SharedEncodingPlans,
    /// Whether the committer's tables may have snapshots that the catalog lacks, which nobody must be told of.
    pub is_staging: bool,
    last_seen: Mutex<Option<LoadedState>>,
}

/// A table's identity, snapshot, schema and offsets, as this worker last loaded or committed them.
#[derive(Clone)]
pub struct LoadedState {
    uuid: Uuid,
    snapshot_id: Option<i64>,
    schema_id: i32,
    /// See [`Table::check_conversions_stand`].
    is_half_altered: bool,
    offsets: Offsets,
}

/// Why a session ended without committing all that it had read.
#[derive(Debug)]
pub enum SessionError {
    Failed(Error),
    /// The table is not where the batch began: another worker, a seek or a rollback has moved it.
    Fenced(SessionFence),
    /// These records keep values of rows that the commit could not find. `batch_ends` is how far the batch reached.
    Unresolved {
        records: Vec<Unresolved>,
        batch_ends: Positions,
    },
}

/// What showed that the table is no longer as a session knew it.
#[derive(Debug, thiserror::Error)]
pub enum SessionFence {
    #[error(transparent)]
    Commit(FenceReason),
    #[error("another writer created the table")]
    TableCreated,
    #[error("another tool dropped the table or some of its columns")]
    ColumnsDropped,
    #[error("the offset of {0} has moved")]
    OffsetMoved(TopicPartition),
    #[error("a DDL statement must be applied first")]
    DdlFound,
}

impl From<Error> for SessionError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl SessionError {
    /// Returns the table if `commit` is done, and otherwise why the session must end.
    pub fn unless_done(commit: Commit, batch_ends: &Positions) -> Result<Table, Self> {
        match commit {
            Commit::Done(table) => Ok(table),
            Commit::Fenced(reason) => Err(Self::Fenced(SessionFence::Commit(reason))),
            Commit::Unresolved(records) => Err(Self::Unresolved { records, batch_ends: batch_ends.clone() }),
        }
    }
}

impl TableContext {
    pub fn new(
        worker: Arc<Worker>,
        config: Arc<TableConfig>,
        group_offsets: Arc<GroupOffsetTracker>,
        dispatcher: Dispatcher,
    ) -> Arc<Self> {
        let reporter = worker.telemetry.add_table(TableStatus {
            table: config.name.to_string(),
            group: config.group.clone(),
            topics: config.topics.clone(),
            routes_table: config.routes_table.as_ref().map(ToString::to_string),
            checkpoint_interval_seconds: config.checkpoint.interval.as_secs_f64(),
            ..TableStatus::default()
        });
        let retry_policy = worker.committer.retry_policy.clone();
        Arc::new(Self::with_reporter(worker, config, group_offsets, dispatcher, reporter, &retry_policy))
    }

    /// Another context of the same table, which reports to the same status and retries by `retry_policy`.
    pub fn retrying_by(&self, retry_policy: &RetryPolicy) -> Self {
        let Self { worker, config, group_offsets, dispatcher, reporter, .. } = self;
        let group_offsets = group_offsets.clone();
        let dispatcher = dispatcher.clone();
        Self::with_reporter(worker.clone(), config.clone(), group_offsets, dispatcher, reporter.clone(), retry_policy)
    }

    /// The context of one session up to a cut. It commits through `catalog`, and has no checkpoints of its own.
    pub fn up_to_cut(&self, catalog: Arc<dyn Catalog>) -> Arc<Self> {
        let checkpoint = CheckpointConfig { interval: NEVER, max_records: None, max_bytes: None };
        Arc::new(Self {
            worker: self.worker.clone(),
            config: Arc::new(TableConfig { checkpoint, ..TableConfig::clone(&self.config) }),
            name: self.name.clone(),
            committer: Committer { catalog, ..self.committer.clone() },
            group_offsets: self.group_offsets.clone(),
            dispatcher: self.dispatcher.clone(),
            reporter: self.reporter.clone(),
            field_check: self.field_check.clone(),
            debt: DebtTracker::default(),
            log_ends: self.log_ends.clone(),
            encoding_plans: self.encoding_plans.clone(),
            is_staging: true,
            last_seen: Mutex::default(),
        })
    }

    fn with_reporter(
        worker: Arc<Worker>,
        config: Arc<TableConfig>,
        group_offsets: Arc<GroupOffsetTracker>,
        dispatcher: Dispatcher,
        reporter: TableReporter,
        retry_policy: &RetryPolicy,
    ) -> Self {
        let name = config.name.to_string();
        let reported = reporter.clone();
        let clock = worker.committer.clock.clone();
        let retry_policy = retry_policy.reporting_to(move |error| {
            tracing::warn!("{error}; retrying");
            let now = clock.now();
            reported.update(|status| {
                status.retries += 1;
                // A stopped table's error says how to go on.
                if status.state != TableState::Stopped {
                    status.note_error(error.to_string(), now);
                }
            });
        });
        let committer = Committer { retry_policy, reporter: reporter.clone(), ..worker.committer.clone() };
        let field_check = Arc::new(FieldCheck::new(config.clone()));
        Self {
            worker,
            config,
            name,
            field_check,
            committer,
            group_offsets,
            dispatcher,
            reporter,
            debt: DebtTracker::default(),
            log_ends: Arc::default(),
            encoding_plans: SharedEncodingPlans::default(),
            is_staging: false,
            last_seen: Mutex::default(),
        }
    }

    pub fn retry_policy(&self) -> &RetryPolicy {
        &self.committer.retry_policy
    }

    pub fn now(&self) -> chrono::DateTime<chrono::Utc> {
        self.committer.clock.now()
    }

    pub fn dead_letters(&self) -> DeadLetterTable {
        let indexes = self.worker.indexes.clone();
        DeadLetterTable { config: self.config.clone(), committer: self.committer.clone(), indexes }
    }

    /// Brings the group's offsets, the debt and the metrics up to date with a table that was just loaded or committed.
    pub async fn publish(&self, table: Option<&Table>) {
        if self.is_staging {
            return;
        }
        let Some(table) = table else {
            *lock(&self.last_seen) = None;
            self.reporter.update(|status| status.health.files = None);
            return;
        };
        self.debt.count(table);
        self.reporter.update(|status| status.last_ddl = last_ddl(table));
        let offsets = table.offsets().ok().flatten().unwrap_or_default();
        self.report_offsets(&offsets, true);
        let snapshot_id = table.metadata.current_snapshot_id();
        let schema_id = table.metadata.current_schema_id();
        let is_half_altered = table.check_conversions_stand().is_err();
        let seen = LoadedState { uuid: table.metadata.uuid(), snapshot_id, schema_id, is_half_altered, offsets };
        let before = lock(&self.last_seen).replace(seen);
        let snapshots = table.metadata.snapshots().len() as u64;
        if before.is_some_and(|before| before.snapshot_id == snapshot_id) {
            return self
                .reporter
                .update(|status| status.health.files.iter_mut().for_each(|files| files.snapshots = snapshots));
        }
        let summary = table.metadata.current_snapshot().map(|current| &current.summary().additional_properties);
        let size = summary.map_or(Some(0), |summary| summary.get("total-files-size")?.parse().ok());
        match snapshot::count_files(table).await {
            Ok(counts) => self.reporter.update(|status| {
                let files = status.health.files.get_or_insert_default();
                files.data_files = counts.data_files;
                files.delete_files = counts.delete_files;
                files.manifests = counts.manifests;
                files.snapshots = snapshots;
                files.set_size(size);
            }),
            Err(error) => tracing::warn!("the file counts in the metrics are out of date: {error}"),
        }
    }

    /// Tells the consumer group where the table is. A routed entry does that itself, for all its tables together.
    pub fn report_offsets(&self, offsets: &Offsets, table_exists: bool) {
        match self.config.route_by {
            Some(_) => {}
            None if table_exists => self.group_offsets.report(&self.config, &offsets.next),
            None => self.group_offsets.report_starts(&self.config, offsets),
        }
    }

    /// Loads the routes table of a routed entry, or of one of its routes.
    pub async fn load_routes(&self) -> Result<RoutesTable> {
        let name = self.config.routes_table.as_ref().unwrap_or(&self.config.name);
        RoutesTable::load(&self.committer, name).await?.ok_or_else(|| Error::outage(format_args!("{name} was dropped")))
    }

    /// Commits `starts` as the offsets of those partitions for which `table` has none.
    pub async fn commit_starts(&self, table: &Table, starts: Offsets) -> Result<Table, SessionError> {
        let mut change = NoRows { truncates: false };
        let commit = self.committer.commit(table, &OffsetsEdit::Begin(starts), &mut change, self.now()).await?;
        SessionError::unless_done(commit, &Positions::new())
    }

    /// Frees the table's list of files if memory is short, as the table will not commit for a while.
    pub fn release_files(&self) {
        if let Some(seen) = &*lock(&self.last_seen) {
            self.committer.manifests.release_files(seen.uuid);
        }
    }

    pub fn last_seen(&self) -> Option<LoadedState> {
        lock(&self.last_seen).clone()
    }

    /// The `frazil seek` command line for this table, for an error to advise.
    pub fn seek_command(&self, arguments: &str) -> String {
        // A seek would move the live table.
        if self.worker.is_rebuilding {
            return "a rebuild cannot seek, so set `on_error: dead_letter` or begin later with `--from`".to_owned();
        }
        seek_command(&self.worker.config_arguments, &self.config, arguments)
    }

    /// The `frazil alter` command line for this table, which only prints a plan.
    pub fn alter_command(&self) -> String {
        self.worker.repair_command("alter", &self.config)
    }

    /// A sentence that advises `frazil alter`, if that may cure the `error` of a bad record. Otherwise it is empty.
    pub fn alter_advice(&self, error: &str) -> String {
        // Only a conversion's error speaks of a type.
        if !error.contains(" type") || self.worker.is_rebuilding || self.config.route_by.is_some() {
            return String::new();
        }
        format!("To change a column's type, pin it and run `{}`. ", self.alter_command())
    }

    /// Where the logs were truncated below `offsets` since their leader epochs. It waits out an outage.
    pub async fn find_truncations(&self, offsets: &Offsets) -> Result<Positions> {
        #[cfg(test)]
        if crate::runtime::planted::Flaw::NoEpochCheck.is_planted() {
            return Ok(Positions::new());
        }
        if offsets.leader_epochs.is_empty() {
            return Ok(Positions::new());
        }
        self.retry_policy().until_done(|| self.worker.cluster.find_truncations(offsets)).await
    }

    /// The error that ends a session whose fetch failed.
    pub fn explain_fetch_error(&self, error: FetchError, table_exists: bool) -> Error {
        match error {
            FetchError::Failed(error) => error,
            FetchError::Lost(loss) => self.explain_loss(&loss, table_exists),
        }
    }

    /// The error that stops a table whose records Kafka no longer has, with what to do next.
    pub fn explain_loss(&self, loss: &DataLoss, table_exists: bool) -> Error {
        if table_exists {
            Error::permanent(format!("{loss}. {}: {}", loss.seek_purpose(), self.seek_command(&loss.seek_arguments())))
        } else {
            Error::permanent(format!(
                "{loss}. The table does not exist yet; to go on, give `start` another value, such as a past time"
            ))
        }
    }
}

/// The command line that an error advises. `config_arguments` are the configuration files, as shell words.
pub fn seek_command(config_arguments: &str, config: &TableConfig, arguments: &str) -> String {
    format!("frazil seek {config_arguments} --table {} {arguments} --yes", shell_words::quote(&config.name.to_string()))
}

impl LoadedState {
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// Whether a reader of `partitions` would start from the same place in both, with no seek and no change of
    /// schema in between.
    pub fn agrees_with(&self, other: &Self, partitions: &BTreeSet<TopicPartition>) -> bool {
        let ours = &self.offsets;
        let theirs = &other.offsets;
        self.uuid == other.uuid
            && self.schema_id == other.schema_id
            && self.is_half_altered == other.is_half_altered
            && ours.seeks == theirs.seeks
            && ours.topic_ids == theirs.topic_ids
            && ours.next.is_empty() == theirs.next.is_empty()
            && partitions.iter().all(|partition| ours.next.get(partition) == theirs.next.get(partition))
    }
}
