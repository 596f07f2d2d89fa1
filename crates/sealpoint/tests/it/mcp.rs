//! `sp mcp` as an MCP server: revisions, the tool list, batches, ids and the end of input.

use sealpoint_testkit::{Agent, Answer, Home, Latch, Receiver, Reply, Run, SECRET, mcp, until};
use serde_json::{Value, json};

/// A receiver that answers `/slow` only once the latch is released.
fn slow_receiver() -> (Receiver, Latch) {
    let latch = Latch::new();
    let slow = Reply::text("slow").after(&latch);
    let script = move |target: &str| if target == "/slow" { slow.clone() } else { Reply::ok() };
    (Receiver::http().answering(move |request| script(&request.target)), latch)
}

/// What revisions without `initialize` send with each request.
fn envelope(revision: &str) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": revision,
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": {"name": "stateless", "version": "2"},
    })
}

#[test]
fn each_revision_with_a_handshake_is_agreed_and_carries_a_call() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut agent = Agent::on_pipes(home.sp(&["mcp"]));
        agent.send(&mcp::initialize(0, revision));
        let agreed = agent.reply(0)["result"].take();
        assert_eq!(agreed["protocolVersion"], revision);
        assert!(agreed["capabilities"]["tools"].is_object(), "{agreed}");
        assert!(agreed["serverInfo"]["name"].is_string(), "{agreed}");
        let answer = agent.post("/call");
        assert_eq!(answer.ok()["body"], "ok");
        assert!(answer.text().contains("200") && answer.text().contains("ok"), "{answer:?}");
    }
}

#[test]
fn handshake_for_an_unknown_revision_offers_the_newest_that_has_one() {
    let home = Home::empty();
    let mut agent = Agent::on_pipes(home.sp(&["mcp"]));
    agent.send(&mcp::initialize(0, "1999-01-01"));
    assert_eq!(agent.reply(0)["result"]["protocolVersion"], "2025-11-25");
}

#[test]
fn newest_revision_needs_no_handshake() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = Agent::on_pipes(home.sp(&["mcp"]));
    let meta = envelope("2026-07-28");
    let found = agent.request("server/discover", json!({"_meta": meta}))["result"].take();
    assert!(found["supportedVersions"].as_array().unwrap().contains(&json!("2026-07-28")));
    let call = json!({"name": "http_request", "arguments": {"path": "/call"}, "_meta": meta});
    let answer = Answer(agent.request("tools/call", call));
    assert_eq!(answer.ok()["status"], 200);
    assert_eq!(answer.0["result"]["resultType"], "complete");
    assert_eq!(home.sessions()[0]["client"]["name"], "stateless");
}

#[test]
fn call_in_an_unknown_revision_does_not_run_and_the_client_can_fall_back() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = Agent::on_pipes(home.sp(&["mcp"]));
    let meta = envelope("2099-01-01");
    let error = agent.request("server/discover", json!({"_meta": meta}))["error"].take();
    assert_eq!(error["code"], -32022);
    assert!(error["data"]["supported"].is_array(), "{error}");
    let call = json!({"name": "http_request", "arguments": {"path": "/future"}, "_meta": meta});
    assert_eq!(agent.request("tools/call", call)["error"]["code"], -32022);
    agent.initialized().post("/fallback").ok();
    assert_eq!(receiver.paths(), ["/fallback"]);
}

#[test]
fn tool_list_is_one_page_and_the_same_in_every_state() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let list = |home: &Home| home.agent().request("tools/list", json!({}))["result"].take();
    let open = list(&home);
    assert!(open.get("nextCursor").is_none());
    home.lock();
    assert_eq!(list(&home), open);
    home.stop();
    assert_eq!(list(&home), open);
    assert_eq!(list(&Home::empty()), open);
}

#[test]
fn tools_have_schemas_that_every_client_accepts_and_invite_no_resend() {
    let home = Home::empty();
    let tools = home.agent().request("tools/list", json!({}))["result"]["tools"].take();
    let tools = tools.as_array().unwrap();
    for name in ["http_request", "ssh_exec", "list_actions", "read_result"] {
        assert!(tools.iter().any(|tool| tool["name"] == name), "no {name}");
    }
    for tool in tools {
        let schema = &tool["inputSchema"];
        assert!(tool["description"].is_string() && schema["type"] == "object", "{tool}");
        assert!(["oneOf", "anyOf", "allOf"].iter().all(|key| schema.get(key).is_none()), "{tool}");
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            assert!(property.get("type").is_some(), "{name} has no type");
            let array = property["type"].to_string().contains("array");
            assert!(!array || property.get("items").is_some(), "{name} has no items");
        }
    }
    // Some clients send a call again after a lost connection if its tool is marked so.
    let hints = &tools.iter().find(|tool| tool["name"] == "http_request").unwrap()["annotations"];
    assert!(hints["idempotentHint"] != true && hints["readOnlyHint"] != true, "{hints}");
}

