//! Real clients over TLS: each gets its access and no secret, and fails once while locked.

use sealpoint_testkit::{Home, Receiver, Reply};
use serde_json::json;

use super::{Shell, assert_fenced, bearer};

fn works_and_is_fenced(command: &str) {
    let receiver = Receiver::tls().answering(|request| {
        let echo = request.header("authorization");
        Reply::json(&json!({"username": echo, "choices": [{"message": {"content": echo}}]}))
    });
    let home = Home::open(&receiver);
    home.owner(&["action", "edit", "api", "--placeholder", "OPENAI_API_KEY=sk-"]).ok();
    let mut shell = Shell::start(&home, &[]);
    // `finish` looks for the secret in this, too.
    assert!(shell.ok("env; cat $SSL_CERT_FILE").contains("OPENAI_API_KEY=sk-"));
    let command = command.replace("PORT", &receiver.port().to_string());
    let said = shell.ok(&command);
    assert!(said.contains("Bearer [REDACTED]"), "{said}");
    assert_eq!(receiver.only().header("authorization"), Some(bearer().as_str()));

    assert_fenced(&home, &mut shell, &command);
    assert_eq!(receiver.requests().len(), 1);
    shell.ok(&command);
    assert_eq!(receiver.requests().len(), 2);
}

#[test]
fn curl_works_and_is_fenced() {
    works_and_is_fenced("curl -sS --fail-with-body --retry 2 -d x https://127.0.0.1:PORT/");
}

#[test]
fn python_requests_works_and_is_fenced() {
    works_and_is_fenced(
        "$CLIENTS/.venv/bin/python $CLIENTS/proxied.py requests https://127.0.0.1:PORT/",
    );
}

#[test]
fn openai_sdk_works_and_is_fenced() {
    works_and_is_fenced(
        "$CLIENTS/.venv/bin/python $CLIENTS/proxied.py openai https://127.0.0.1:PORT/v1",
    );
}

#[test]
fn npm_works_and_is_fenced() {
    works_and_is_fenced(
        "npm whoami --no-update-notifier --registry https://127.0.0.1:PORT --//127.0.0.1:PORT/:_authToken=none",
    );
}

#[test]
fn node_fetch_works_and_is_fenced() {
    works_and_is_fenced(
        "node --input-type=module -e 'const reply = await fetch(process.argv[1]);
            console.log(await reply.text()); process.exitCode = +!reply.ok' https://127.0.0.1:PORT/",
    );
}

fn s_client(shell: &Shell, receiver: &Receiver) -> String {
    format!(
        "login=${{HTTPS_PROXY%@*}}; openssl s_client -proxy 127.0.0.1:{} -proxy_user sp -proxy_pass pass:${{login##*:}} -connect 127.0.0.1:{}",
        shell.port,
        receiver.port()
    )
}

#[test]
fn certificates_pass_strict_verification() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    let mut shell = Shell::start(&home, &[]);
    shell.ok(&format!("{} | openssl x509 >leaf.pem", s_client(&shell, &receiver)));
    shell.ok("openssl verify -x509_strict -purpose sslserver -verify_ip 127.0.0.1 -CAfile $SSL_CERT_FILE leaf.pem");
}

#[test]
fn client_with_only_http2_fails_at_once_with_a_recorded_reason() {
    let receiver = Receiver::tls();
    let home = Home::open(&receiver);
    let mut shell = Shell::start(&home, &[]);
    shell.fails(&format!("{} -alpn h2", s_client(&shell, &receiver)), "no application protocol");
    home.row("activity", |row| row.to_string().contains("HTTP/2"));
    assert_eq!(receiver.connections(), 0);
}
