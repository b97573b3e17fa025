//! The real cluster, through librdkafka.
//!
//! librdkafka's calls block, so each runs off the async threads and under a timeout. It never picks an offset or
//! commits one by itself.

mod client;
mod cluster;
mod context;
mod fetch;
mod large_records;
mod member;
mod msk;
#[allow(unsafe_code, reason = "the boundary to librdkafka's C interface")]
mod native;
mod oauth;
mod packed_batch;
mod partition_list;
mod probe;
mod rebalance;
mod tls;

pub use self::cluster::Kafka;
pub use self::native::keep_openssl_at_exit;
