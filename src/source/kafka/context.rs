//! The callbacks that librdkafka makes while a client is polled: logs, connection errors and rebalances.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::rebalance::RebalanceListener;
use crate::runtime::{Error, lock};

/// librdkafka repeats a lasting connection error this often.
const CONNECTION_ERROR_LIFETIME: Duration = Duration::from_secs(35);

pub type Consumer = BaseConsumer<Callbacks>;

pub struct Callbacks {
    /// A call that times out does not say why; the last connection error does.
    connection_error: Mutex<Option<ConnectionError>>,
    /// Why the last request for an OAUTHBEARER token failed, until one succeeds.
    pub token_failure: Mutex<Option<Error>>,
    /// Only a group member has this.
    pub rebalances: Option<Arc<RebalanceListener>>,
}

#[derive(Clone)]
pub struct ConnectionError {
    seen: Instant,
    pub code: Option<RDKafkaErrorCode>,
    pub reason: String,
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // A broker that hangs up, as one does on the wrong protocol, is logged but gives no error.
        if facility == "FAIL" && level as i32 <= RDKafkaLogLevel::Info as i32 {
            *lock(&self.connection_error) =
                Some(ConnectionError { seen: Instant::now(), code: None, reason: message.to_owned() });
        }
        // Connection failures and deleted topics are reported by the call that they fail.
        let is_deleted = message.ends_with("Unknown partition)") || message.ends_with("Unknown topic or partition)");
        let is_routine =
            matches!(facility, "FAIL" | "SSL" | "CONFWARN") || level as i32 > RDKafkaLogLevel::Warning as i32;
        if is_deleted || is_routine {
            tracing::debug!("Kafka client: {message}");
        } else {
            tracing::warn!("Kafka client: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(RDKafkaErrorCode::AllBrokersDown)) {
            *lock(&self.connection_error) =
                Some(ConnectionError { seen: Instant::now(), code, reason: reason.to_owned() });
        }
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(&self, consumer: &Consumer, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let Some(listener) = &self.rebalances else { return };
        let result = match event {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => listener.assign(consumer, list),
            _ => listener.revoke(consumer, list),
        };
        if let Err(error) = result {
            tracing::debug!("rebalance: {error}");
        }
    }
}

impl Callbacks {
    pub fn new(rebalances: Option<Arc<RebalanceListener>>) -> Self {
        Self { connection_error: Mutex::default(), token_failure: Mutex::default(), rebalances }
    }

    pub fn recent_connection_error(&self) -> Option<ConnectionError> {
        lock(&self.connection_error)
            .clone()
            .filter(|connection_error| connection_error.seen.elapsed() < CONNECTION_ERROR_LIFETIME)
    }
}
