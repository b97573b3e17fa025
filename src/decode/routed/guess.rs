//! Guesses which shared writer an event needs, so that it can be written before its route is known.
//!
//! Looking for the route first may take most of a second pass over the record. A wrong guess takes a whole one.

use foldhash::{HashMap, HashMapExt};

use super::route::Routes;
use crate::decode::format::json_text::{Scanner, present};
use crate::decode::row::Router;

/// A writer is guessed once this many events in a row have needed it.
const LEAST_STREAK: usize = 8;

/// Holds for one run of records.
pub struct WriterGuess<'a> {
    last_writer: Option<usize>,
    streak: usize,
    /// The index of the route for each value so far, as JSON text.
    routes: HashMap<&'a str, usize>,
}

impl<'a> WriterGuess<'a> {
    pub fn new(route_count: usize) -> Self {
        Self { last_writer: None, streak: 0, routes: HashMap::with_capacity(route_count) }
    }

    pub fn writer(&self) -> Option<usize> {
        self.last_writer.filter(|_| self.streak >= LEAST_STREAK)
    }

    /// Notes which shared `writer` an event has needed, if a guess would have served it.
    pub fn note(&mut self, writer: Option<usize>) {
        self.streak = if std::mem::replace(&mut self.last_writer, writer) == writer { self.streak + 1 } else { 1 };
    }

    /// The index of the listed route for a row whose [`Router::deciding_field`] has the value that `scanner` is at.
    #[inline]
    pub fn route(&mut self, mut scanner: Scanner<'a>, router: &mut Router<'a>, routes: &Routes) -> Option<usize> {
        let json = present(scanner.skip(1).ok())?;
        if let Some(&index) = self.routes.get(json) {
            return Some(index);
        }
        router.name_route_by(json).ok()?;
        let index = routes.get_index_of(router.route.as_str())?;
        self.routes.insert(json, index);
        Some(index)
    }
}
