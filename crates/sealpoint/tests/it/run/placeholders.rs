//! Where a tool may put a placeholder, and whose credential its request goes out with.

use sealpoint_testkit::{Home, Receiver, Reply, SECRET};

use super::{Shell, assert_fenced, bearer};

const ISSUED: &str = "issued-7Hq2LmP0vRz7Y4f9c1e7a";

/// A shell in which `call ARGS` runs curl, `$URL` is the action's and `$KEY` its placeholder.
fn shell(home: &Home, receiver: &Receiver, edit: &[&str]) -> Shell {
    home.owner(&["action", "edit", "api", "--placeholder", "KEY=1:"]).args(edit).ok();
    let mut shell = Shell::start(home, &[]);
    shell.ok(&format!("URL={}; call() {{ curl -gsS --fail-with-body \"$@\"; }}", receiver.url()));
    shell
}

#[test]
fn placeholder_in_the_path_becomes_the_secret_only_where_the_base_has_it() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let base = format!("{}/bot{{secret:token}}", receiver.url());
    let mut shell =
        shell(&home, &receiver, &["--url", &base, "--remove-auth", "--deny", "* /admin"]);
    shell.ok("call $URL/bot$KEY/me");
    shell.fails("call $URL/bot$KEY/say/$KEY", "The path holds a placeholder");
    for path in ["bot$KEY/admin", "bot${KEY}x/me", "$KEY/me"] {
        shell.fails(&format!("call $URL/{path}"), "not_allowed");
    }
    assert_eq!(receiver.paths(), [format!("/bot{SECRET}/me")]);
    home.row("activity", |row| row.to_string().contains("GET /bot{secret:token}/me"));
}

#[test]
fn placeholder_elsewhere_is_refused_with_its_place_and_flag() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut shell = shell(&home, &receiver, &["--auth", "header:x-key"]);
    for (arguments, told) in [
        ("-H \"apikey: $KEY\" $URL", "--header 'apikey: {secret:token}'"),
        ("--oauth2-bearer $KEY $URL", "--header 'authorization: Bearer {secret:token}'"),
        ("-u me:${KEY#1:} $URL", "--auth basic:USER"),
        ("$URL/?key=$KEY", "--auth query:key"),
        ("-d token=$KEY $URL", "The form's field token"),
        ("-H \"x-key: $KEY\" -d text=see+$KEY $URL", "The form's field text"),
        ("-F token=$KEY $URL", "multipart"),
    ] {
        shell.fails(&format!("call {arguments}"), told);
    }
    assert_eq!(receiver.connections(), 0);

    shell.ok("call --json \"[\\\"$KEY\\\"]\" $URL");
    assert!(receiver.only().text().contains("sealpointplaceholder"));
}

#[test]
fn key_that_is_sent_twice_arrives_only_where_the_action_puts_it() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let edit = ["--auth", "query:key", "--header", "apikey: {secret:token}"];
    let mut shell = shell(&home, &receiver, &edit);
    shell.ok("call -H \"apikey: $KEY\" -d a=1 --data-urlencode token=$KEY -d b=2 $URL/?key=$KEY");
    shell.ok("call -d a=1 -d key=$KEY -d b=2 $URL");
    for request in receiver.requests() {
        assert_eq!(request.target, format!("/?key={SECRET}"));
        assert_eq!((request.header("apikey"), &*request.text()), (Some(SECRET), "a=1&b=2"));
    }
}

#[test]
fn with_inject_placeholder_an_issued_token_is_kept_and_not_recorded() {
    let receiver = Receiver::http().answering(|request| {
        Reply::text(&format!("echo {} {SECRET}", request.header("authorization").unwrap_or("none")))
    });
    let home = Home::open(&receiver);
    let edit = ["--record", "all", "--deny", "* /admin", "--confirm", "* /ask"];
    let mut shell = shell(&home, &receiver, &edit);
    let sent = || receiver.requests().pop().unwrap().header("authorization").map(str::to_owned);
    let own = format!("call --oauth2-bearer {ISSUED} $URL");
    shell.ok(&own);
    assert_eq!(sent(), Some(bearer()));

    home.owner(&["action", "edit", "api", "--inject", "placeholder"]).ok();
    shell.ok("call --oauth2-bearer $KEY $URL");
    assert_eq!(sent(), Some(bearer()));
    shell.ok("call $URL");
    assert_eq!(sent(), None);
    shell.begin(&format!("{own}/ask"));
    let card = home.card("call");
    assert!(card.to_string().contains("own credential") && !card.to_string().contains(ISSUED));
    home.approve(&card);
    assert!(shell.succeeded().contains(ISSUED));
    assert_eq!(sent(), Some(format!("Bearer {ISSUED}")));
    shell.fails(&format!("{own}/admin"), "not_allowed");
    shell.fails("call --oauth2-bearer sealpointplaceholder0123456789abcdef $URL", "another action");
    assert_fenced(&home, &mut shell, &own);
    assert_eq!(receiver.requests().len(), 4);

    let rows = home.journal("activity");
    let ids = rows.iter().filter_map(|row| row["call_id"].as_str());
    let shown: String = ids.map(|id| home.owner(&["journal", "show", id]).ok().stdout).collect();
    assert!(shown.contains("echo Bearer [REDACTED]") && !shown.contains(ISSUED), "{shown}");
}

#[test]
fn own_credential_is_kept_place_by_place_and_smuggles_nothing_past_the_rules() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let mut shell = shell(&home, &receiver, &["--inject", "placeholder", "--auth", "query:key"]);
    let headers = ["--header", "apikey: {secret:token}", "--header", "x-tenant: ours"];
    home.owner(&["action", "edit", "api"]).args(&headers).ok();
    shell.ok(&format!("call -H \"apikey: $KEY\" \"$URL/?a=1&key={ISSUED}\""));
    shell.ok("call -H 'x-tenant: theirs' \"$URL/?key=x;_method=DELETE\"");
    let [mixed, own] = &receiver.requests()[..] else { panic!("two requests") };
    assert_eq!(
        (&mixed.target, mixed.header("apikey")),
        (&format!("/?a=1&key={ISSUED}"), Some(SECRET))
    );
    assert_eq!(own.target, "/?key=x%3B_method%3DDELETE");
    assert_eq!((own.header("apikey"), own.header("x-tenant")), (None, Some("ours")));
    assert!(!format!("{:?}", home.journal("activity")).contains(ISSUED));
}

#[test]
fn inject_is_shown_exported_and_logged() {
    let receiver = Receiver::http();
    let home = Home::open(&receiver);
    let edit = |flags: &[&str]| home.owner(&["action", "edit", "api", "--inject"]).args(flags);
    edit(&["placeholder"]).exits(2).says("needs a --placeholder");
    edit(&["placeholder", "--placeholder", "KEY"]).ok();
    let file = home.scratch("export.toml");
    std::fs::write(&file, home.owner(&["export"]).ok().says("inject = \"placeholder\"").stdout)
        .unwrap();
    edit(&["always"]).ok();
    assert!(!home.owner(&["action", "show", "api"]).ok().stdout.contains("inject"));
    home.owner(&["apply"]).arg(&file).ok();
    home.owner(&["action", "show", "api"]).ok().says("inject      placeholder");
    home.row("events", |row| row.to_string().contains("api: + inject placeholder"));
}
