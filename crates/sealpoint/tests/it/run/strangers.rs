//! Connections that the command did not make: another user's, and more than the backlog holds.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::{Resource, Rlimit, Uid, geteuid, getrlimit, setrlimit};
use sealpoint_core::limits::PROXY_CONNECTIONS;
use sealpoint_testkit::{Home, Receiver};

use super::{Shell, Wire};

/// The sockets that `work` makes belong to `nobody`. Takes root.
fn as_another_user<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::spawn(|| {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
        work()
    })
}

fn connect(port: u16) -> TcpStream {
    TcpStream::connect(("127.0.0.1", port)).unwrap()
}

#[test]
fn another_users_connections_keep_out_neither_the_command_nor_one_who_has_its_password() {
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can act as another user");
    }
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut shell = Shell::start(&home, &[]);
    let (port, request) = (shell.port, shell.head("GET", &receiver.url(), ""));
    let with_password = || {
        let mut wire = Wire::new(as_another_user(move || connect(port)).join().unwrap());
        wire.send(&request).through("\r\n\r\nok");
        wire
    };
    let (mut silent_so_far, mut earlier) = (shell.connect(), with_password());

    let hoard = move || (0..PROXY_CONNECTIONS + 100).map(|_| connect(port)).collect::<Vec<_>>();
    let _hoard = as_another_user(hoard).join().unwrap();
    shell.ok(&format!("curl -fsS {}", receiver.url()));
    silent_so_far.send(&request).through("\r\n\r\nok");
    earlier.send(&request).through("\r\n\r\nok");
    with_password();
}

#[test]
fn connections_that_never_stop_coming_hold_up_no_unlock() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut shell = Shell::start(&home, &[]);
    home.lock();
    let (port, served) = (shell.port, Arc::new(AtomicBool::new(false)));
    let done = Arc::clone(&served);
    let flood = move || {
        while !done.load(SeqCst) {
            // A reset, so that the machine's ports don't linger.
            let reset = Some(std::time::Duration::ZERO);
            net::sockopt::set_socket_linger(connect(port), reset).unwrap();
        }
    };
    let flood = if geteuid().is_root() { as_another_user(flood) } else { thread::spawn(flood) };
    home.unlock();
    shell.ok(&format!("until curl -fsS {}; do :; done", receiver.url()));
    served.store(true, SeqCst);
    flood.join().unwrap();
}

#[test]
fn request_that_a_full_backlog_kept_waiting_across_the_unlock_never_runs() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut shell = Shell::start(&home, &[]);
    shell.ok(&format!("curl -fsS {}/first", receiver.url()));
    home.lock();
    shell.proxy().freeze();
    let most = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
    for _ in 0..most.trim().parse().unwrap() {
        let reset = Some(std::time::Duration::ZERO);
        net::sockopt::set_socket_linger(connect(shell.port), reset).unwrap();
    }
    // One place is left. This client is slow to end its handshake, and another takes that place.
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::sockopt::set_tcp_quickack(&socket, false).unwrap();
    net::connect(&socket, &std::net::SocketAddr::from(([127, 0, 0, 1], shell.port))).unwrap();
    let _last = connect(shell.port);
    let mut late = Wire::new(socket.into());
    late.send(shell.head("POST", &format!("{}/late", receiver.url()), ""));
    home.unlock();
    shell.proxy().thaw();
    assert!(late.through("\r\n").contains("vault_locked"));
    shell.ok(&format!("curl -fsS {}/fresh", receiver.url()));
    assert_eq!(receiver.paths(), ["/first", "/fresh"]);
}
