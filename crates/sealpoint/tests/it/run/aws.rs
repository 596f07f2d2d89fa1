//! The AWS CLI, with placeholders for its keys.

use sealpoint_testkit::{Home, Receiver, Reply, Run, SECRET, eventually};
use serde_json::Value;

use super::{Shell, repository};

const AWS: &str = "AWS_EC2_METADATA_DISABLED=true $CLIENTS/aws/.venv/bin/aws --region us-east-1";
const CURL: &str = "curl -sS --fail-with-body";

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

    for (data, trailer) in [("hello".to_owned(), false), ("0123456789".repeat(70_000), true)] {
        std::fs::write(shell.folder.join("chunks"), signed_chunks(&data, trailer)).unwrap();
        let (length, kind) = (data.len(), if trailer { "-TRAILER" } else { "" });
        let put = format!(
            "{CURL} -T chunks -H 'Content-Encoding: aws-chunked' {url}/bucket/chunks \
             -H 'X-Amz-Decoded-Content-Length: {length}' \
             -H 'X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD{kind}'"
        );
        shell.ok(&put);
        assert!(shell.ok(&format!("{CURL} {url}/bucket/chunks")) == data);
        shell.fails(&format!("echo plain > chunks; {put}"), "not in the signed chunks");
    }

    // The CLI checks the stored bytes against their checksum.
    shell.ok(&format!(
        "gzip < up > up.gz && {aws} s3 cp --content-encoding gzip up.gz s3://bucket/gz && \
         {aws} s3 cp s3://bucket/gz down.gz && cmp up.gz down.gz"
    ));
    shell.ok(&format!("{CURL} \"$({aws} s3 presign s3://bucket/up)\" | cmp - up"));

    let id = format!("access_key_id={id}");
    (home.owner(&["action", "edit", "s3", "--auth-param", &id]))
        .args(&["--auth-param", "region=us-east-1", "--auth-param", "service=dynamodb"])
        .ok();
    let listed = shell.ok(&format!(
        "printf '{{%600000s}}' '' > long && {CURL} --data-binary @long {url} \
         -H 'Content-Type: application/x-amz-json-1.0' -H 'X-Amz-Target: DynamoDB_20120810.ListTables'"
    ));
    assert!(listed.contains("TableNames"), "{listed}");
}

/// `data` as an SDK frames it, with signatures that are worth as little as a placeholder's.
fn signed_chunks(data: &str, trailer: bool) -> String {
    let signature = "0".repeat(64);
    let line = |size: usize| format!("{size:x};chunk-signature={signature}\r\n");
    let chunk = |it: &[u8]| format!("{}{}\r\n", line(it.len()), str::from_utf8(it).unwrap());
    let chunks: String = data.as_bytes().chunks(100_000).map(chunk).collect();
    let trailers =
        format!("x-amz-checksum-crc32:AAAAAA==\r\nx-amz-trailer-signature:{signature}\r\n");
    format!("{chunks}{}{}\r\n", line(0), if trailer { &trailers } else { "" })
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
