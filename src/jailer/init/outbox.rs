//! Process 1's messages to the gateway, which it never waits for.

use std::collections::VecDeque;

use rustix::net::{SendFlags, send};

use crate::{
    jailer::protocol::Observation,
    os::{Traced, channel::Channel},
};

/// How many bytes are kept while the gateway is away.
const MAX_QUEUED: usize = 16 << 20;

#[derive(Default)]
pub struct Outbox {
    pub gateway: Option<Channel>,
    queue: VecDeque<Vec<u8>>,
    queued: usize,
    /// How much of the first message has gone.
    sent: usize,
    dropped: u64,
}

impl Outbox {
    pub fn connect(&mut self, gateway: Channel) {
        (self.gateway, self.sent) = (Some(gateway), 0);
    }

    /// False if there was no room for it.
    pub fn push(&mut self, observation: &Observation) -> bool {
        if self.queued >= MAX_QUEUED {
            self.dropped += 1;
            return false;
        }
        let gap = (self.dropped > 0).then(|| Observation::Dropped(std::mem::take(&mut self.dropped)));
        for message in
            gap.iter().chain([observation]).filter_map(|message| Channel::frame(message).traced("encoding"))
        {
            self.queued += message.len();
            self.queue.push_back(message);
        }
        self.flush();
        true
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Sends as much as the gateway has room for.
    pub fn flush(&mut self) {
        while let Some((gateway, message)) = self.gateway.as_ref().zip(self.queue.front())
            && let Ok(length) =
                send(gateway, &message[self.sent..], SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        {
            self.sent += length;
            if self.sent == message.len() {
                self.queued -= std::mem::take(&mut self.sent);
                self.queue.pop_front();
            }
        }
    }
}
