//! The host's sockets, processes and terminal are out of reach, and `limits` hold.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use lab::Lab;

use crate::walls::{WORK, both, files, prints, section, try_to};

fn listen(lab: &Lab, path: &Path) -> UnixListener {
    lab.host.enter(|| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let listener = UnixListener::bind(path).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
        listener
    })
}

fn connect(path: impl AsRef<Path>) -> String {
    format!("socket.socket(socket.AF_UNIX).connect({:?})", path.as_ref())
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn a_host_socket_is_reached_only_by_its_exact_path() {
    both(|lab| {
        let paths = ["/run/one.sock".into(), "/run/user/bus".into(), lab.work.join("agent.sock")];
        let _listeners = paths.each_ref().map(|path| listen(lab, path));
        let name = SocketAddr::from_abstract_name("lab-bus").unwrap();
        let _abstract = lab.host.enter(|| UnixListener::bind_addr(&name)).unwrap();

        files(lab, &format!("allow: [{WORK}, {{path: /run, mode: rw}}, /tmp, /run/user]"));
        let mut agent = lab.agent();
        for (path, error) in paths.iter().zip(["ENOENT", "EACCES", "EACCES"]) {
            prints(&mut agent, &connect(path), error);
        }
        prints(&mut agent, "socket.socket(socket.AF_UNIX).connect('\\0lab-bus')", "ECONNREFUSED");
        prints(&mut agent, "os.listdir('/tmp')", "[]");
        prints(&mut agent, "(own := socket.socket(socket.AF_UNIX)).bind('own.sock') or own.listen()", "None");
        prints(&mut agent, &connect("own.sock"), "None");

        files(lab, &format!("allow: [{WORK}, /run/one.sock, ./agent.sock]"));
        let mut agent = lab.agent();
        for (path, result) in paths.iter().zip(["None", "ENOENT", "None"]) {
            prints(&mut agent, &connect(path), result);
        }
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn host_processes_and_namespaces_are_out_of_reach() {
    both(|lab| {
        let outside = lab.command("sleep 60").spawn();
        let mut agent = lab.agent();
        prints(
            &mut agent,
            "sorted(name for name in os.listdir('/proc') if name.isdigit())",
            "['1', '2', '3']",
        );
        prints(&mut agent, &format!("os.kill({}, 0)", outside.pid()), "ESRCH");
        prints(&mut agent, "socket.gethostname()", "lab");
        for kind in ["ipc", "uts", "pid", "mnt", "net", "cgroup"] {
            let host = fs::read_link(format!("/proc/{}/ns/{kind}", outside.pid())).unwrap();
            let inside = agent.ask(&format!("os.readlink('/proc/self/ns/{kind}')"));
            assert!(inside.starts_with(kind) && Path::new(&inside) != host, "{inside}");
        }
        let tries = [
            "ls /sys/fs/cgroup",
            "unshare -UrmC mount -t cgroup2 none /tmp",
            "cat /proc/1/environ",
            "readlink /proc/2/fd/0",
            "test -w /proc/sys/kernel/core_pattern",
        ];
        assert_eq!(try_to(lab, &tries), "");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn calls_that_an_agent_never_needs_are_refused() {
    both(|lab| {
        let script = "
            import ctypes
            libc = ctypes.CDLL(None, use_errno=True)
            def call(result): return errno.errorcode[ctypes.get_errno()] if result < 0 else 'worked'
            print(call(libc.syscall(425, 0, 0)), call(libc.setns(-1, 0)), call(libc.umount2(b'/none', 0)),
                attempt(lambda: socket.socket(socket.AF_VSOCK)))";
        assert_eq!(lab.python(script).ok(), "ENOSYS EPERM EPERM EPERM");
        lab.run("unshare -U true").ok();
        section(lab, "commands: {allow: [true]}");
        lab.run("unshare -U true").fails().says("not permitted");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn input_cannot_be_pushed_into_the_terminal() {
    both(|lab| {
        let push = "import fcntl, termios, probe; print(probe.attempt(lambda: fcntl.ioctl(0, termios.TIOCSTI, b'x')))";
        // In a pipeline the command holds the user's own terminal.
        for script in ["openshell run -- python3 -Bc \"$0\"", "openshell run -- python3 -Bc \"$0\" | cat"] {
            let mut terminal = lab.command("sh -c").arg(script).arg(push).spawn_on_terminal();
            terminal.expect("EPERM");
            terminal.wait().ok();
        }
    });
}

/// A rootless user's limits need a systemd user session, so tests/systemd has that case.
fn with_cgroups(test: impl Fn(&Lab)) {
    if lab::is_rootless() { test(&crate::lab(&[])) } else { both(test) }
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn memory_and_tmp_are_limited() {
    with_cgroups(|lab| {
        section(lab, "limits: {memory: 64M, tmp: 2M}");
        assert_eq!(lab.python("print(len(b'x' * (8 << 20)))").ok(), "8388608");
        lab.python("b'x' * (200 << 20)").exits(128 + 9);
        lab.sh("head -c 1M /dev/zero > /tmp/fits").ok();
        lab.sh("head -c 3M /dev/zero > /tmp/big").fails().says("No space left");
    });
}

#[test]
#[ignore = "needs root: cargo xtask test"]
fn processes_and_cpu_are_limited() {
    with_cgroups(|lab| {
        section(lab, "limits: {processes: 5}");
        let spawn = "print([attempt(lambda: os.posix_spawn('/bin/sleep', ['sleep', '9'], {}) > 0) for _ in range(5)])";
        assert_eq!(lab.python(spawn).ok(), "[True, True, True, True, 'EAGAIN']");

        section(lab, "limits: {cpu: 0.1}");
        let spin = "
            began, used = time.monotonic(), time.process_time()
            while time.process_time() < used + 0.2: pass
            print(time.monotonic() - began)";
        assert!(lab.python(spin).ok().parse::<f64>().unwrap() > 1.5);
    });
}
