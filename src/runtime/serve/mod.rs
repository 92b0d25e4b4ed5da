//! The tasks that serve one run for as long as it is registered.

mod connections;
mod drops;
mod lookups;
mod loopback;
mod reaper;

use std::{
    io,
    net::TcpListener,
    sync::{Arc, mpsc},
};

use connections::Listener;
use drops::DropReporter;
use lookups::DnsServer;
use tokio::{net::UdpSocket, task::JoinSet};

use crate::{
    capture::{Capture, Sockets},
    exec::Commands,
    os::Traced,
    policy::Policy,
    proxy::Proxy,
    workload::{Summary, Workload},
};

pub struct ServedRun {
    pub workload: Arc<Workload>,
    /// `None` if nobody watches what the run executes.
    pub commands: Option<Commands>,
    proxy: Arc<Proxy>,
    /// The proxy port has none.
    captured: Option<Captured>,
}

struct Captured {
    capture: Arc<dyn Capture>,
    listeners: Vec<(Arc<Listener>, Arc<UdpSocket>)>,
    dns: Arc<DnsServer>,
    drops: Arc<DropReporter>,
}

impl ServedRun {
    /// Serves a run's captured traffic, until the returned tasks are dropped.
    pub fn captured(
        proxy: &Arc<Proxy>,
        workload: Arc<Workload>,
        capture: Arc<dyn Capture>,
        sockets: Sockets,
    ) -> io::Result<(Self, JoinSet<()>)> {
        let thread = workload.workers.listener().clone();
        let _on_thread = thread.enter();
        let dns = DnsServer::new(&workload, &proxy.authorizer, &capture);
        let drops = DropReporter::new(&workload, &proxy.authorizer, &capture);
        let (mut tasks, mut listeners) = (JoinSet::new(), Vec::new());
        for (tcp, udp) in sockets {
            let (tcp, udp) = (Listener::new(tcp, proxy, &workload)?, Arc::new(UdpSocket::from_std(udp)?));
            tasks.spawn(tcp.clone().serve_captured(capture.clone(), dns.clone()));
            tasks.spawn(dns.clone().serve_datagrams(udp.clone()));
            listeners.push((tcp, udp));
        }
        tasks.spawn(dns.clone().log_refused_lookups());
        tasks.spawn(drops.clone().watch()?);
        tasks.spawn(reaper::watch(workload.clone()));
        Ok((
            Self {
                workload,
                commands: None,
                proxy: proxy.clone(),
                captured: Some(Captured { capture, listeners, dns, drops }),
            },
            tasks,
        ))
    }

    /// Serves an ordinary HTTP proxy port, until the returned tasks are dropped.
    pub fn explicit(
        proxy: &Arc<Proxy>,
        workload: Arc<Workload>,
        listener: TcpListener,
        token: Option<Arc<str>>,
    ) -> io::Result<(Self, JoinSet<()>)> {
        let thread = workload.workers.listener().clone();
        let _on_thread = thread.enter();
        let mut tasks = JoinSet::new();
        tasks.spawn(Listener::new(listener, proxy, &workload)?.serve_explicit(token));
        tasks.spawn(reaper::watch(workload.clone()));
        Ok((Self { workload, commands: None, proxy: proxy.clone(), captured: None }, tasks))
    }

    /// Puts a policy in force, and ends the connections that it denies. Returns how many.
    pub fn set_policy(&self, policy: &Arc<Policy>) -> anyhow::Result<usize> {
        let ended = self.proxy.authorizer.set_policy(&self.workload, policy);
        self.commands.iter().for_each(|commands| commands.set_policy(policy));
        if let Some(captured) = &self.captured {
            captured.capture.set_host_ports(&policy.network.host_ports())?;
        }
        Ok(ended)
    }

    /// Blocks until what the run's programs wrote before they exited has been authorized and delivered, as the
    /// kernel would deliver it outside. Does nothing while the run has processes.
    pub fn drain(&self) {
        let Some(captured) = self.captured.as_ref().filter(|_| self.workload.info.has_ended()) else {
            return;
        };
        let (workload, listeners, (done, wait)) =
            (self.workload.clone(), captured.listeners.clone(), mpsc::channel());
        // On the thread that listens, no connection is ever between a listener and the run's list.
        self.workload.workers.listener().spawn(async move {
            let is_waiting = |(tcp, udp): &(Arc<Listener>, Arc<UdpSocket>)| {
                tcp.has_pending() || crate::os::is_readable(udp)
            };
            reaper::drain(&workload, || listeners.iter().any(is_waiting)).await;
            done.send(()).traced("reporting a drained run");
        });
        wait.recv().traced("waiting for a run to drain");
    }

    /// Writes out what is outstanding, and sums up the run so far.
    pub fn wind_down(&self) -> Summary {
        self.commands.iter().for_each(Commands::finish);
        let summary = self.sum_up();
        let journal = self.workload.names.lock().detach_journal();
        drop(journal);
        summary
    }

    /// With the drops and the lookups that have not been logged yet.
    pub fn sum_up(&self) -> Summary {
        if let Some(captured) = &self.captured {
            captured.drops.report_outstanding();
            captured.dns.log_due(true);
        }
        self.workload.tally.lock().summary()
    }
}
