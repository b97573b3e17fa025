//! Keeps what samples have shown of each column: the zstd level that it is worth, and how its values repeat.
//!
//! The table's level is a ceiling, which is spent only where it pays. A high level takes many times as long as level 1,
//! and on ids, numbers and dictionary indexes it saves little or nothing. So a sample of each column is compressed at a
//! few levels. Columns then move up from the fastest, those that save most for their time first, until all together are
//! nearly as small as at the ceiling.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use itertools::Itertools;
use parquet::basic::Compression;

use super::compression::{self, Effort};
use super::sample::Sample;
use crate::runtime::{Result, lock};

/// By what share all columns together may be larger than at the ceiling.
const TOLERANCE: f64 = 0.01;

const MOST_SAMPLE_ROWS: usize = 4096;
/// Fewer rows than this say too little.
const LEAST_SAMPLE_ROWS: usize = 1024;
/// A sample costs more than the ceiling does on as many rows. So it is at most one in this many of the rows so far.
const ROWS_PER_SAMPLE_ROW: usize = 4;
/// Data changes, so a new sample is taken after this many times the rows so far, or after [`MOST_PLANNED_ROWS`].
const PLAN_GROWTH: usize = 8;
const MOST_PLANNED_ROWS: usize = 500_000;

/// The bytes of a sample page that are tried. Large values get more, since they may repeat each other.
const TRIED_BYTES: usize = 64 << 10;
const MOST_TRIED_BYTES: usize = 1 << 20;
const LEAST_TRIED_ROWS: usize = 64;

/// The effort for each Parquet column, and the sample for its dictionary. All files of one writer share them.
pub struct EncodingPlan {
    /// The table's level, if its codec is zstd.
    ceiling: Option<i32>,
    /// For each column, its index in the state, which tables with another order of columns may share.
    slots: Vec<usize>,
    state: Arc<Mutex<PlanState>>,
}

/// Lets the writers of one entry that are open together, and have the same columns and ceiling, follow one plan.
///
/// A sample takes as long as writing 10,000 rows, which is more than many a route gets in a checkpoint. Samples then
/// come from the routes in proportion to their rows.
#[derive(Clone, Default)]
pub struct SharedEncodingPlans(Arc<Mutex<BTreeMap<PlanKey, Weak<Mutex<PlanState>>>>>);

/// A ceiling, and the sorted paths of the columns.
type PlanKey = (Option<i32>, Vec<String>);

struct PlanState {
    efforts: Vec<Effort>,
    repeats: Vec<Repeats>,
    rows: usize,
    /// The number of rows at which the next sample is due.
    due: usize,
    tolerance: f64,
}

/// The latest sample by which a column's dictionary was decided, and whether it is time for another.
#[derive(Clone, Copy, Default)]
struct Repeats {
    sample: Option<Sample>,
    is_due: bool,
}

/// What one column's sample came to. Sizes are bytes for each row.
pub struct Trial {
    leaf: usize,
    plain: f64,
    /// From the fastest effort to the ceiling.
    sizes: Vec<(Effort, f64)>,
}

impl EncodingPlan {
    /// Starts with every column at the ceiling.
    pub fn new(codec: Compression, columns: usize) -> Self {
        let ceiling = if let Compression::ZSTD(level) = codec { Some(level.compression_level()) } else { None };
        let efforts = vec![Effort::Level(ceiling.unwrap_or(1)); columns];
        let state = Arc::new(Mutex::new(PlanState {
            efforts,
            repeats: vec![Repeats::default(); columns],
            rows: 0,
            due: 0,
            tolerance: TOLERANCE,
        }));
        Self { ceiling, slots: (0..columns).collect(), state }
    }

    /// Makes this new plan one with that of the other writers in `shared` whose columns have the same `paths`.
    pub fn share(&mut self, shared: &SharedEncodingPlans, paths: impl Iterator<Item = String>) {
        let (paths, leaves): (Vec<_>, Vec<_>) = paths.zip(0..).sorted().unzip();
        leaves.into_iter().enumerate().for_each(|(slot, leaf): (_, usize)| self.slots[leaf] = slot);
        let mut plans = lock(&shared.0);
        plans.retain(|_, plan| plan.strong_count() > 0);
        let plan = plans.entry((self.ceiling, paths)).or_default();
        match plan.upgrade() {
            Some(state) => self.state = state,
            None => *plan = Arc::downgrade(&self.state),
        }
    }

