//! What decoding knows of each route.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::checkpoint::{Positions, RouteName};
use crate::decode::decoder::Decoder;

/// Every listed route. `None` is one whose rows another reader takes. A route keeps its index for a whole session.
pub type Routes = IndexMap<RouteName, Option<Arc<RouteDecoder>>, RandomState>;

#[derive(Clone)]
pub struct RouteDecoder {
    pub decoder: Decoder,
    /// The offsets below which the route's table has its rows already.
    pub written: Positions,
    /// The same for routes whose decoders work alike.
    pub layout: u64,
}
