//! Servers that keep to the protocol only roughly, and clients that check what they get.

use std::sync::{Arc, Mutex};

use sealpoint_testkit::{Agent, Receiver, Reply, SECRET, binary, mcp};
use serde_json::{Value, json};

use super::{answer, done, home_for, response, serving};
use crate::sdk;
use crate::upstream::{names, tool};

#[test]
fn list_is_whole_whatever_its_cursors_do() {
    let page = |names: &[&str], next: Value| json!({"tools": names.iter().map(|name| tool(name)).collect::<Value>(), "nextCursor": next});
    // The page for each cursor as JSON. Any other cursor gets an error.
    let pages = Arc::new(Mutex::new(json!({"null": {"tools": null}})));
    let served = Arc::clone(&pages);
    let server = Receiver::http().answering(move |request| {
        let asked = request.json();
        if asked["method"] != "tools/list" {
            return answer(request, |call| Reply::json(&done(call)));
        }
        Reply::json(&match served.lock().unwrap().get(asked["params"]["cursor"].to_string()) {
            Some(page) => response(request, page.clone()),
            None => json!({"jsonrpc": "2.0", "id": asked["id"], "error": "bad cursor"}),
        })
    });
    let home = home_for(&server);
    let both = |next| page(&["a", "b"], next);
    *pages.lock().unwrap() = json!({"null": both(Value::Null)});
    home.owner(&["action", "refresh", "up", "--yes"]).ok();
    let mut agent = home.agent();
    assert_eq!(names(&mut agent), ["up__a", "up__b"]);
    let (first, last) = (|next| page(&["a"], next), page(&["b"], Value::Null));
    for served in [
        json!({"null": both(json!("x")), "\"x\"": both(json!("x"))}),
        json!({"null": both(json!("x")), "\"x\"": both(json!("y"))}),
        json!({"null": both(json!("")), "\"\"": both(json!(""))}),
        json!({"null": both(json!(""))}),
        json!({"null": first(json!("")), "\"\"": last}),
        json!({"null": first(json!(1)), "1": page(&[], json!(2)), "2": both(json!(false))}),
        json!({"null": first(json!(SECRET)), json!(SECRET).to_string(): last}),
    ] {
        *pages.lock().unwrap() = served;
        agent.call("up__b", json!({})).ok();
    }
    *pages.lock().unwrap() = json!({"null": first(json!("lost"))});
    assert!(agent.call("up__a", json!({})).text().contains("bad cursor"));
}

/// Answers with the argument `raw`, in which `ID` stands for the call's id and `~` for the byte 0xff.
fn parrot() -> Receiver {
    serving(Receiver::http(), |request| {
        let call = request.json();
        let raw = call["params"]["arguments"]["raw"].as_str().unwrap();
        let raw = raw.replace("ID", &call["id"].to_string()).into_bytes();
        let raw: Vec<_> =
            raw.into_iter().map(|byte| if byte == b'~' { 0xff } else { byte }).collect();
        Reply::status(200).header("Content-Type", "application/json").body(raw)
    })
}

fn result_for(agent: &mut Agent, result: &Value) -> Value {
    let raw = format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{result}}}"#);
    agent.call("up__work", json!({"raw": raw})).0["result"].take()
}

