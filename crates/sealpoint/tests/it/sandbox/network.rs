//! The sandbox's loopback, `--pass-port`, and what a run says of the hosts and ports that it blocked.

use sealpoint_testkit::{Receiver, SECRET};

use super::Scene;

/// Answers one line of text to each request on the address `$1` and the port `$2`, or after a request
/// for a WebSocket echoes a line.
const SERVE: &str = r#"serve() { perl -MIO::Socket::IP -e '
    $server = IO::Socket::IP->new(LocalHost => shift, LocalPort => shift, Listen => 9) or die $@;
    exit if fork;
    while ($c = $server->accept) {
        $head = ""; $head .= $_ while ($_ = <$c>) =~ /\S/;
        if ($head =~ /websocket/) {
            print $c "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
            print $c "echo " . <$c>;
        } else { print $c "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\ninside\n" }
        close $c;
    }' "$@"; }
"#;

#[test]
fn a_server_inside_is_reached_and_the_same_port_outside_is_not() {
    let (scene, outside) = (Scene::new(), Receiver::http());
    let script = r#"
        curl -s 127.0.0.1:$PORT && exit 1
        serve 127.0.0.1 $PORT; serve ::1 3006
        for place in 127.0.0.1:$PORT localhost:$PORT 0.0.0.0:$PORT [::1]:3006 localhost:3006; do
            curl -gfsS http://$place; curl -gfsS --proxytunnel http://$place
        done
        perl -MIO::Socket::IP -e '$c = IO::Socket::IP->new("127.0.0.1:13128");
            print $c "GET http://localhost:3006/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
            1 while <$c> =~ /\S/; print $c "message\n"; print scalar <$c>'
        openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout own.pem -out own.pem
        openssl s_server -quiet -www -cert own.pem -accept 3443 &
        until curl -fs --cacert own.pem https://localhost:3443 >/dev/null; do sleep 0.05; done
        curl -fsS $ACTION"#;
    let run = scene.confined(&[], &format!("set -e; {SERVE}{script}"));
    let run = run.env("PORT", outside.port().to_string()).env("ACTION", scene.receiver.url());
    let run = run.ok().says(&"inside\n".repeat(10)).says("echo message");
    let flag = format!("with --pass-port {}.", outside.port());
    assert!(run.stdout.contains(&flag), "{}", run.stdout);
    assert!(!run.stderr.contains("3443"), "{}", run.stderr);
    assert_eq!(scene.receiver.only().header("authorization"), Some(&*format!("Bearer {SECRET}")));
    assert_eq!(outside.connections(), 0);
}

#[test]
fn pass_port_opens_that_port_and_no_other() {
    let (scene, passed, other) = (Scene::new(), Receiver::http(), Receiver::http());
    let (port, closed) = (passed.port().to_string(), other.port());
    let script = format!(
        "for host in 127.0.0.1 localhost [::1]; do curl -gfsS --noproxy '*' $host:{port} || exit; done
        curl -fsS localhost:{port} && ! curl -s --noproxy '*' 127.0.0.1:{closed}"
    );
    for flag in [port.clone(), format!("127.0.0.1:{port}")] {
        let said = scene.confined(&["--pass-port", &flag], &script).ok().stderr;
        let line =
            format!("sp: blocked this machine's port {closed} (--pass-port {closed} allows it)");
        assert_eq!(said.lines().filter(|it| it.contains("blocked")).collect::<Vec<_>>(), [line]);
    }
    assert_eq!((passed.requests().len(), other.connections()), (8, 0));
    assert!(passed.requests().iter().all(|request| request.header("authorization").is_none()));

    let twice = ["--pass-port", &port, "--pass-port", &format!("[::1]:{port}")];
    scene.confined(&twice, "touch ran").exits(2).says("keep one");
    for (flag, why) in [("13128", "proxy"), ("0", "HOST:PORT"), ("db", "HOST:PORT")] {
        scene.confined(&["--pass-port", flag], "touch ran").exits(2).says(why);
    }
    assert!(!scene.has("ran"));
}

#[test]
fn a_blocked_host_is_named_with_its_flag_to_the_tool_and_at_the_end() {
    // Anything that got through would go to this proxy.
    let (scene, outer) = (Scene::new(), Receiver::http());
    let script = "! curl -s https://a.test && ! git ls-remote https://b.test/repo 2>&1 &&
        ! curl -s -A other -D- https://c.test && curl -s http://d.test:81 &&
        ! curl -s https://a.test 'https://host[1-20].test' >/dev/null && echo last >&2";
    let run =
        scene.confined(&[], script).env("https_proxy", outer.url()).env("http_proxy", outer.url());
    let run = run.ok();
    for host in ["a.test", "b.test", "c.test", "d.test:81"] {
        assert!(run.stdout.contains(&format!("--pass-host {host}")), "{host}: {}", run.stdout);
    }
    let summary: Vec<_> = run.stderr.split_once("last\n").unwrap().1.lines().collect();
    assert_eq!(summary[0], "sp: blocked a.test (--pass-host a.test allows it)");
    assert!(summary.len() == 11 && summary[10].contains("further hosts"), "{summary:?}");
    assert_eq!(outer.connections(), 0);
}

#[test]
fn options_for_java_that_hold_a_secret_stay_outside() {
    let scene = Scene::new();
    let print = |options: &str| {
        scene.confined(&[], "echo $JAVA_TOOL_OPTIONS").env("JAVA_TOOL_OPTIONS", options).ok().stdout
    };
    assert!(print("-Xmx1g").starts_with("-Xmx1g -Dhttp.proxyHost"));
    assert!(print(&format!("-Dkey={SECRET}")).starts_with("-Dhttp.proxyHost"));
}