#[test]
fn without_a_vault_a_call_says_how_to_start_and_nothing_is_created() {
    let home = Home::empty();
    let answer = home.agent().post("/call");
    answer.refused("gateway_unavailable");
    assert!(answer.text().contains("sp up"), "{answer:?}");
    assert!(!home.dir().exists());
}

#[test]
fn shim_needs_only_the_agent_socket() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let status = home.status();
    let shim = Run::sp().args(&["mcp", "--socket", status["agent_socket"].as_str().unwrap()]);
    Agent::on_pipes(shim).initialized().post("/call").ok();
}

#[test]
fn ids_of_every_shape_come_back_unchanged() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let ids = [json!(0), json!(-1), json!(u64::MAX), json!("0"), json!(""), json!("é\"\n")];
    ids.iter().for_each(|id| agent.send(&mcp::post(id.clone(), "/call")));
    for id in ids {
        agent.answer(id).ok();
    }
}

#[test]
fn unknown_methods_and_tools_are_errors_and_other_chatter_is_ignored() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    assert_eq!(agent.request("no/such/method", json!({}))["error"]["code"], -32601);
    agent.call("no_such_tool", json!({})).refused("unknown_action");
    agent.send(&mcp::notification("notifications/no_such_thing", json!({})));
    agent.send(&mcp::notification("notifications/cancelled", json!({"requestId": 404})));
    agent.send(&json!({"jsonrpc": "2.0", "id": 5, "result": {}}));
    agent.write("\n  \r\n");
    agent.write(format!("{}\r\n", mcp::post(1, "/after-crlf")));
    agent.answer(1).ok();
    assert!(agent.finish().is_empty());
}

#[test]
fn batch_is_answered_with_one_array_and_each_call_is_judged_alone() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.send(&json!([
        mcp::post(1, "/good"),
        mcp::call(2, "http_request", json!({"action": "missing", "path": "/bad"})),
        mcp::notification("notifications/initialized", json!({})),
        mcp::request(3, "ping", json!({})),
        "not a message",
    ]));
    let answers = agent.message(Value::is_array);
    let answers = answers.as_array().unwrap();
    let to = |id: Value| answers.iter().find(|answer| answer["id"] == id).unwrap().clone();
    assert_eq!(answers.len(), 4);
    Answer(to(json!(1))).ok();
    Answer(to(json!(2))).refused("unknown_action");
    assert!(to(json!(3))["result"].is_object());
    assert_eq!(to(Value::Null)["error"]["code"], -32600);
    assert_eq!(receiver.paths(), ["/good"]);
    assert!(agent.finish().is_empty());
}

#[test]
fn slow_call_does_not_hold_up_the_next() {
    let (receiver, latch) = slow_receiver();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let slow = agent.begin_post("/slow");
    receiver.wait_for("/slow");
    assert_eq!(agent.post("/quick").ok()["body"], "ok");
    latch.release();
    assert_eq!(agent.answer(slow).ok()["body"], "slow");
}

#[test]
fn concurrent_calls_each_get_their_own_answer() {
    let receiver = Receiver::http().answering(|request| Reply::text(&request.target));
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    (0..100).for_each(|id| agent.send(&mcp::post(id, &format!("/{id}"))));
    for id in 0..100 {
        assert_eq!(agent.answer(id).ok()["body"], format!("/{id}"));
    }
    assert_eq!(receiver.paths().len(), 100);
}

