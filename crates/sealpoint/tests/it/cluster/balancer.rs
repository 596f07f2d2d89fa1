//! Agents and people behind haproxy, which gives each connection or request to the next replica.

use std::fs;
use std::path::Path;

use sealpoint_core::team::Hash;
use sealpoint_testkit::mcp::{call, notification, post};
use sealpoint_testkit::{
    Agent, Haproxy, Home, Postgres, Receiver, Reply, Run, Served, binary, eventually, free_port,
    until,
};
use serde_json::{Value, json};

use crate::sdk::{installed, node, python};
use crate::team::mcp::wire::{Client, Plain, Response};
use crate::team::sign_in::{Browser, provider};

fn get(port: u16, path: &str) -> String {
    let url = format!("http://127.0.0.1:{port}{path}");
    Run::program("curl").args(&["-sS", "-w", "%{http_code}", &url]).ok().stdout
}

/// `sp ARGS` on an agent's machine, with the balancer as its server.
fn remote(home: &Home, balancer: &Haproxy, token: &Path, args: &[&str]) -> Run {
    let run = Run::sp().env("HOME", home.scratch("nowhere")).env("SP_TOKEN_FILE", token);
    let run = run.env("SP_SERVER", format!("https://localhost:{}", balancer.port));
    run.env("SP_SERVER_CA", home.scratch("server-ca.pem")).args(args)
}

/// The card of a kind that one of the replicas has raised, and that replica.
fn card<'a>(homes: [&'a Home; 2], kind: &str) -> (&'a Home, Value) {
    let find =
        |home: &'a Home| Some((home, home.cards().into_iter().find(|it| it["kind"] == kind)?));
    eventually("a card", || homes.into_iter().find_map(find))
}

/// Has the agent make a call that raises a session's card, and then some that raise none.
fn works_with_one_card(homes: [&Home; 2], agent: &mut Agent, path: &str) {
    let first = agent.begin_post(path);
    let (home, card) = card(homes, "session");
    home.approve(&card);
    let mut arguments = json!({"path": path});
    if let Some(handle) = agent.answer(first).ok().get("sealpoint_session") {
        arguments["sealpoint_session"] = handle.clone();
    }
    for _ in 0..2 {
        agent.http(arguments.clone()).ok();
    }
}

