//! Cookies stay in the daemon, go back where they belong, and end with the session or the lock.

use sealpoint_testkit::{Agent, Home, Receiver, Reply, with_tools};
use serde_json::{Value, json};

const LOGIN: &str = "k3J9xQ7mPz2Lw8Vt5Rn1";

/// Wants its cookie back at `/app/me`, and there also a CSRF token in a header for a POST.
fn site() -> Receiver {
    Receiver::tls().answering(|request| {
        let cookie = request.header("cookie").unwrap_or_default();
        let forged = request.method == "POST" && request.header("x-csrftoken") != Some("c5rf70k3n");
        match request.target.as_str() {
            "/login" => Reply::ok()
                .header("Set-Cookie", &format!("sessionid={LOGIN}; Path=/app; HttpOnly; Secure"))
                .header("Set-Cookie", "csrftoken=c5rf70k3n; Path=/app"),
            "/logout" => Reply::ok().header("Set-Cookie", "sessionid=; Path=/app; Max-Age=0"),
            "/app/me" if forged || !cookie.contains(&format!("sessionid={LOGIN}")) => {
                Reply::status(401)
            }
            _ => Reply::text(&format!("got {cookie}")),
        }
    })
}

fn get(agent: &mut Agent, path: &str) -> Value {
    agent.http(json!({"action": "api", "path": path})).ok()
}

#[test]
fn cookie_is_withheld_and_sent_back_only_for_its_session_action_and_path() {
    let site = site();
    let home = Home::open(&site);
    home.add_action("other", &site, &[]);
    let mut agent = home.agent();
    let login = get(&mut agent, "/login");
    let shown = login["headers"]["set-cookie"].as_str().unwrap();
    assert!(shown.contains("; Path=/app; HttpOnly; Secure") && !login.to_string().contains(LOGIN));

    let me = get(&mut agent, "/app/me");
    assert_eq!(me["status"], 200);
    assert!(me["body"].as_str().unwrap().contains("sessionid=[REDACTED]"), "{me}");
    assert_eq!(get(&mut agent, "/elsewhere")["body"], "got ");
    assert_eq!(agent.http(json!({"action": "other", "path": "/app/me"})).ok()["status"], 401);
    let placeholder = json!({"Cookie": shown.split(';').next()});
    let stolen = json!({"action": "api", "path": "/app/me", "headers": placeholder});
    assert_eq!(home.agent().http(stolen).ok()["status"], 401);

    let own =
        json!({"action": "api", "path": "/app/x", "headers": {"Cookie": "sessionid=own; a=b"}});
    assert_eq!(agent.http(own).ok()["body"], "got sessionid=own; a=b; csrftoken=c5rf70k3n");
    get(&mut agent, "/logout");
    assert_eq!(get(&mut agent, "/app/me")["status"], 401);
}

#[test]
fn lock_forgets_cookies_and_their_placeholders() {
    let site = site();
    let home = Home::open(&site);
    let mut agent = home.agent();
    let shown = get(&mut agent, "/login")["headers"]["set-cookie"].take();
    home.lock();
    home.unlock();
    let headers = json!({"Cookie": shown.as_str().unwrap().split(';').next()});
    assert_eq!(agent.http(json!({"path": "/app/me", "headers": headers})).ok()["status"], 401);
    assert_eq!(site.requests()[1].header("cookie"), None);
}

#[test]
fn curl_and_python_log_in_with_cookies_that_they_never_hold() {
    let site = site();
    let home = Home::open(&site);
    let script = r#"set -e
        curl -fsS -c jar "$SITE/login"; curl -fsS -b jar "$SITE/app/me"; cat jar
        "$PYTHON" -c 'import os, requests
site, session = os.environ["SITE"], requests.Session()
session.get(site + "/logout"); session.get(site + "/login"); print(session.cookies)
session.post(site + "/app/me", headers={"X-CSRFToken": session.cookies["csrftoken"]}).raise_for_status()'"#;
    let run = with_tools(home.sp(&["run", "--", "sh", "-c", script])).current_dir(home.scratch(""));
    let ran =
        run.env("SITE", site.url()).env("PYTHON", crate::sdk::installed(".venv/bin/python")).ok();
    assert!(ran.stdout.contains("sessionid") && !ran.text().contains(LOGIN), "{ran:?}");
}

#[test]
fn remote_mcp_server_gets_its_cookie_back() {
    let server = Receiver::http().answering(|request| {
        let reply = crate::credentials::issuer::serve(request);
        match request.json()["method"] == "initialize" {
            true => reply.header("Set-Cookie", "backend=b7; Path=/"),
            false if request.header("cookie") == Some("backend=b7") => reply,
            false => Reply::status(500),
        }
    });
    let (home, url) = (crate::upstream::open_home(), format!("{}/mcp", server.url()));
    home.owner(&["action", "add", "mcp", "up", "--secret", "token", "--url", &url]).ok();
    assert!(home.agent().call("up__run", json!({})).text().starts_with("ran"));
}

#[test]
fn login_stays_redacted_among_rotating_cookies_and_preferences_are_left_alone() {
    let site = Receiver::http().answering(|request| match request.target.as_str() {
        "/login" => Reply::ok()
            .header("Set-Cookie", &format!("Acc={LOGIN}"))
            .header("Set-Cookie", "user=alice.miller; HttpOnly")
            .header("Set-Cookie", "sidebar=project-overview"),
        "/me" => Reply::text(&format!("{LOGIN} alice.miller project-overview")),
        other => Reply::ok().header("Set-Cookie", &format!("AWSALB={other}; Path=/")),
    });
    let home = Home::open(&site);
    let mut agent = home.agent();
    get(&mut agent, "/login");
    for n in 0..100 {
        get(&mut agent, &format!("/{n}"));
    }
    assert_eq!(get(&mut agent, "/me")["body"], "[REDACTED] alice.miller project-overview");
}
