//! Package managers and downloaders with no settings of their own, under `sp run` and in the sandbox.

use std::path::Path;

use sealpoint_testkit::{Home, Receiver, Reply, Request, with_tools};
use serde_json::json;

use super::{Shell, bearer, repository};

/// `command` prints `shown`, and each of its requests to `URL` gets the credential.
fn fetches(command: &str, shown: &str, answer: fn(&Request) -> Reply) {
    let receiver = Receiver::tls().answering(answer);
    let home = Home::open(&receiver);
    // Go takes no proxy for `localhost` itself or a loopback address.
    let url = receiver.url().replace("127.0.0.1", "api.localhost");
    home.owner(&["action", "edit", "api", "--url", &url, "--placeholder", "GH_TOKEN=ghp_"]).ok();
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap().to_owned();
    let folders = [repository("tests/clients"), repository("target/tools/conda"), toolchain];
    let folders = folders.map(|folder| folder.canonicalize().unwrap().display().to_string());
    let mut sandbox = vec!["--sandbox"];
    sandbox.extend(folders.iter().flat_map(|folder| ["--read", folder]));

    for flags in [vec!["--only-actions"], sandbox] {
        let (before, mut shell) = (receiver.requests().len(), Shell::start(&home, &flags));
        let [clients, conda, _] = &folders;
        shell.ok(&format!("CLIENTS='{clients}' PATH='{conda}/bin':$PATH"));
        shell.ok("export HOME=$(mktemp -d)");
        let said = shell.ok(&command.replace("URL", &url));
        assert!(said.contains(shown) && receiver.requests().len() > before, "{flags:?}: {said}");
        // The next shell would take this one's files for its own.
        std::fs::rename(&shell.folder, home.scratch(flags[0])).unwrap();
    }
    for request in receiver.requests() {
        assert_eq!(request.header("authorization"), Some(bearer().as_str()));
    }
}

#[test]
fn gh_calls_its_api() {
    let user = |_: &Request| Reply::json(&json!({"login": "octo"}));
    fetches("GH_NO_UPDATE_NOTIFIER=1 gh api URL/user --jq .login", "octo", user);
}

#[test]
fn wget_downloads() {
    fetches("wget -O- URL/file", "contents", |_| Reply::text("contents"));
}

#[test]
fn pip_on_python_3_13_reads_an_index() {
    // urllib checks certificates strictly there.
    let command = "python3.13 -c 'import urllib.request as it; it.urlopen(\"URL\")' &&
        python3.13 -m pip --disable-pip-version-check index versions --index-url URL/simple demo";
    fetches(command, "demo (1.2)", |_| {
        let page = r#"<a href="/demo-1.2-py3-none-any.whl">demo-1.2-py3-none-any.whl</a>"#;
        Reply::status(200).header("Content-Type", "text/html").body(page)
    });
}

#[test]
fn npm_reads_a_registry() {
    fetches("npm view --no-update-notifier --registry URL demo version", "1.2.0", |_| {
        let versions = json!({"1.2.0": {"name": "demo", "version": "1.2.0"}});
        Reply::json(
            &json!({"name": "demo", "dist-tags": {"latest": "1.2.0"}, "versions": versions}),
        )
    });
}

#[test]
fn cargo_searches_a_registry() {
    let command = format!("'{}' search --index sparse+URL/ demo", env!("CARGO"));
    fetches(&command, "1.2.0", |request| {
        let url = format!("https://{}", request.header("host").unwrap());
        let crates = json!([{"name": "demo", "max_version": "1.2.0"}]);
        Reply::json(&json!({"dl": url, "api": url, "crates": crates, "meta": {"total": 1}}))
    });
}

#[test]
fn go_asks_a_module_proxy() {
    let command = "GOPROXY=URL GOSUMDB=off go list -m example.test/demo@v1.2.0";
    fetches(command, "demo v1.2.0", |request| match request.target.ends_with(".info") {
        true => Reply::json(&json!({"Version": "v1.2.0"})),
        false => Reply::text("module example.test/demo\n"),
    });
}

#[test]
fn java_fetches_with_both_of_its_clients() {
    fetches("java $CLIENTS/Proxied.java URL/", "contents\ncontents", |_| Reply::text("contents"));
}

#[test]
fn maven_fetches_a_parent_project() {
    const PARENT: &str =
        "<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>";
    const START: &str = "<project><modelVersion>4.0.0</modelVersion>";
    let repository = "<repository><id>central</id><url>URL</url></repository>";
    let command = format!(
        "echo '{START}<parent>{PARENT}</parent><artifactId>demo</artifactId>
            <repositories>{repository}</repositories></project>' >pom.xml
        echo '<settings/>' >settings.xml
        mvn -B -s settings.xml -gs settings.xml -Dmaven.repo.local=$HOME/repository validate"
    );
    fetches(&command, "BUILD SUCCESS", |request| match request.target.ends_with(".pom") {
        true => Reply::text(&format!("{START}{PARENT}<packaging>pom</packaging></project>")),
        false => Reply::status(404),
    });
}

#[test]
fn java_keeps_its_options_and_earlier_roots_and_needs_the_runs_environment() {
    let (receiver, other) = (Receiver::http(), Receiver::tls());
    let home = Home::open(&receiver);
    let script = r#"java "$0" "$1" && ! SP_RUN_PROXY=another java "$0" "$2" &&
        curl -si --proxy "${HTTP_PROXY#*@}" "$2""#;
    let run = with_tools(home.sp(&["run", "--", "sh", "-c"]));
    let conda = repository("target/tools/conda/bin");
    let run = run.arg(format!("PATH=$PATH:'{}'; {script}", conda.display()));
    let run =
        run.arg(repository("tests/clients/Proxied.java")).args(&[&other.url(), &receiver.url()]);
    let run =
        run.env("SSL_CERT_FILE", other.ca_file().unwrap()).env("JAVA_TOOL_OPTIONS", "-Dmine=1");
    run.ok().says("-Dmine=1 -Dhttp").says("response code: 407").says("HTTP/1.1 407");
    assert_eq!((other.requests().len(), receiver.connections()), (2, 0));
}
