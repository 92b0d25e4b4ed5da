//! Small wrappers around the operating system.

pub mod cgroup;
pub mod channel;
pub mod datagram;
pub mod exact;
pub mod logging;
pub mod mounts;
pub mod namespaces;
pub mod netlink;
pub mod nftables;
pub mod notify;
pub mod paths;
pub mod privilege;
pub mod program;
pub mod raw;
pub mod rotating;
pub mod seccomp;
pub mod signals;
pub mod socket_table;
pub mod text;

pub use logging::Traced;

/// The same in every process of one build. It is no defence against a chosen collision.
pub fn fingerprint(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// Lets this process open as many files as its hard limit allows, and returns that.
pub fn raise_file_limit() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    if raised.is_ok() { limit.maximum } else { limit.current }.unwrap_or(u64::MAX)
}

/// Waits until one of the descriptors can be read or has been closed, and says which. `None` never is.
pub fn wait_readable<const N: usize>(
    descriptors: [Option<std::os::fd::BorrowedFd>; N],
) -> std::io::Result<[bool; N]> {
    wait_readable_within(descriptors, std::time::Duration::MAX)
}

/// The same, but none is ready if the time is up first.
pub fn wait_readable_within<const N: usize>(
    descriptors: [Option<std::os::fd::BorrowedFd>; N],
    time: std::time::Duration,
) -> std::io::Result<[bool; N]> {
    use rustix::event::{PollFd, PollFlags, poll};
    let time = time.try_into().ok();
    let mut polled: Vec<_> =
        descriptors.iter().flatten().map(|fd| PollFd::from_borrowed_fd(*fd, PollFlags::IN)).collect();
    rustix::io::retry_on_intr(|| poll(&mut polled, time.as_ref()))?;
    let mut ready = polled.iter().map(|fd| !fd.revents().is_empty());
    Ok(descriptors.map(|fd| fd.is_some() && ready.next() == Some(true)))
}

/// Whether the descriptor can be read, or has been closed, before the time is up.
pub fn is_readable_within(
    descriptor: std::os::fd::BorrowedFd,
    time: std::time::Duration,
) -> std::io::Result<bool> {
    Ok(wait_readable_within([Some(descriptor)], time)?[0])
}

/// A pidfd, which becomes readable when the process has ended.
pub fn open_process(pid: i32) -> std::io::Result<std::os::fd::OwnedFd> {
    use rustix::process::{Pid, PidfdFlags, pidfd_open};
    Ok(pidfd_open(Pid::from_raw(pid).ok_or(std::io::ErrorKind::NotFound)?, PidfdFlags::empty())?)
}

/// Starts a session of its own, with no streams and in no folder that anyone may want to unmount.
pub fn leave_terminal() -> std::io::Result<()> {
    use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
    rustix::process::setsid()?;
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    std::env::set_current_dir("/")
}

/// Those of the current network namespace.
pub fn own_addresses() -> std::io::Result<Vec<std::net::IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        address
            .as_sockaddr_in()
            .map(|v4| v4.ip().into())
            .or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    Ok(addresses.collect())
}

/// A thread that runs whatever is spawned on the returned handle.
pub fn spawn_thread(name: &str) -> std::io::Result<tokio::runtime::Handle> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(32).build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Runs blocking work on the runtime's pool of spare threads. A panic in it goes on here.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

pub fn interface_index(name: &str) -> Option<u32> {
    nix::net::if_::if_nametoindex(name).ok()
}

/// Whether a read would return at once.
pub fn is_readable(descriptor: impl std::os::fd::AsFd) -> bool {
    is_readable_within(descriptor.as_fd(), std::time::Duration::ZERO).unwrap_or(true)
}

/// The next connection of a listener. A failure, such as running out of descriptors, only holds it up.
pub async fn accept_next<T, F: Future<Output = std::io::Result<T>>>(
    accept: impl Fn() -> F,
    failed: impl Fn(std::io::Error),
) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(error) => failed(error),
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}

/// Whether a write would return at once, if only with an error.
pub fn is_writable(descriptor: impl std::os::fd::AsFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(&descriptor, PollFlags::OUT)], Some(&Timespec::default())) != Ok(0)
}
