//! Sends the master's log to the hosts, so that a lost master can be rebuilt from them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use damson_control::master_log::LogImage;
use damson_control::message::{LogUpdate, ToHost};
use damson_control::stream::Outbox;
use damson_control::topology::HostId;
use damson_types::Error;
use tokio::sync::Notify;

#[derive(Default)]
pub struct LogCopies {
    image: RefCell<LogImage>,
    /// Each host that keeps a copy, and the position that it has made durable.
    keepers: RefCell<BTreeMap<HostId, (Outbox<ToHost>, u64)>>,
    failures: RefCell<BTreeMap<HostId, Error>>,
    progress: Notify,
}

impl LogCopies {
    /// `image` is all that the log holds.
    pub fn new(image: LogImage) -> LogCopies {
        LogCopies { image: image.into(), ..LogCopies::default() }
    }

    /// Follows each write that is durable here, and ends once it is durable on a host too. While no host keeps a
    /// copy it does not wait: each gets the whole log when it returns, before its segments serve.
    pub async fn append(&self, update: LogUpdate) {
        let (position, message) = (update.position, ToHost::Log(update.clone()));
        self.image.borrow_mut().apply(update);
        self.keepers.borrow().values().for_each(|(outbox, _)| outbox.send(&message));
        while self.keepers.borrow().values().map(|&(_, kept)| kept).max().is_some_and(|kept| kept < position)
        {
            self.progress.notified().await;
        }
    }

    pub(super) fn position(&self) -> u64 {
        self.image.borrow().position
    }

    /// Returns whether the host is a new keeper, which has been sent the whole log.
    pub(super) fn add(&self, host: HostId, outbox: &Outbox<ToHost>) -> bool {
        let is_new = !self.keepers.borrow().contains_key(&host);
        if is_new {
            outbox.send(&ToHost::Log(self.image.borrow().to_update()));
            self.keepers.borrow_mut().insert(host, (outbox.clone(), 0));
        }
        is_new
    }

    pub(super) fn remove(&self, host: HostId) {
        self.keepers.borrow_mut().remove(&host);
        self.progress.notify_waiters();
    }

    pub(super) fn on_not_logged(&self, host: HostId, error: Error) {
        self.remove(host);
        self.failures.borrow_mut().insert(host, error);
    }

    /// The hosts that could not write their copy, the last time that they tried.
    pub(super) fn failures(&self) -> BTreeMap<HostId, Error> {
        self.failures.borrow().clone()
    }

    pub(super) fn on_logged(&self, host: HostId, position: u64) {
        self.failures.borrow_mut().remove(&host);
        self.keepers.borrow_mut().entry(host).and_modify(|(_, kept)| *kept = position);
        self.progress.notify_waiters();
    }
}
