//! Requests through `sp run`, beside nginx adding the same header. Neither has TLS to end.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_testkit::eventually;

use crate::floor;
use crate::http::Poster;
use crate::rig::Rig;
use crate::table::Goal::{AtLeast, AtMost};
use crate::table::Unit::{PerSecond, Seconds};
use crate::table::{beside, rounds};

pub fn run() {
    let rig = Rig::new();
    let (input, _stays_open) = std::io::pipe().unwrap();
    let address = rig.home.scratch("proxy");
    let run = rig.home.sp(&["run", "--", "/bin/sh", "-c", r#"echo "$http_proxy"; read -r _"#]);
    let _running = run.spawn_on(input, std::fs::File::create(&address).unwrap());
    let url = eventually("the proxy's address", || {
        std::fs::read_to_string(&address).ok().filter(|url| url.ends_with('\n'))
    });
    let (login, port) = url.trim().trim_start_matches("http://").split_once("@127.0.0.1:").unwrap();
    let ours = Poster::new(
        port.trim_end_matches('/').parse().unwrap(),
        &format!("http://127.0.0.1:{}/orders", rig.target),
        &format!("Proxy-Authorization: Basic {}", STANDARD.encode(login)),
    );
    let nginx = Poster::new(rig.nginx_proxy, "/orders", "Accept: */*");

    let added = rounds(|| {
        let direct = floor::direct_post(&rig);
        (ours.latency(1500) - direct, nginx.latency(1500) - direct + floor::sync(&rig))
    });
    beside("Proxy, added median", "nginx's plus one sync", Seconds, &added, AtMost(1.5));
    let rates = rounds(|| (ours.load(32, 1.0), nginx.load(32, 1.0)));
    beside("Proxy, 32 connections", "nginx, one worker", PerSecond, &rates, AtLeast(0.35));
}
