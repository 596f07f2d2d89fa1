//! What no git sends, and patterns that can't be stored.

use sealpoint_testkit::{Home, Receiver};
use serde_json::json;

use super::script;

const TYPE: &str = "application/x-git-receive-pack-request";
const PATH: &str = "/r.git/git-receive-pack";

/// A push that creates `names`, with one push option unless that is empty.
pub fn push(names: &[&str], option: &str) -> String {
    let line = |text: String| format!("{:04x}{text}", text.len() + 4);
    let mut body = String::new();
    for name in names {
        let asks = if body.is_empty() { "\0 report-status push-options" } else { "" };
        body += &line(format!("{} {} {name}{asks}", "0".repeat(40), "a".repeat(40)));
    }
    let option = if option.is_empty() { String::new() } else { line(option.into()) };
    format!("{body}0000{option}0000PACK")
}

#[test]
fn write_that_rules_on_refs_cannot_read_is_refused_or_asks() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    home.owner(&["action", "edit", "api", "--deny-ref", "refs/heads/main"]).ok();
    let (fine, typed) = (push(&["refs/heads/a"], "ci.skip"), format!("-H 'content-type: {TYPE}'"));
    let of = |name: &str| (PATH.to_owned(), typed.clone(), push(&["refs/heads/a", name], ""));
    let with = |body: &str| (PATH.to_owned(), typed.clone(), body.to_owned());
    let at = |path: &str, flags: &str| (path.to_owned(), flags.to_owned(), fine.clone());
    let refused = [
        of("refs/heads/main"),
        of("refs/heads/MAIN"),
        of("refs/heads/a/../main"),
        of("refs/heads//main"),
        of("refs/heads/ma\u{200c}in"),
        of("main"),
        of("HEAD"),
        of("refs/for/main"),
        with(&push(&["refs/heads/a"], "merge_request.auto_merge")),
        with(&push(&["refs/heads/a"; 3000], "")),
        with(&fine[..60]),
        at(PATH, &format!("{typed} -H 'content-encoding: gzip'")),
        at(PATH, "-H 'content-type: text/plain'"),
        at(PATH, &format!("{typed} -X GET")),
        at("/r.git/git-receive-pack?a=b", &typed),
        at("/r.git/git-receive-pack/", ""),
        at("/r.git/GIT-receive-%70ack;x", ""),
        at("/r.git/x?service=git-receive-pack", ""),
        at("/r.git/other", &typed),
        at("/r/refs/heads/main", "-X PUT"),
        at("/r/packed-refs", "-X DELETE"),
        at("/r.git/config", "-X PUT"),
        at("/r/a", "-X MOVE"),
    ];
    let passed = [
        at(PATH, &typed),
        at("/r.git/git-upload-pack", ""),
        at("/r.git/info/lfs/objects/a", "-X PUT"),
    ];
    let mut lines = String::new();
    for (index, (path, flags, body)) in refused.iter().chain(&passed).enumerate() {
        let file = home.scratch(&format!("body.{index}"));
        std::fs::write(&file, body).unwrap();
        let (file, url) = (file.display(), receiver.url());
        lines += &format!("curl -s {flags} --data-binary @{file} '{url}{path}'\n");
    }
    let said = script(&home, &[], &lines).ok().stdout;
    assert_eq!(receiver.paths(), passed.map(|it| it.0));
    assert_eq!(said.matches("\"not_allowed\"").count(), refused.len(), "{said}");

    let mut agent = home.agent();
    let by_tool =
        json!({"method": "POST", "path": PATH, "body": fine, "headers": {"content-type": TYPE}});
    agent.http(by_tool.clone()).refused("not_allowed");
    home.owner(&["action", "edit", "api", "--remove-deny-ref", "refs/heads/main"])
        .args(&["--confirm-ref", "refs/heads/main"])
        .ok();
    let call = agent.begin("http_request", by_tool);
    home.deny(&home.card("call"));
    agent.answer(call).refused("call_denied");
}

#[test]
fn bad_rule_on_refs_is_refused_when_it_is_stored() {
    let home = Home::initialized();
    let add = || home.owner(&["action", "add", "http", "a", "--url", "https://a.test"]);
    for (flags, said) in [
        (&["--allow-ref", "agent/**"][..], "did you mean \"refs/heads/agent/**\""),
        (&["--deny-ref", "force refs/**"], "only create, update or delete"),
        (&["--confirm-ref", "delete refs/tags/v?"], "\"?\" at character 19"),
        (&["--allow-ref", "refs/**", "--deny-ref", "refs/**"], "deny wins"),
    ] {
        add().args(flags).exits(2).says(said);
    }
    home.owner(&["action", "add", "mcp", "m", "--url", "https://a.test/mcp"])
        .args(&["--allow-ref", "refs/**"])
        .exits(2)
        .says("for HTTP and SSH actions");
}
