//! `outbound-proxy`. The target's name exists only at the proxy, which leads every tunnel to loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use sealpoint_testkit::{Home, Receiver};
use serde_json::json;

use super::issuer::{AN_INSTANT, Issuer};
use super::{open_home, ran, says};

/// `me:the proxy password`
const LOGIN: &str = "Proxy-Authorization: Basic bWU6dGhlIHByb3h5IHBhc3N3b3Jk";

/// Sets a proxy that leads to `port`, and gives the first line of each request that it gets.
fn proxy(home: &Home, port: u16) -> Arc<Mutex<Vec<String>>> {
    let (listener, asked) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
    home.set_secret("proxy", "the proxy password");
    let url = format!("http://me:{{secret:proxy}}@{}", listener.local_addr().unwrap());
    home.configure("outbound-proxy", &url);
    let noted = Arc::clone(&asked);
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            noted.lock().unwrap().extend(head.first().cloned());
            if !head.iter().any(|line| line == LOGIN) {
                let _ = client.write_all(b"HTTP/1.1 407 Who\r\n\r\n");
                continue;
            }
            let target = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let _ = client.write_all(b"HTTP/1.0 200 Connection established\r\nVia: test\r\n\r\n");
            for (from, to) in [(&client, &target), (&target, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    to.shutdown(Shutdown::Both)
                });
            }
        }
    });
    asked
}

#[test]
fn a_login_its_refresh_and_the_mcp_calls_all_go_through_the_proxy() {
    let (issuer, home) = (Issuer::on("https://inside.test".into(), Receiver::tls()), open_home());
    let asked = proxy(&home, issuer.receiver.port());
    issuer.state().life = AN_INSTANT;
    issuer.log_in(issuer.add(&home)).exits(0);
    ran(&home.agent().call("crm__run", json!({"n": 1})));
    assert!(issuer.grants().last().unwrap().contains("grant_type=refresh_token"));
    assert_eq!(
        *asked.lock().unwrap(),
        vec!["CONNECT inside.test:443 HTTP/1.1"; issuer.receiver.connections()]
    );
    assert!(issuer.receiver.requests().iter().all(|r| r.header("proxy-authorization").is_none()));
}

#[test]
fn an_action_behind_the_proxy_names_a_missing_ca_or_a_wrong_password() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    let asked = proxy(&home, receiver.port());
    let mut agent = home.agent();
    agent.post("/direct").ok();
    assert!(asked.lock().unwrap().is_empty(), "loopback is never reached through a proxy");

    home.owner(&["action", "edit", "api", "--url", "https://inside.test"]).ok();
    agent.post("/tunnelled").ok();
    home.owner(&["action", "edit", "api", "--remove-ca"]).ok();
    says(&agent.post("/untrusted").refused("target_unreachable"), "--ca");
    home.set_secret("proxy", "wrong");
    says(&agent.post("/unwelcome").refused("authorization_needed"), "407");
    assert_eq!(receiver.paths(), ["/direct", "/tunnelled"]);
}
