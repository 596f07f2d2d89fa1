//! Presets: their rules as pure logic, and their actions pointed at a local receiver.

mod calls;
mod owning;
mod tools;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealpoint_blueprint::preset;
use sealpoint_core::action::Actions;
use sealpoint_core::call::Call;
use sealpoint_core::permit::Ruled;
use sealpoint_testkit::{Home, PASSPHRASE, Receiver, Reply, SECRET, with_tools};
use serde_json::{Value, json};

use crate::blueprint::{apply, export};

/// Whether the call, which names no action, asks the owner.
fn asks(name: &str, arguments: Value) -> bool {
    let actions = preset::named(name).unwrap().actions.into_iter();
    let actions: Actions = actions.map(|action| (action.name.clone(), action.into())).collect();
    let call = Call::plan("http_request", &arguments.to_string(), &actions, None).unwrap();
    call.ruling().unwrap().asks()
}

/// The vault's set-up with every vendor's host replaced by a path on the receiver.
fn point_at(home: &Home, receiver: &Receiver) {
    let toml = export(home).replace("\"https://*.", "\"https://");
    let toml = toml.replace("\"https://", &format!("\"{}/", receiver.url()));
    let ca = std::fs::read_to_string(receiver.ca_file().unwrap()).unwrap();
    let toml = toml.replace("kind = \"http\"", &format!("kind = \"http\"\nca = '''{ca}'''"));
    apply(home, &toml.replace("session-approval = \"ask\"", "session-approval = \"off\"")).ok();
    home.unlock();
}

fn basic(user: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{user}:{SECRET}")))
}

#[test]
fn every_file_is_a_preset_of_one_action_that_reads_freely_over_https() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../blueprint/presets");
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), preset::names().count());
    let manual = include_str!("../../../../docs/reference/presets.md");
    for name in preset::names() {
        let preset = preset::named(name).unwrap();
        let ([action], [(_, hint)]) = (&preset.actions[..], &preset.secrets[..]) else {
            panic!("{name}")
        };
        assert!(action.name.as_str() == name && !hint.is_empty() && !preset.about.is_empty());
        assert!(action.places().iter().all(|url| url.starts_with("https://")), "{name}");
        assert!(preset.example().is_none_or(|path| !asks(name, json!({"path": path}))), "{name}");
        assert!(manual.contains(&format!("| `{name}` |")), "{name}");
        assert_eq!(action.dead_rules(), [], "{name}");
        for method in ["POST", "PUT", "PATCH", "DELETE"].iter().filter(|_| name != "gitlab-git") {
            assert!(asks(name, json!({"method": method, "path": "/v1/things/1"})), "{name}");
        }
    }
}

#[test]
fn a_graphql_query_is_free_and_a_mutation_or_what_does_not_parse_asks() {
    for name in ["github", "gitlab", "linear"] {
        let asks = |query: &str| asks(name, json!({"path": "/graphql", "body": {"query": query}}));
        assert!(!asks("query { viewer { mutation } }"), "{name}");
        assert!(asks("mutation { deleteIssue(id: 1) { id } }") && asks("query { a"), "{name}");
        assert_eq!(asks("{ project { accessToken } }"), name != "github", "{name}");
    }
}

#[test]
fn each_preset_sends_the_token_as_its_vendor_wants_it() {
    let (home, receiver) = (Home::initialized(), Receiver::tls());
    home.set_secret("token", SECRET);
    for name in preset::names() {
        let url = ["--url", "https://git.test"];
        let url: &[&str] = if preset::named(name).unwrap().needs_url() { &url } else { &[] };
        home.owner(&["action", "add", name, "--secret", "token"])
            .args(url)
            .ok()
            .says("already had");
    }
    point_at(&home, &receiver);
    let mut agent = home.agent();
    for name in preset::names() {
        let (header, value) = match name {
            "github" | "gitea" | "forgejo" => ("authorization", basic("x-access-token")),
            "gitlab-git" => ("authorization", basic("oauth2")),
            "gitlab" => ("private-token", SECRET.into()),
            "anthropic" => ("x-api-key", SECRET.into()),
            "gemini" => ("x-goog-api-key", SECRET.into()),
            "brave" => ("x-subscription-token", SECRET.into()),
            "linear" => ("authorization", SECRET.into()),
            _ => ("authorization", format!("Bearer {SECRET}")),
        };
        let path = match name {
            "linear" => "/graphql?query=%7Ba%7D",
            "slack" => "/auth.test",
            _ => "/a",
        };
        agent.http(json!({"action": name, "path": path})).ok();
        let request = receiver.requests().pop().unwrap();
        assert_eq!(request.header(header), Some(&*value), "{name}");
        let versioned = request.header(&format!("{name}-version")).is_some();
        assert_eq!(versioned, matches!(name, "anthropic" | "notion"), "{name}");
    }
}

