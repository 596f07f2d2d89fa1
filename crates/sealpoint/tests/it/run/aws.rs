//! The AWS CLI, with placeholders for its keys.

use sealpoint_testkit::{Home, Receiver, Reply, Run, SECRET, eventually};
use serde_json::Value;

use super::{Shell, repository};

const AWS: &str = "AWS_EC2_METADATA_DISABLED=true $CLIENTS/aws/.venv/bin/aws --region us-east-1";

fn home_for(url: &str, id: &str, key: &str, flags: &[&str]) -> Home {
    let home = Home::initialized();
    home.configure("session-approval", "off");
    let id = format!("access_key_id={id}");
    (home.owner(&[
        "action", "add", "http", "s3", "--url", url, "--auth", "sigv4", "--secret", "key",
    ]))
    .args(&["--auth-param", &id, "--auth-param", "region=us-east-1", "--auth-param", "service=s3"])
    .args(&["--placeholder", "AWS_ACCESS_KEY_ID=AKIA", "--placeholder", "AWS_SECRET_ACCESS_KEY"])
    .args(flags)
    .stdin(key)
    .ok();
    home.unlock();
    home
}

#[test]
fn upload_passes_motos_signature_check_and_comes_back_whole() {
    let folder = repository("tests/clients/credentials");
    let moto = Run::program(folder.join(".venv/bin/python")).arg(folder.join("aws.py")).spawn();
    let facts: Value = eventually("moto", || serde_json::from_str(&moto.stdout()).ok());
    let [url, id, key] = ["url", "id", "key"].map(|field| facts[field].as_str().unwrap());
    let home = home_for(url, id, key, &[]);
    let (mut shell, aws) = (Shell::start(&home, &[]), format!("{AWS} --endpoint-url {url}"));
    shell.ok(&format!(
        "seq 300000 > up && {aws} s3 mb s3://bucket && {aws} s3 cp up s3://bucket/up"
    ));
    shell.ok(&format!("{aws} s3 cp s3://bucket/up down && cmp up down"));
    assert!(!shell.ok("env").contains(key));
}

#[test]
fn upload_over_tls_keeps_its_framing_and_while_locked_fails_once() {
    // The CLI takes a body that is not XML for an error, whatever the status.
    let receiver = Receiver::tls().answering(|_| Reply::text(""));
    let ca = receiver.ca_file().unwrap().to_str().unwrap();
    let home = home_for(&receiver.url(), "AKIDREAL", SECRET, &["--ca", ca]);
    let mut shell = Shell::start(&home, &[]);
    let upload =
        |key| format!("{AWS} --endpoint-url {} s3 cp up s3://bucket/{key}", receiver.url());
    shell.ok("seq 100000 > up");
    home.lock();
    shell.fails(&upload("locked"), "vault_locked");
    home.unlock();
    shell.ok(&upload("fresh"));

    let request = receiver.only();
    assert_eq!(request.target, "/bucket/fresh");
    assert!(request.header("authorization").unwrap().contains("Credential=AKIDREAL/"));
    assert_eq!(request.header("x-amz-content-sha256"), Some("STREAMING-UNSIGNED-PAYLOAD-TRAILER"));
    assert_eq!(home.journal("activity").len(), 2);
}