    /// From now on, a column moves up whenever that saves anything.
    pub fn prefer_smallest(&self) {
        lock(&self.state).tolerance = 0.0;
    }

    pub fn ceiling(&self) -> Effort {
        Effort::Level(self.ceiling.unwrap_or(1))
    }

    /// Two thirds of a high level gives most of its gain in half the time. A low level is left as it is.
    pub fn middle(&self) -> Effort {
        Effort::Level(self.ceiling.map_or(1, |ceiling| if ceiling < 6 { ceiling } else { ceiling * 2 / 3 }))
    }

    pub fn efforts(&self) -> Vec<Effort> {
        let state = lock(&self.state);
        self.slots.iter().map(|&slot| state.efforts[slot]).collect()
    }

    /// How the column `leaf` repeated its values lately. `None` asks the caller to find out, and to note it.
    pub fn repeats(&self, leaf: usize) -> Option<Sample> {
        let mut state = lock(&self.state);
        let Repeats { sample, is_due } = &mut state.repeats[self.slots[leaf]];
        if std::mem::take(is_due) { None } else { *sample }
    }

    pub fn note_repeats(&self, leaf: usize, sample: Sample) {
        lock(&self.state).repeats[self.slots[leaf]].sample = Some(sample);
    }

    /// Counts `rows` that are about to be encoded. If a sample is due, returns how many of them it should have.
    pub fn count(&self, rows: usize) -> Option<usize> {
        let mut state = lock(&self.state);
        state.rows += rows;
        let sample_rows = (state.rows / ROWS_PER_SAMPLE_ROW).min(rows).min(MOST_SAMPLE_ROWS);
        if self.ceiling.is_none() || state.rows < state.due || sample_rows < LEAST_SAMPLE_ROWS {
            return None;
        }
        // Others that encode meanwhile keep to the present plan, unless there is none yet.
        if state.due > 0 {
            state.plan_next_sample();
        }
        Some(sample_rows)
    }

    /// Compresses an uncompressed `page` of the column `leaf`, which holds this many `rows`, at each effort.
    pub fn try_page(&self, leaf: usize, page: &[u8], rows: usize) -> Result<Trial> {
        let plain = page.len() as f64 / rows as f64;
        let tried_bytes = (page.len() / rows * LEAST_TRIED_ROWS).clamp(TRIED_BYTES, MOST_TRIED_BYTES);
        let tried = &page[..tried_bytes.min(page.len())];
        let size = |effort| {
            let compressed = compression::zstd(effort, tried)?;
            Ok((effort, plain * compressed.len() as f64 / tried.len().max(1) as f64))
        };
        let efforts = [Effort::Level(1), self.middle(), self.ceiling()];
        let mut sizes = efforts.into_iter().dedup().map(size).collect::<Result<Vec<_>>>()?;
        let least = size(Effort::Least)?;
        if least.1 < sizes[0].1 * (1.0 - TOLERANCE) {
            sizes[0] = least;
        }
        Ok(Trial { leaf, plain, sizes })
    }

    pub fn revise(&self, trials: &[Trial]) {
        let mut state = lock(&self.state);
        for (trial, choice) in trials.iter().zip(choose(trials, state.tolerance)) {
            state.efforts[self.slots[trial.leaf]] = trial.sizes[choice].0;
        }
        state.repeats.iter_mut().for_each(|repeats| repeats.is_due = true);
        state.plan_next_sample();
    }
}

impl PlanState {
    fn plan_next_sample(&mut self) {
        self.due = self.rows + (self.rows * PLAN_GROWTH).min(MOST_PLANNED_ROWS);
    }
}