#[test]
fn github_takes_a_path_alone_and_serves_git_whose_push_asks() {
    let home = Home::initialized();
    let root = home.scratch("");
    let receiver =
        Receiver::tls().answering(move |request| match request.target.contains(".git/") {
            true => crate::run::git::backend(&root, request),
            false => Reply::ok(),
        });
    home.owner(&["action", "add", "github"]).stdin(SECRET).ok();
    point_at(&home, &receiver);
    home.agent().http(json!({"path": "/user"})).ok();
    assert_eq!(receiver.paths(), ["/api.github.com/user"]);

    let script = format!(
        "git init -q --bare github.com/o/r.git && git clone -q {}/github.com/o/r.git one && cd one &&
         head -c 3M /dev/urandom >large && git add large &&
         git -c user.name=A -c user.email=a@example.com commit -qm large && echo $GH_TOKEN &&
         git push -q origin HEAD",
        receiver.url()
    );
    let run = with_tools(home.sp(&["run", "--", "sh", "-c", &script]));
    let mut run = run.env("HOME", home.scratch("")).current_dir(home.scratch("")).spawn();
    let card = home.card("call");
    assert!(card["summary"].as_str().unwrap().contains("a git push: create"), "{card}");
    assert!(!receiver.paths().iter().any(|path| path.ends_with("/git-receive-pack")));
    home.approve(&card);
    assert!(run.wait().exits(0).stdout.starts_with("ghp_sealpointplaceholder"));
    let login = basic("x-access-token");
    assert!(receiver.requests().iter().all(|sent| sent.header("authorization") == Some(&login)));
}

#[test]
fn adding_a_preset_says_where_the_token_is_and_takes_a_name_and_rules() {
    let home = Home::initialized();
    let listed = home.sp(&["action", "presets", "--json"]).ok().json_lines();
    assert!(
        listed
            .iter()
            .map(|row| &row["name"])
            .eq(preset::names().map(Value::from).collect::<Vec<_>>().iter())
    );
    let mut terminal = home.sp(&["action", "add", "github"]).in_terminal();
    terminal.enter_hidden("Passphrase", PASSPHRASE).expect("github.com/settings/tokens");
    terminal.enter_hidden("Value of GITHUB_TOKEN", SECRET).expect("sp action test github /user");
    assert_eq!(terminal.wait(), Some(0));
    home.owner(&["action", "add", "github"]).exits(1).says("--name");

    let flags = ["--name", "work", "--secret", "WORK", "--allow", "GET /**", "--deny", "* /user"];
    home.owner(&["action", "add", "github"]).args(&flags).stdin("another").ok();
    let work = home.owner(&["action", "show", "work", "--json"]).ok().json();
    assert_eq!(
        (&work["secrets"], &work["rules"]["allow"]),
        (&json!(["WORK"]), &json!(["GET /**"]))
    );
    assert_eq!(
        (&work["rules"]["deny"][0], &work["rules"]["confirm"][0]),
        (&json!("* /user"), &json!("DELETE /**"))
    );

    let misplaced = ["action", "add", "--deny", "* /**", "http", "a", "--url", "https://a.test"];
    home.owner(&misplaced).exits(2).says("flags after it");
    home.owner(&["action", "add", "githb"]).exits(2).says("'github'");
}
