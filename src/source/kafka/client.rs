//! One librdkafka client: its settings, calls that block no async thread, and errors that name their cause.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use secrecy::ExposeSecret;
use tokio::sync::Semaphore;

use super::context::{Callbacks, Consumer};
use super::rebalance::RebalanceListener;
use super::{oauth, tls};
use crate::auth::KEYTAB_ADVICE;
use crate::config::{KafkaConfig, LACKS_KERBEROS};
use crate::runtime::{Error, Result, lock};

/// For one request to a broker.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// A call makes up to two requests, and librdkafka puts no timeout on a commit.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Each call takes a thread, and a thousand tables ask at the same moment.
const CALLS_AT_ONCE: usize = 16;

/// The group's offsets hold where each table starts that does not exist yet.
const TOO_MANY_START_MARKS: &str = "too many tables of one topic do not exist yet. Add them in steps, give some another \
     `group`, or raise the broker's offset.metadata.max.bytes";

const DEFAULTS: [(&str, &str); 6] = [
    // The configuration refuses any other level. `status` sets one, to look past open transactions.
    ("isolation.level", "read_committed"),
    ("client.id", "frazil"),
    ("log.thread.name", "false"),
    // How soon added partitions are noticed.
    ("topic.metadata.refresh.interval.ms", "30000"),
    // A client that pushes telemetry takes up to a second longer to close.
    ("enable.metrics.push", "false"),
    // No `kinit`: the Kerberos library gets its own tickets from the client keytab.
    ("sasl.kerberos.min.time.before.relogin", "0"),
];

/// The guarantees depend on these, so `kafka.properties` cannot change them.
const FIXED: [(&str, &str); 4] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("allow.auto.create.topics", "false"),
];

/// The error code of a failed call.
pub struct CallError(RDKafkaErrorCode);

impl From<RDKafkaErrorCode> for CallError {
    fn from(code: RDKafkaErrorCode) -> Self {
        Self(code)
    }
}

impl From<KafkaError> for CallError {
    fn from(error: KafkaError) -> Self {
        Self(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail))
    }
}

#[derive(Clone)]
pub struct KafkaClient {
    pub consumer: Arc<Consumer>,
    pub config: Arc<KafkaConfig>,
    calls: Arc<Semaphore>,
}

impl KafkaClient {
    /// The user's properties win over `defaults`, and `fixed` wins over both.
    pub fn new(
        config: &KafkaConfig,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
        rebalances: Option<Arc<RebalanceListener>>,
    ) -> Result<Self> {
        let own = config.properties.iter().map(|(name, value)| (name.as_str(), value.expose_secret()));
        let mut settings = ClientConfig::new();
        settings.set_log_level(RDKafkaLogLevel::Debug).set("ssl.ca.location", tls::default_ca_location(config));
        for (name, value) in
            DEFAULTS.iter().chain(defaults).copied().chain(own).chain(FIXED).chain(fixed.iter().copied())
        {
            settings.set(name, value);
        }
        settings.set("bootstrap.servers", &config.brokers);
        let context = Callbacks::new(rebalances);
        let consumer = Arc::new(settings.create_with_context(context).map_err(|error| unusable(error, &settings))?);
        if let Some(tokens) = &config.tokens {
            oauth::supply_tokens(tokens, &consumer)?;
        }
        Ok(Self { consumer, config: Arc::new(config.clone()), calls: Arc::new(Semaphore::new(CALLS_AT_ONCE)) })
    }