/// Returns, for each trial, the index of the effort to use.
fn choose(trials: &[Trial], tolerance: f64) -> Vec<usize> {
    let size = |column: usize, choice: usize| trials[column].sizes[choice].1;
    let at_ceiling = |column: usize| size(column, trials[column].sizes.len() - 1);
    let loss = |column: usize, choice: usize| (size(column, choice) - at_ceiling(column)).max(0.0);
    let columns = || 0..trials.len();

    // Some columns are smaller at the fastest effort. A short sample overstates that, so it counts only up to a point.
    let tolerated = tolerance * columns().map(at_ceiling).sum::<f64>();
    let gained: f64 = columns().map(|column| (at_ceiling(column) - size(column, 0)).max(0.0)).sum();
    let mut excess = columns().map(|column| loss(column, 0)).sum::<f64>() - tolerated - gained.min(tolerated);

    // The time of an effort grows with the plain bytes, and with its place in the list.
    let worth = |&(column, choice): &(usize, usize)| {
        (size(column, 0) - size(column, choice)) / (trials[column].plain * choice as f64)
    };
    let upgrades = columns().flat_map(|column| (1..trials[column].sizes.len()).map(move |choice| (column, choice)));
    let mut choices = vec![0; trials.len()];
    for (column, choice) in upgrades.sorted_by(|a, b| worth(b).total_cmp(&worth(a))) {
        let saved = loss(column, choices[column]) - loss(column, choice);
        if excess > 0.0 && saved > 0.0 {
            excess -= saved;
            choices[column] = choice;
        }
    }
    choices
}

#[cfg(test)]
mod tests {
    use parquet::basic::ZstdLevel;

    use super::*;

    fn chosen(columns: &[(f64, [f64; 3])]) -> Vec<usize> {
        chosen_within(TOLERANCE, columns)
    }

    fn chosen_within(tolerance: f64, columns: &[(f64, [f64; 3])]) -> Vec<usize> {
        let trial = |&(plain, sizes): &(f64, [f64; 3])| Trial {
            leaf: 0,
            plain,
            sizes: [1, 6, 9].map(Effort::Level).into_iter().zip(sizes).collect(),
        };
        choose(&columns.iter().map(trial).collect_vec(), tolerance)
    }

    #[test]
    fn columns_move_up_until_the_total_is_within_the_tolerance() {
        let ids = (200.0, [90.0, 90.0, 90.0]);
        assert_eq!(chosen(&[ids, (50.0, [10.9, 10.1, 10.0])]), [0, 0]);
        assert_eq!(chosen(&[ids, (50.0, [13.0, 10.5, 10.0])]), [0, 1]);
        assert_eq!(chosen(&[ids, (50.0, [13.0, 12.0, 10.0])]), [0, 2]);
        assert_eq!(chosen_within(0.0, &[ids, (50.0, [10.9, 10.1, 10.0])]), [0, 2]);
        // Of two that save as much, the one with fewer bytes to search.
        assert_eq!(chosen(&[ids, (80.0, [5.8, 5.0, 5.0]), (20.0, [5.8, 5.0, 5.0])]), [0, 0, 1]);
    }

    #[test]
    fn a_column_that_is_smaller_at_the_fastest_effort_excuses_only_a_little() {
        let ids = (200.0, [70.0, 90.0, 90.0]);
        assert_eq!(chosen(&[ids, (50.0, [11.9, 10.0, 10.0])]), [0, 0]);
        assert_eq!(chosen(&[ids, (50.0, [12.1, 10.0, 10.0])]), [0, 1]);
    }

    #[test]
    fn open_writers_with_the_same_columns_and_ceiling_follow_one_plan() {
        let shared = SharedEncodingPlans::default();
        let open = |level, paths: [&str; 2]| {
            let mut plan = EncodingPlan::new(Compression::ZSTD(ZstdLevel::try_new(level).unwrap()), 2);
            plan.share(&shared, paths.into_iter().map(String::from));
            plan
        };
        let first = open(9, ["a", "b"]);
        first.revise(&[Trial { leaf: 0, plain: 1.0, sizes: vec![(Effort::Least, 1.0)] }]);

        assert_eq!(open(9, ["b", "a"]).efforts(), [Effort::Level(9), Effort::Least]);
        assert_eq!(open(9, ["a", "c"]).efforts(), [Effort::Level(9); 2]);
        assert_eq!(open(3, ["a", "b"]).efforts(), [Effort::Level(3); 2]);
        drop(first);
        assert_eq!(open(9, ["a", "b"]).efforts(), [Effort::Level(9); 2]);
    }

    #[test]
    fn samples_are_taken_ever_more_seldom_and_only_for_zstd() {
        let plan = EncodingPlan::new(Compression::ZSTD(ZstdLevel::default()), 0);
        let is_sampled = |_: &usize| plan.count(2000).inspect(|_| plan.revise(&[])).is_some();
        assert_eq!((1..=600).filter(is_sampled).collect_vec(), [3, 27, 243, 493]);
        assert_eq!(EncodingPlan::new(Compression::SNAPPY, 1).count(1_000_000), None);
    }
}
