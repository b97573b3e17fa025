//! Membership of a consumer group. This client is given partitions but fetches none.
//!
//! A thread of its own polls it, so that no slow table can make it miss a rebalance.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use secrecy::ExposeSecret;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::client::{CallError, KafkaClient, TIMEOUT};
use super::context::Consumer;
use super::partition_list::{partition_list, partition_of};
use super::rebalance::RebalanceListener;
use crate::checkpoint::TopicPartition;
use crate::config::KafkaConfig;
use crate::runtime::{Error, Result};
use crate::source::{GroupEvent, GroupMember, GroupOffset, GroupOffsets};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

const CLASSIC_DEFAULTS: [(&str, &str); 2] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    // How long a crashed worker's partitions go unread. A wrongful eviction only costs a fenced batch.
    ("session.timeout.ms", "20000"),
];

struct KafkaMember {
    client: KafkaClient,
    rebalances: Arc<RebalanceListener>,
    leaving: CancellationToken,
    left: CancellationToken,
}

pub fn join(config: &KafkaConfig, group: &str) -> Result<(Arc<dyn GroupMember>, mpsc::UnboundedReceiver<GroupEvent>)> {
    let property = |name| config.properties.get(name).map(ExposeSecret::expose_secret);
    let is_classic = !property("group.protocol").is_some_and(|name| name.eq_ignore_ascii_case("consumer"));
    // Under KIP-848 the broker decides these, and librdkafka refuses them.
    let defaults = if is_classic { &CLASSIC_DEFAULTS[..] } else { &[] };
    let (sender, events) = mpsc::unbounded_channel();
    let rebalances = Arc::new(RebalanceListener::new(sender, is_classic && property("group.instance.id").is_some()));
    let client = KafkaClient::new(config, defaults, &[("group.id", group)], Some(rebalances.clone()))?;

    let member =
        Arc::new(KafkaMember { client, rebalances, leaving: CancellationToken::new(), left: CancellationToken::new() });
    let polled = member.clone();
    let group = group.to_owned();
    std::thread::spawn(move || polled.poll_until_left(&group));
    Ok((member, events))
}

impl KafkaMember {
    fn poll_until_left(&self, group: &str) {
        let consumer = &self.client.consumer;
        while !self.leaving.is_cancelled() {
            if let Some(Err(error)) = consumer.poll(POLL_INTERVAL)
                && let Some(refusal) = refusal(consumer, group, &error)
            {
                self.rebalances.send(GroupEvent::Refused(refusal));
            }
        }
        if consumer.close_queue().is_ok() {
            while !consumer.closed() {
                consumer.poll(POLL_INTERVAL);
            }
        }
        self.left.cancel();
    }
}

/// librdkafka recovers from the errors that are not listed here.
fn refusal(consumer: &Consumer, group: &str, error: &KafkaError) -> Option<Error> {
    use RDKafkaErrorCode::*;
    if let Some((_, reason)) = consumer.client().fatal_error() {
        return Some(Error::permanent(format!("cannot stay in group {group}: {reason}")));
    }
    let code = error.rdkafka_error_code()?;
    let refused = matches!(
        code,
        GroupAuthorizationFailed
            | InconsistentGroupProtocol
            | InvalidSessionTimeout
            | InvalidGroupId
            | GroupMaxSizeReached
    );
    refused.then(|| Error::denied(format!("cannot join group {group}: {code}")))
}

pub async fn committed(client: &KafkaClient, partitions: &[TopicPartition]) -> Result<GroupOffsets> {
    let wanted = partition_list(partitions, Offset::Invalid);
    let ask = move |consumer: &Consumer| {
        let mut offsets = GroupOffsets::new();
        for entry in consumer.committed_offsets(wanted, TIMEOUT)?.elements() {
            entry.error()?;
            if let Offset::Offset(offset) = entry.offset() {
                offsets.insert(partition_of(&entry), GroupOffset { offset, metadata: entry.metadata().to_owned() });
            }
        }
        Ok(offsets)
    };
    client.call("read the group's offsets".to_owned(), ask).await
}

#[async_trait]
impl GroupMember for KafkaMember {
    fn subscribe(&self, topics: &BTreeSet<&str>) -> Result<()> {
        let subscribed = self.rebalances.subscribe(&self.client.consumer, topics);
        subscribed.map_err(|error| Error::permanent(format!("cannot subscribe to the topics: {error}")))
    }

    async fn committed(&self, partitions: &[TopicPartition]) -> Result<GroupOffsets> {
        committed(&self.client, partitions).await
    }

    async fn commit(&self, offsets: &GroupOffsets) -> Result<()> {
        let offsets = offsets.clone();
        let commit = move |consumer: &Consumer| {
            let mut list = TopicPartitionList::with_capacity(offsets.len());
            for (partition, GroupOffset { offset, metadata }) in offsets {
                let mut entry = list.add_partition(&partition.topic, partition.index);
                entry.set_offset(Offset::Offset(offset))?;
                if !metadata.is_empty() {
                    entry.set_metadata(metadata);
                }
            }
            consumer.commit(&list, CommitMode::Sync).map_err(CallError::from)
        };
        self.client.call("commit the group's offsets".to_owned(), commit).await
    }

    async fn leave(&self) {
        self.leaving.cancel();
        if tokio::time::timeout(TIMEOUT, self.left.cancelled()).await.is_err() {
            tracing::warn!("Kafka did not confirm leaving the group; it will notice when the session times out");
        }
    }
}