#[test]
fn second_call_with_the_id_of_one_in_flight_is_refused() {
    let (receiver, latch) = slow_receiver();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.send(&mcp::post("a", "/slow"));
    receiver.wait_for("/slow");
    for id in [r#""a""#, r#""\u0061""#] {
        agent.write(mcp::post("ID", "/twin").to_string().replace(r#""ID""#, id) + "\n");
        agent.answer("a").refused("invalid_arguments");
    }
    latch.release();
    assert_eq!(agent.answer("a").ok()["body"], "slow");
    agent.send(&mcp::post("a", "/id-is-free-again"));
    agent.answer("a").ok();
    assert_eq!(receiver.paths(), ["/slow", "/id-is-free-again"]);
}

#[test]
fn cancelled_call_loses_its_card_and_gets_no_reply() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/cancelled");
    let card = home.card("session");
    agent.send(&mcp::notification("notifications/cancelled", json!({"requestId": call})));
    until("the card to go", || home.cards().is_empty());
    home.owner(&["approve", card["id"].as_str().unwrap()]).exits(1);
    assert_eq!(home.row("activity", |row| row["target"] == "POST /cancelled")["code"], "cancelled");
    assert!(agent.finish().is_empty());
    assert!(receiver.paths().is_empty());
}

#[test]
fn sent_call_runs_to_its_end_and_is_journaled_despite_cancellation_and_disconnect() {
    let (receiver, latch) = slow_receiver();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let call = agent.begin_post("/slow");
    receiver.wait_for("/slow");
    agent.send(&mcp::notification("notifications/cancelled", json!({"requestId": call})));
    agent.ping();
    drop(agent);
    until("the session to end", || home.sessions().is_empty());
    latch.release();
    assert_eq!(home.row("activity", |row| row["status"] == 200)["executed"], "yes");
}

#[test]
fn call_that_waits_for_a_card_reports_progress_if_asked() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    let mut agent = home.agent();
    let unasked = agent.begin_post("/quiet");
    let mut call = mcp::post(1, "/told");
    call["params"]["_meta"] = json!({"progressToken": "token-1"});
    agent.send(&call);
    let is_progress = |message: &Value| message["method"] == "notifications/progress";
    let [first, second] = [(); 2].map(|()| agent.message(is_progress)["params"].take());
    assert!(first["progress"].as_f64().unwrap() < second["progress"].as_f64().unwrap());
    home.approve(&home.card("session"));
    agent.answer(1).ok();
    agent.answer(unasked).ok();
    let later = agent.finish().into_iter().map(|mut message| message["params"].take());
    assert!(later.chain([first, second]).all(|params| params["progressToken"] == "token-1"));
}

#[test]
fn at_the_end_of_input_waiting_calls_die_the_rest_are_answered_and_the_shim_exits() {
    let (receiver, latch) = slow_receiver();
    let home = Home::open(&receiver);
    home.add_action("guarded", &receiver, &["--secret", "token", "--confirm", "* /**"]);
    let mut agent = home.agent();
    let sent = agent.begin("http_request", json!({"action": "api", "path": "/slow"}));
    let waiting = agent.begin("http_request", json!({"action": "guarded", "path": "/waiting"}));
    receiver.wait_for("/slow");
    home.card("call");
    agent.close_input();
    agent.answer(waiting).refused("cancelled");
    assert!(home.cards().is_empty());
    latch.release();
    agent.answer(sent).ok();
    assert!(agent.finish().is_empty());
    assert_eq!(receiver.paths(), ["/slow"]);
}

#[test]
fn last_line_needs_no_line_end() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    agent.write(mcp::post(1, "/last").to_string());
    agent.close_input();
    agent.answer(1).ok();
}

#[test]
fn list_actions_describes_each_action_without_a_card_or_a_secret() {
    let receiver = Receiver::http();
    let home = Home::asking(&receiver);
    home.add_action("docs", &receiver, &["--about", "Reads manuals", "--allow", "GET /man/**"]);
    let answer = home.agent().call("list_actions", json!({}));
    let actions = answer.ok()["actions"].take();
    assert_eq!(json!([actions[0]["name"], actions[1]["name"]]), json!(["api", "docs"]));
    assert_eq!(actions[1]["kind"], "http");
    for fact in ["Reads manuals", "GET /man/**", &receiver.url()] {
        assert!(actions[1].to_string().contains(fact) && answer.text().contains(fact), "{fact}");
    }
    assert!(!answer.0.to_string().contains(SECRET));
}

#[test]
fn long_result_is_read_in_pages_by_its_own_session_until_the_lock() {
    let body: String = (0..15_000).map(|n| format!("{n} é\n")).collect();
    let reply = Reply::text(&body);
    let receiver = Receiver::http().answering(move |_| reply.clone());
    let home = Home::open(&receiver);
    let mut agent = home.agent();
    let first = agent.post("/long");
    let from = |offset: &Value| json!({"call_id": first.call_id(), "offset": offset});
    let mut page = first.ok();
    assert_eq!(page["truncated"], true);
    let mut read = page["body"].as_str().unwrap().to_owned();
    while page["truncated"] == true {
        page = agent.call("read_result", from(&page["next_offset"])).ok();
        read += page["body"].as_str().unwrap();
    }
    assert!(read == body, "the pages do not add up to the body");
    assert_eq!(receiver.paths(), ["/long"]);

    assert!(home.agent().call("read_result", from(&json!(0))).code().is_some());
    home.lock();
    home.unlock();
    assert!(agent.call("read_result", from(&json!(0))).code().is_some());
}
