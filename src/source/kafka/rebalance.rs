//! Passes a group's rebalances on to the pipeline, and asks for those that a static member would miss.
//!
//! A static member, which is one with a `group.instance.id`, gets its former partitions back when it returns, and the
//! classic protocol does not rebalance for that. So nobody would read the topics and partitions that were added in
//! between. Nor those that the member was handing over, since it is the giver that starts a rebalance's second round.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::{mpsc, oneshot};

use super::partition_list::partition_of;
use crate::runtime::lock;
use crate::source::GroupEvent;

pub struct RebalanceListener {
    events: mpsc::UnboundedSender<GroupEvent>,
    /// Locked while librdkafka is told of it, so that an older subscription never replaces a newer one.
    subscription: Mutex<Vec<String>>,
    /// Whether the next assignment may be the former one, handed back with no rebalance.
    is_returning: AtomicBool,
}

impl RebalanceListener {
    /// `is_static` is for static members of the classic protocol. Under KIP-848 the broker sees to all this.
    pub fn new(events: mpsc::UnboundedSender<GroupEvent>, is_static: bool) -> Self {
        Self { events, subscription: Mutex::default(), is_returning: is_static.into() }
    }

    pub fn send(&self, event: GroupEvent) {
        drop(self.events.send(event));
    }

    pub fn subscribe(&self, consumer: &BaseConsumer<impl ConsumerContext>, topics: &BTreeSet<&str>) -> KafkaResult<()> {
        let mut subscription = lock(&self.subscription);
        *subscription = topics.iter().map(ToString::to_string).collect();
        subscribe(consumer, &subscription)
    }

    /// The partitions are paused, since a member fetches nothing.
    pub fn assign(
        &self,
        consumer: &BaseConsumer<impl ConsumerContext>,
        list: &mut TopicPartitionList,
    ) -> KafkaResult<()> {
        // librdkafka has no call that asks for a rebalance, but it rejoins after any subscription made during one.
        // Rejoining takes no partition from a member, unless the shares are unequal.
        let is_returning = self.is_returning.swap(false, Ordering::Relaxed);
        let rejoined = if is_returning { subscribe(consumer, &lock(&self.subscription)) } else { Ok(()) };
        let assigned = list.set_all_offsets(Offset::End).and_then(|()| consumer.incremental_assign(list));
        self.send(GroupEvent::Assigned(list.elements().iter().map(partition_of).collect()));
        assigned.and_then(|()| consumer.pause(list)).and(rejoined)
    }

    /// Blocks until the pipeline has released the partitions.
    pub fn revoke(&self, consumer: &BaseConsumer<impl ConsumerContext>, list: &TopicPartitionList) -> KafkaResult<()> {
        let (release, released) = oneshot::channel();
        self.send(GroupEvent::Revoked { partitions: list.elements().iter().map(partition_of).collect(), release });
        // Not `blocking_recv`, which panics when a client is dropped on an async thread.
        drop(futures::executor::block_on(released));
        consumer.incremental_unassign(list)
    }
}

fn subscribe(consumer: &BaseConsumer<impl ConsumerContext>, topics: &[String]) -> KafkaResult<()> {
    if topics.is_empty() {
        consumer.unsubscribe();
        return Ok(());
    }
    consumer.subscribe(&Vec::from_iter(topics.iter().map(String::as_str)))
}
