//! The seeds, the planted flaws and the scripts for `route_by`.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::{assert_caught_in, assert_sound, chosen_seeds, run_seeds};
use crate::checkpoint::{OffsetsEdit, RoutesEdit, TopicPartition};
use crate::pipeline::RoutesTable;
use crate::runtime::planted::Flaw;
use crate::simulation::catalog::CommitFault;
use crate::simulation::fleet::Fleet;
use crate::simulation::process::{Process, Role};
use crate::simulation::setup::{EVENTS, Setup};
use crate::simulation::workload::SentRecord;
use crate::simulation::{outsiders, routed, run, simulate};
use crate::table::Commit;

const ENTRY: &str = "table: 'db.{kind}', route_by: kind, topic: events, checkpoint: {interval: 5s}, maintenance: false";

const BRANCHES: &[&str] = &[
    "alone: it is behind the others",
    "alone: a record stops it",
    "alone: an update keeps values",
    "rolls db.x back",
    "rolls db.routed_routes back",
    "db.x is dropped",
    "moves db.x to",
    "moves db.routed_routes to",
    "fenced: the table is at offset",
    "a commit that seemed to fail had landed",
    "truncated from Kafka",
    "To skip the record",
    "bad records went to",
    "evolved the table",
];

#[test]
fn every_routed_seed_keeps_the_guarantees() {
    run_seeds(routed::setup, BRANCHES);
}

/// In order: a seek beside a rollback of the routes table, an outage as a lone route leaves, and a stop at the first
/// record of a new leader.
#[test]
fn rare_races_keep_the_guarantees() {
    for seed in [8506, 1193, 2648] {
        assert_sound(&run(routed::setup(seed)));
    }
}

#[test]
fn a_routed_seed_replays() {
    for seed in chosen_seeds().step_by(20) {
        assert_eq!(run(routed::setup(seed)).trace, run(routed::setup(seed)).trace, "seed {seed}");
    }
}

#[test]
fn a_rolled_back_route_that_skips_to_the_floor_is_caught() {
    assert_caught_in(routed::setup, Flaw::NoRouteRollback, &["the rows are not", "lacks offset"]);
}

#[test]
fn a_floor_that_leaves_a_stopped_route_unmarked_is_caught() {
    assert_caught_in(
        routed::setup,
        Flaw::NoRouteHold,
        &["the rows are not", "lacks offset", "ahead of", "no dead letter"],
    );
}

#[test]
fn a_checkpoint_without_the_pooled_rows_is_caught() {
    assert_caught_in(routed::setup, Flaw::LosesPooledRows, &["the rows are not", "lacks offset", "ahead of"]);
}

impl Fleet {
    fn send_to(&self, kind: &'static str, id: i64) {
        let record = SentRecord::append(&json!({"id": id, "kind": kind})).routed_to(kind);
        self.world.produce(&TopicPartition { topic: EVENTS.into(), index: 0 }, Some(record));
    }

    fn row_count(&self, route: usize) -> usize {
        let state = self.world.state();
        state.tables.get(&self.world.setup.routes[route].name).map_or(0, |table| state.auditor.rows(table).len())
    }

    fn floor(&self) -> i64 {
        self.world.state().offsets(&self.world.setup.tables[0].name).into_values().sum()
    }
}

/// The commit of the table that is hit hangs, and the worker is killed before it tries again.
#[test]
fn a_crash_between_any_two_commits_of_a_checkpoint_repeats_nothing() {
    for (hit, rows_at_crash) in [("x", [1, 2]), ("y", [2, 1]), ("routed_routes", [2, 2])] {
        assert_sound(&simulate(Setup::plain(1, &[ENTRY]), async move |fleet| {
            fleet.send_to("x", 1);
            fleet.send_to("y", 2);
            fleet.start();
            fleet.until(|fleet| fleet.floor() == 2).await;
            let name = fleet.world.setup.tables[0].route_name(hit);
            fleet.world.state().commit_faults.insert(name, [CommitFault::Hangs].into());
            fleet.send_to("x", 3);
            fleet.send_to("y", 4);
            fleet.until(|fleet| fleet.world.journal.count("mishap Hangs") == 1).await;
            fleet.wait(Duration::from_secs(2)).await;
            assert_eq!(([0, 1].map(|route| fleet.row_count(route)), fleet.floor()), (rows_at_crash, 2));
            fleet.kill(0);
            fleet.converge().await;
            assert_eq!([0, 1].map(|route| fleet.row_count(route)), [2, 2]);
        }));
    }
}

#[test]
fn a_rolled_back_route_is_read_alone_and_then_with_the_others_again() {
    let report = simulate(Setup::plain(1, &[ENTRY]), async |fleet| {
        fleet.start();
        for round in 1..=2 {
            fleet.send_to("x", round);
            fleet.send_to("y", round);
            fleet.until(|fleet| fleet.floor() == 2 * round).await;
        }
        outsiders::roll_back(&fleet.world, &fleet.world.table(&fleet.world.setup.routes[0].name).unwrap(), 1);
        assert_eq!(fleet.row_count(0), 1);
        fleet.until(|fleet| fleet.row_count(0) == 2).await;
        fleet.wait(Duration::from_secs(20)).await;

        // Read alone, it would commit its offsets past this record of another route.
        let commits = fleet.world.journal.count("to db.x:");
        fleet.send_to("y", 3);
        fleet.converge().await;
        assert_eq!(fleet.world.journal.count("to db.x:"), commits);
        assert_eq!([0, 1].map(|route| fleet.row_count(route)), [2, 3]);
    });
    assert_sound(&report);
    assert_eq!([report.count("reading db.x alone"), report.count("reading db.y alone")], [1, 0]);
}

#[test]
fn a_listed_route_whose_table_has_an_entry_of_its_own_is_left_to_that() {
    let own = "table: db.w, topic: events, where: {kind: w}, checkpoint: {interval: 5s}, maintenance: false";
    let mut setup = Setup::plain(1, &[ENTRY.to_owned() + ", where: {kind: x}", own.to_owned()]);
    // A setup reads each entry as a configuration of its own.
    let entry = Arc::make_mut(&mut setup.tables[0]);
    Arc::make_mut(entry.route_by.as_mut().unwrap()).taken.insert("w".to_owned());
    let report = simulate(setup, async |fleet| {
        fleet.send_to("w", 0);
        fleet.send_to("x", 0);
        fleet.start();
        fleet.until(|fleet| fleet.floor() == 2).await;

        let committer = Process::new(&fleet.world, Role::OtherTool).committer(None);
        let routes_table = RoutesTable::load(&committer, &fleet.world.setup.tables[0].name).await.unwrap().unwrap();
        let listing = RoutesEdit::Add { names: vec!["w".into()], most: 2 };
        assert!(matches!(routes_table.commit(&committer, &OffsetsEdit::Keep, listing).await, Ok(Commit::Done(_))));

        for round in 1..=3 {
            fleet.send_to("w", round);
            fleet.send_to("x", round);
            fleet.until(|fleet| fleet.floor() == 2 * round + 2).await;
        }
        fleet.converge().await;
    });
    assert_sound(&report);
    assert_eq!([report.count("fenced: "), report.count("reading db.w alone")], [0, 0]);
}