#[test]
fn response_that_is_not_quite_valid_is_read_or_fails_with_the_cause() {
    let server = parrot();
    let home = home_for(&server);
    let mut agent = home.agent();
    for (raw, says) in [
        (r#"{"id":"ID","result":{"content":"plain"},"error":null}"#, "plain"),
        (r#"{"id":ID.0,"method":"tools/call","result":"bare","error":false}"#, "bare"),
        (r#"[{"jsonrpc":"2.0","id":ID,"id":ID,"result":{"content":"batch"}}]"#, "batch"),
        (r#"{"id":ID,"result":{"structuredContent":{"n":NaN}}}"#, r#"{"n":"NaN"}"#),
        ("{\"id\":ID,\"result\":{\"content\":\"a\tb~\\ud83d\"}}", "a\tb\u{fffd}\u{fffd}"),
        (r#"{"jsonrpc":"2.0","id":ID,"error":"no luck"}"#, "no luck"),
        (r#"{"jsonrpc":"2.0","id":ID}"#, "neither a result nor an error"),
        (r#"{"jsonrpc":"2.0","id":ID,"result":{'content': []}}"#, "no valid JSON"),
    ] {
        let answer = agent.call("up__work", json!({"raw": raw}));
        assert!(answer.text().contains(says), "{raw}: {answer:?}");
    }
    assert_eq!(result_for(&mut agent, &Value::Null)["content"], json!([]));
    assert_eq!(result_for(&mut agent, &json!({"isError": "true"}))["isError"], true);
}

#[test]
fn result_is_fitted_to_the_revision_and_the_sdks_take_it() {
    let server = parrot();
    let home = home_for(&server);
    let shim = || home.sp(&["mcp"]);
    let text = |text: &str| json!({"type": "text", "text": text});
    let link = json!({"type": "resource_link", "uri": "file:///kept", "name": "a"});
    let audio = json!({"type": "audio", "data": "kept", "mimeType": "audio/wav"});
    let blob = json!({"uri": "sealpoint:content", "mimeType": "audio/wav", "blob": "kept"});
    let (linked, list) = (text(&link.to_string()), text("[1]"));
    for (revision, content, structured) in [
        (
            "2024-11-05",
            json!([linked, {"type": "resource", "resource": blob}, list]),
            json!({"result": [1]}),
        ),
        ("2025-03-26", json!([linked, audio, list]), json!({"result": [1]})),
        ("2025-06-18", json!([link, audio, list]), json!({"result": [1]})),
    ] {
        let mut agent = Agent::on_pipes(shim());
        agent.send(&mcp::initialize("hello", revision));
        agent.reply("hello");
        let got =
            result_for(&mut agent, &json!({"content": [link, audio], "structuredContent": [1]}));
        assert_eq!(
            (&got["content"], &got["structuredContent"]),
            (&content, &structured),
            "{revision}"
        );
        let said = json!({"content": [text("{\"a\": 1}")], "structuredContent": {"a": 1}});
        assert_eq!(result_for(&mut agent, &said)["content"], said["content"], "{revision}");
    }

    let block = |block: Value| json!({"content": [block]});
    let results = [
        json!({"content": [], "structuredContent": ["kept"]}),
        json!({"structuredContent": "kept"}),
        json!({"content": text("kept"), "structuredContent": null, "isError": null, "_meta": null}),
        json!({"toolResult": "kept"}),
        block(json!("kept")),
        block(json!({"type": "json", "json": "kept"})),
        block(json!({"type": "text", "text": {"a": "kept"}, "annotations": null})),
        block(json!({"text": "kept", "annotations": {"priority": 5, "lastModified": "today"}})),
        block(json!({"type": "image", "data": "data:image/png;base64,kept"})),
        block(json!({"type": "image", "data": "kept"})),
        block(json!({"type": "image", "data": format!("kept{SECRET}"), "mimeType": "image/png"})),
        block(json!({"type": "resource", "resource": {"text": "kept", "mimeType": null}})),
        block(json!({"type": "resource_link", "uri": "file:///kept", "size": "7"})),
    ];
    let clients = ["v1", "legacy", "auto"].map(sdk::typescript);
    for client in clients.into_iter().chain(["legacy", "auto"].map(sdk::python)) {
        let mut agent =
            Agent::on_pipes(client.arg(binary()).args(&["mcp", "--home"]).arg(home.dir()));
        let is_stateless = agent.reply("ready")["revision"] == "2026-07-28";
        for result in &results {
            let got = result_for(&mut agent, result);
            let content = got["content"].to_string();
            assert!(content.contains("kept") && !content.contains(SECRET), "{result}: {got}");
        }
        let structured = result_for(&mut agent, &results[0])["structuredContent"].take();
        assert_eq!(
            structured,
            if is_stateless { json!(["kept"]) } else { json!({"result": ["kept"]}) }
        );
    }
}