    /// Runs a blocking call off the async threads. `action` completes "cannot ...".
    pub async fn call<T: Send + 'static>(
        &self,
        action: String,
        call: impl FnOnce(&Consumer) -> Result<T, CallError> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.calls.acquire().await;
        let client = self.clone();
        let blocking = tokio::task::spawn_blocking(move || {
            client.serve_events();
            call(&client.consumer).inspect_err(|_| client.serve_events())
        });
        match tokio::time::timeout(CALL_TIMEOUT, blocking).await {
            Ok(Ok(Ok(value))) => Ok(value),
            Ok(Ok(Err(CallError(code)))) => Err(self.explain(&action, code).await),
            Ok(Err(_)) | Err(_) => Err(self.explain(&action, RDKafkaErrorCode::OperationTimedOut).await),
        }
    }

    /// Passes queued logs and errors to the context. A group member has a thread for that.
    fn serve_events(&self) {
        if self.consumer.context().rebalances.is_none() {
            while self.consumer.poll(Duration::from_millis(1)).is_some() {}
        }
    }

    async fn explain(&self, action: &str, code: RDKafkaErrorCode) -> Error {
        use RDKafkaErrorCode::*;
        let unanswered =
            matches!(code, OperationTimedOut | BrokerTransportFailure | AllBrokersDown | WaitingForCoordinator);
        let context = self.consumer.context();
        let failed = format!("cannot {action} in Kafka at {}", self.config.brokers);
        if let Some(error) = lock(&context.token_failure).as_ref().filter(|_| unanswered) {
            return Error::new(error.kind(), format!("{failed}: {error}"));
        }
        let (code, cause) = match context.recent_connection_error().filter(|_| unanswered) {
            Some(connection_error) => match tls::explain_refusal(&self.config, &connection_error.reason).await {
                Some(refusal) => (Authentication, refusal),
                None => (connection_error.code.unwrap_or(code), with_advice(connection_error.reason)),
            },
            None if unanswered => (code, "no answer in time".to_owned()),
            None if matches!(code, UnknownTopicOrPartition | UnknownTopic) => {
                (code, "the topic does not exist".to_owned())
            }
            None if code == OffsetMetadataTooLarge => (code, TOO_MANY_START_MARKS.to_owned()),
            None => (code, code.to_string()),
        };
        let message = format!("{failed}: {cause}");
        match code {
            UnknownTopicOrPartition | UnknownTopic => Error::denied(message).marked_not_found(),
            UnknownPartition => Error::outage(message).marked_not_found(),
            Authentication
            | SaslAuthenticationFailed
            | TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed => Error::denied(message),
            _ => Error::outage(message),
        }
    }
}

/// A broker that expects other security hangs up without a word, so only the moment tells why.
fn with_advice(reason: String) -> String {
    let uses_tls = reason.contains("ssl://");
    let uses_sasl = reason.contains("sasl_");
    let hung_up_in = |state| reason.contains("Disconnected") && reason.contains(&format!("in state {state}"));
    let advice = if ["alert bad certificate", "alert certificate"].iter().any(|alert| reason.contains(alert)) {
        "the broker wants a client certificate that it trusts; see ssl.certificate.location"
    } else if reason.contains("GSSAPI Error") {
        KEYTAB_ADVICE
    } else if reason.contains("No worthy mechs found") {
        "install Cyrus SASL's GSSAPI module, which is libsasl2-modules-gssapi-mit on Debian"
    } else if hung_up_in("APIVERSION_QUERY") && uses_tls {
        "the broker may want a client certificate that it trusts; see ssl.certificate.location"
    } else if hung_up_in("APIVERSION_QUERY") {
        "the port may want TLS; see security.protocol"
    } else if hung_up_in("SSL_HANDSHAKE") {
        "the port may be a PLAINTEXT listener; see security.protocol"
    } else if hung_up_in("UP") && !uses_sasl {
        "the port may want a SASL login; see security.protocol"
    } else {
        return reason;
    };
    format!("{reason}; {advice}")
}

fn unusable(error: KafkaError, settings: &ClientConfig) -> Error {
    let cause = match error {
        KafkaError::ClientCreation(cause) if cause.contains("SASL mechanism") => {
            let choices =
                "sasl.mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM or GSSAPI";
            if cfg!(feature = "kerberos") { choices.to_owned() } else { format!("{choices}, but {LACKS_KERBEROS}") }
        }
        KafkaError::ClientCreation(cause) => tls::explain_file(settings, &cause).unwrap_or(cause),
        // The full error repeats the value, which may be a secret.
        KafkaError::ClientConfig(_, _, name, _) => format!("{name} is not valid"),
        other => other.to_string(),
    };
    Error::permanent(format!("cannot use kafka.properties: {cause}"))
}