#[test]
fn an_agents_session_is_one_on_all_replicas_and_outlasts_its_first() {
    let receiver = Receiver::http().answering(|request| match request.target.as_str() {
        "/long" => Reply::text(&"line\n".repeat(20_000)),
        _ => Reply::ok(),
    });
    let (database, a) = (Postgres::start(), Home::asking(&receiver));
    a.owner(&["action", "edit", "api", "--confirm", "POST /asked"]).ok();
    a.join(&database.url());
    let b = a.replica("b");
    let [first, second] = [&a, &b].map(|home| Plain::on_port(home, free_port()));
    a.unlock();
    let (homes, ports) = ([&a, &b], [first.port, second.port]);
    let pair = a.scratch("pair.pem");
    let [ca, certificate, key] = a.server_files();
    fs::write(&pair, [certificate, key].map(|it| fs::read(it).unwrap()).concat()).unwrap();
    let balancer = Haproxy::with(|port| {
        format!(
            "listen all\n mode http\n bind 127.0.0.1:{port} ssl crt {}\n balance roundrobin\n \
             option forwardfor\n retries 3\n option redispatch 1\n timeout connect 1s\n \
             timeout client 1h\n timeout server 1h\n server a 127.0.0.1:{}\n server b 127.0.0.1:{}",
            pair.display(),
            first.port,
            second.port
        )
    });
    let (bare, token) = (first.client("laptop", &[]), a.scratch("token"));
    fs::write(&token, &bare.token).unwrap();
    let on_both = || {
        let client = bare.initialized();
        ports.map(|port| Client { port, ..client.clone() })
    };
    let admit = |client: &Client, home: &Home, path: &str| {
        let waiting = client.begin(&post(1, path));
        let card = home.card("session");
        home.approve(&card);
        Response::on(waiting).answer().ok();
        card
    };

    // The official SDKs, with sessions and with handles.
    let typescript = Run::program(node()).arg(installed("client-http.js")).arg("v1");
    for (sdk, query) in [(typescript, ""), (python("auto"), "?stateless")] {
        let sdk = sdk.arg(format!("https://localhost:{}/mcp{query}", balancer.port));
        let sdk = sdk.env("TOKEN", &bare.token).env("NODE_EXTRA_CA_CERTS", &ca);
        let mut agent = Agent::on_pipes(sdk.env("SSL_CERT_FILE", &ca));
        agent.reply("ready");
        works_with_one_card(homes, &mut agent, "/sdk");
    }

    // A kept result, a cancellation and a DELETE, each through the other replica.
    let [at_a, at_b] = on_both();
    let shown = admit(&at_b, &b, "/one");
    assert!(shown["client"]["name"].is_string(), "{shown}");
    let long = at_a.send(&post(2, "/long")).answer();
    let rest = call(
        3,
        "read_result",
        json!({"call_id": long.call_id(), "offset": long.ok()["next_offset"]}),
    );
    assert!(at_b.send(&rest).answer().text().contains("line\nline"));
    assert!(a.sessions().iter().any(|it| it["session_id"] == shown["session_id"]));
    let waiting = at_a.begin(&post(4, "/asked"));
    a.card("call");
    at_b.send(&notification("notifications/cancelled", json!({"requestId": 4})));
    assert!(!Response::on(waiting).rest().contains("result"));
    until("the card to go", || a.cards().is_empty());
    let waiting = at_a.begin(&post(5, "/asked"));
    a.card("call");
    at_b.method("DELETE");
    Response::on(waiting).answer().refused("cancelled");
    at_b.send(&post(6, "/deleted")).answer().refused("cancelled");

    // A revoke and a denial hold on a replica that meets the session later.
    let ([revoked_a, revoked_b], [denied_a, denied_b]) = (on_both(), on_both());
    let shown = admit(&revoked_a, &a, "/two");
    a.owner(&["session", "revoke", shown["session_id"].as_str().unwrap()]).ok();
    let waiting = denied_a.begin(&post(1, "/denied"));
    a.deny(&a.card("session"));
    Response::on(waiting).answer().refused("session_denied");
    denied_b.send(&post(2, "/denied")).answer().refused("session_denied");

    // A lock ends an admission everywhere.
    let [at_a, at_b] = on_both();
    admit(&at_a, &a, "/three");
    a.lock();
    assert!(get(second.port, "/healthz").ends_with("\"locked\"}\n200"));
    b.unlock();
    admit(&at_b, &b, "/three");
    let [lasting_a, lasting_b] = on_both();
    admit(&lasting_a, &a, "/four");

    // A run's doors land on both replicas, and so do those of a run within it.
    let inside = |script: &str| {
        let run = remote(&a, &balancer, &token, &["run", "--", "sh", "-ec", script]);
        Agent::on_pipes(run.env("SP", binary())).initialized()
    };
    for script in ["$SP mcp", "$SP status >&2; $SP run --action api -- $SP mcp"] {
        works_with_one_card(homes, &mut inside(script), "/run");
    }

    // One of two shims is on the replica that dies.
    let shim = || Agent::on_pipes(remote(&a, &balancer, &token, &["mcp"])).initialized();
    let mut shims = [shim(), shim()];
    a.daemon().kill();
    for agent in &mut shims {
        until("a replica", || agent.call("list_actions", json!({})).code().is_none());
    }
    until("its silence", || get(second.port, "/metrics").contains("peers{state=\"open\"} 0"));
    lasting_b.send(&post(2, "/four")).answer().ok();
    revoked_b.send(&post(2, "/revoked")).answer().refused("session_denied");

    // A replica that starts is left out until it is open.
    let _again = Plain::on_port(&a, first.port);
    until("it to listen", || std::net::TcpStream::connect(("127.0.0.1", first.port)).is_ok());
    assert!(get(first.port, "/healthz").ends_with("503"));
    for mut agent in [shim(), shim()] {
        agent.call("list_actions", json!({})).ok();
    }
    let sent = [("/sdk", 6), ("/one", 1), ("/long", 1), ("/two", 1), ("/three", 2), ("/four", 1)];
    let sent = sent.into_iter().chain([("/run", 6), ("/four", 1)]);
    assert_eq!(
        receiver.paths(),
        sent.flat_map(|(path, times)| vec![path; times]).collect::<Vec<_>>()
    );
}

