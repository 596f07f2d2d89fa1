//! What callers without a secret can and can't take from a server.

use std::fs;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use sealpoint_testkit::{Home, Receiver, Served};

use super::{ask, connect, event, free_port, is_closed, logged};

#[test]
fn strangers_displace_only_each_other_and_a_connection_keeps_its_epoch() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.stop();
    let port = free_port();
    let listen = format!("127.0.0.1:{port}");
    let serve = home.sp(&["serve", "--listen", &listen, "--url", "https://localhost"]);
    // Room for 16 strangers, 8 of them from one address, and for 48 known connections.
    let running = serve.arg("--behind-proxy").under_shell(r#"ulimit -n 256; exec "$@""#).spawn();
    assert!(event(&running, "few_descriptors").contains("48 connections"));
    let served = Served { home: &home, port, public: port, running };
    let token = fs::read_to_string(served.token("laptop", &[])).unwrap();
    let right = format!("authorization: Bearer {token}\r\n");
    // Without an upgrade, a caller who is known gets 426.
    let is_kept = |stream: &mut _| {
        let reply = ask(stream, "/agent", &right);
        assert!(reply.starts_with("HTTP/1.1 426"), "{reply}");
        !reply.contains("connection: close")
    };

    let mut early = connect(port);
    home.unlock();
    let mut team = connect(port);
    assert!(!is_kept(&mut early) && is_kept(&mut team));
    event(&served.running, "unlocked");
    let (lines, rows) = (logged(&served.running).len(), home.journal("events").len());

    let mut crowd: Vec<_> = (0..300).map(|_| connect(port)).collect();
    crowd.iter_mut().for_each(|stream| drop(stream.write_all(b"GET /agent HTTP/1.1\r\nhost")));
    assert!(is_kept(&mut connect(port)) && is_kept(&mut team));
    assert!(crowd.iter_mut().take(290).all(is_closed));
    assert_eq!(home.state(), "open");
    let mut large = connect(port);
    let _ = large.write_all(
        format!("GET /healthz HTTP/1.1\r\nx: {}\r\n\r\n", "x".repeat(70_000)).as_bytes(),
    );
    let mut reply = String::new();
    let _ = large.read_to_string(&mut reply);
    assert!(reply.is_empty() || reply.starts_with("HTTP/1.1 431"), "{reply}");

    // One connection of a proxy's carries a known caller's request, and then a stranger's.
    let wrong = "authorization: Bearer spt_wrong\r\nx-forwarded-for: 192.0.2.1\r\n";
    let mut shared = connect(port);
    assert!(is_kept(&mut shared));
    assert!(ask(&mut shared, "/agent", wrong).starts_with("HTTP/1.1 401"));
    assert!(is_closed(&mut shared));
    let guess = || {
        let began = Instant::now();
        assert!(ask(&mut connect(port), "/owner", wrong).starts_with("HTTP/1.1 401"));
        began.elapsed()
    };
    assert!((0..14).map(|_| guess()).collect::<Vec<_>>()[13] >= Duration::from_millis(250));
    let beside =
        ask(&mut connect(port), "/agent", &format!("{right}x-forwarded-for: 192.0.2.1\r\n"));
    assert!(beside.starts_with("HTTP/1.1 426"), "{beside}");
    let metrics = ask(&mut connect(port), "/metrics", "");
    assert!(metrics.contains(r#"refused_total{reason="wrong_secret"} 15"#), "{metrics}");
    let displaced = metrics.lines().find_map(|line| line.split_once(r#"reason="displaced"} "#));
    assert!(displaced.unwrap().1.parse::<u32>().unwrap() >= 290, "{metrics}");
    let said = logged(&served.running).into_iter().filter(|line| line["event"] != "strangers");
    assert_eq!((said.count(), home.journal("events").len()), (lines, rows));

    // Known connections are bounded too: the one that has been idle for longest goes.
    let mut known: Vec<_> =
        (0..50).map(|_| connect(port)).map(|mut it| (is_kept(&mut it), it)).collect();
    assert!(known.iter().all(|(kept, _)| *kept) && is_closed(&mut team));
    home.lock();
    home.unlock();
    assert!(known.iter_mut().all(|(_, stream)| is_closed(stream)));
}
