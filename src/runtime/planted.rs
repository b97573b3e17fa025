//! Flaws that a test plants on its own thread, to prove that it would catch them.

use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    NoFence,
    NoCompareAndSwap,
    NoContiguityCheck,
    NoEpochCheck,
    DeletesAfterUnknown,
    NoCarryOver,
    NoEntryAccounting,
    NoRouteRollback,
    NoRouteHold,
    LosesPooledRows,
    TrustsUnlandedDeletes,
    AlterForgetsDeletes,
    ReplayOverrides,
    NoWithdrawal,
    RebuildFallsBehind,
    WaitSkipsPartition,
    CutsEarly,
    CutsAmongRepeats,
    CommitsApart,
    ForgetsClosedVersions,
}

thread_local!(static PLANTED: Cell<Option<Flaw>> = const { Cell::new(None) });

pub fn set(flaw: Option<Flaw>) {
    PLANTED.set(flaw);
}

impl Flaw {
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}