#[test]
fn people_sign_in_through_any_replica_and_a_shim_leaves_one_that_has_no_database() {
    let receiver = Receiver::http();
    let (database, a) = (Postgres::start(), Home::open(&receiver));
    a.join(&database.url());
    let b = a.replica("b");
    let link = Haproxy::tcp(&[database.port]);
    let identity = b.dir().join("replica.json");
    let (direct, cut) = (format!(":{}", database.port), format!(":{}", link.port));
    fs::write(&identity, fs::read_to_string(&identity).unwrap().replace(&direct, &cut)).unwrap();
    let public = free_port();
    let [first, second] = [&a, &b].map(|home| Served::behind(home, free_port(), public));
    let balancer = Haproxy::tcp_on(public, &[first.port, second.port]);
    a.unlock();
    let ann = first
        .login("ann", &["--role", "admin", "--role", "approver", "--email", "ann@example.com"]);
    for _ in 0..2 {
        ann.sp(&["status"]).ok().says("ann");
    }

    // Each request is a connection, so each reaches another replica than the one before.
    let _provider = provider(&first, "plain");
    let (url, browser) = (first.url(), Browser::new(&first, "ann"));
    let api = |token: &str, name: &str, body: Value| -> Value {
        let (origin, bearer) = (format!("Origin: {url}"), format!("Authorization: Bearer {token}"));
        let (json, to) = ("Content-Type: application/json", format!("{url}/api/{name}"));
        let words = ["-H", &origin, "-H", json, "-H", &bearer, "-d", &body.to_string(), &to];
        serde_json::from_str(&browser.curl(&words)).unwrap()
    };
    let begin = format!("{url}/login?challenge={}", Hash::of("verifier"));
    let at_provider = browser.next(&begin, &["-H", "Sec-Fetch-Site: same-origin"]);
    let back = browser.next(&browser.logs_in(&at_provider, "ann@example.com"), &[]);
    let code = json!({"code": back.split_once("#code=").expect(&back).1, "verifier": "verifier"});
    let signed_in = api("", "sign-in", code.clone());
    let token = signed_in["token"].as_str().unwrap_or_else(|| panic!("{signed_in}"));
    let on_both = |name: &str, body: &Value| [(); 2].map(|()| api(token, name, body.clone()));
    for again in on_both("sign-in", &code) {
        assert!(again["error"].as_str().unwrap().contains("used up"), "{again}");
    }
    let terminal = begin.replace("challenge=", "terminal=");
    for _ in 0..2 {
        let edited = browser.next(&terminal, &[]).replace("prompt=login&max_age=0", "max_age=600");
        assert!(browser.curl(&["-L", &edited]).contains("has been used"));
        api("", "ways", json!({}));
    }
    let untagged = format!("{}@{}", token.rsplit_once('@').unwrap().0, Hash::of("a guess"));
    for _ in 0..2 {
        assert_eq!(api(&untagged, "status", json!({}))["error"], "you are not signed in");
    }
    let [view, other] = on_both("view", &json!({}));
    assert_eq!((&view["state"], &view["you"]), (&json!("open"), &other["you"]), "{view}");
    let test = json!({"action": "api", "what": "/tested", "stamp": view["you"]["stamp"]});
    for result in on_both("test", &test) {
        assert!(result["heading"].is_string(), "{result} {view}");
    }
    a.lock();
    a.unlock();
    for result in on_both("test", &test) {
        assert!(result["error"].as_str().unwrap().contains("nothing was sent"), "{result}");
    }
    assert_eq!(receiver.paths(), ["/tested"; 2]);
    assert_eq!(api(token, "sign-out", json!({}))["ok"], true);
    for status in on_both("status", &json!({})) {
        assert_eq!(status["error"], "you are not signed in");
    }

    let token = first.token("laptop", &[]);
    let shim = || Agent::on_pipes(remote(&a, &balancer, &token, &["mcp"])).initialized();
    let mut shims = [shim(), shim()];
    drop(link);
    let said = |event: &str| second.running.stderr().matches(event).count();
    until("the lease to lapse", || said("lease_lost") == 1);
    until("its agents to be shed", || said("agents_shed") == 1);
    for agent in &mut shims {
        until("a replica", || agent.call("list_actions", json!({})).code().is_none());
        agent.post("/after").ok();
    }
}
