//! A run behind a company's proxy: Squid with the rules that it ships with.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use sealpoint_testkit::{Home, Receiver, Run, Running, until, with_tools};

use super::{bearer, repository};

/// Only this Squid knows the name `inside.test`, which is loopback.
fn squid(home: &Home) -> (Running, String) {
    let unpacked = repository("target/tools");
    let root = if unpacked.join("etc/squid").exists() { unpacked } else { PathBuf::from("/") };
    let shipped = std::fs::read_to_string(root.join("etc/squid/squid.conf")).unwrap();
    let is_rule = |line: &&str| line.starts_with("acl ") || line.starts_with("http_access ");
    let rules = shipped.lines().filter(is_rule).collect::<Vec<_>>().join("\n");
    let place = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (config, hosts) = (home.scratch("squid.conf"), home.scratch("hosts"));
    std::fs::write(&hosts, "127.0.0.1 inside.test\n").unwrap();
    let settings = format!(
        "{rules}\nhttp_port {place}\nhosts_file {}\ndns_nameservers 127.0.0.1\n\
         visible_hostname squid.test\npid_filename none\naccess_log none\ncache_log /dev/null\n\
         cache deny all\ncache_mem 0\npinger_enable off\nnetdb_filename none\nmime_table /dev/null\n\
         unlinkd_program /bin/true\nlogfile_daemon /bin/true\nicon_directory {folder}\n\
         error_directory {folder}\n",
        hosts.display(),
        folder = hosts.parent().unwrap().display(),
    );
    std::fs::write(&config, settings).unwrap();
    // Started as root, it would change to a user who can't read these files.
    let run =
        Run::program("unshare").args(&["--map-user=1", "--map-group=1", "squid", "-Nd1", "-f"]);
    let name = format!("sealpoint{}", place.port());
    let squid = with_tools(run.arg(config).args(&["-n", &name])).spawn();
    until("Squid", || {
        assert!(squid.process().is_alive(), "{}", squid.stderr());
        TcpStream::connect(place).is_ok()
    });
    // It has mapped these by now, and would leave them behind when it is killed.
    for segment in ["metadata", "queues", "readers"] {
        let _ = std::fs::remove_file(format!("/dev/shm/{name}-cf__{segment}.shm"));
    }
    (squid, format!("http://{place}"))
}

#[test]
fn plain_http_passes_squid_and_a_credential_never_does() {
    let action = Receiver::http();
    let (other, home) = (Receiver::http(), Home::open(&action));
    let (_squid, proxy) = squid(&home);
    home.configure("outbound-proxy", &proxy);
    let curl = |url: &str| {
        let run = home.sp(&["run", "--", "curl", "-sS", "--fail-with-body", "-d", "a=1", url]);
        with_tools(run).env("http_proxy", &proxy).env("https_proxy", &proxy)
    };
    let inside = format!("inside.test:{}", other.port());
    curl(&format!("http://{inside}/path?q=1")).ok().says("ok");
    let request = other.only();
    assert_eq!((request.target.as_str(), request.text().as_str()), ("/path?q=1", "a=1"));
    assert!(request.header("via").unwrap().contains("squid.test"));
    assert_eq!(request.header("authorization").or(request.header("proxy-authorization")), None);
    // These rules grant no tunnel to that port.
    curl(&format!("https://{inside}/")).exits(56).says("502");

    curl(&action.url()).ok();
    let request = action.only();
    assert_eq!(request.header("authorization"), Some(bearer().as_str()));
    assert_eq!(request.header("via"), None);
}
