//! Issuers that stray from the specifications, and the parameters that settle each.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use sealpoint_testkit::{Receiver, Reply};
use serde_json::json;

use super::issuer::{AN_INSTANT, Issuer, field, paste};
use super::{open_home, params, ran};
use crate::blueprint::{apply, export};

#[test]
fn an_issuer_like_entra_is_settled_by_the_parameters_that_the_errors_name() {
    let (issuer, home) = (Issuer::start(), open_home());
    let shared = format!("{}/{{tenantid}}/v2.0", issuer.url);
    issuer.state().metadata["issuer"] = json!(shared);
    issuer.state().metadata["code_challenge_methods_supported"] = json!(null);
    issuer.state().metadata["cloud_instance_name"] = json!("id.test");
    issuer.state().life = AN_INSTANT;
    let named = format!("issuer={shared}");
    let all =
        ["client_id=mine", "scope=offline_access", named.as_str(), "pkce=assume", "resource="];
    let add = |count: usize| issuer.add(&home).args(&params(&all[..count]));
    let answer = |page: &str| format!("{}/7f-1/v2.0", issuer.callback(page));

    paste(add(2), answer).exits(1).says(&format!("--auth-param '{named}'"));
    paste(add(3), answer).exits(1).says("--auth-param pkce=assume").says("other parameters");
    let error = "error=invalid_request&error_description=AADSTS901002";
    let at_callback = paste(add(4), |page| answer(page).replace("code=the-code", error));
    at_callback.exits(1).says("leave that out with an empty --auth-param resource=");
    for (error, advice) in [
        ("AADSTS9010010: no match", "leave that out with an empty --auth-param resource="),
        ("AADSTS50011: no match", "as in --auth-param redirect_uri="),
    ] {
        let error = json!({"error": "invalid_request", "error_description": error});
        issuer.state().outage = Some(Reply::status(400).body(error.to_string()));
        paste(add(4), answer).exits(1).says(advice);
    }
    issuer.state().outage = None;
    let elsewhere = paste(add(5), |page| answer(page).replace("/7f-1/", "/a/b/"));
    elsewhere.exits(1).says("not from the issuer");

    let before = issuer.grants().len();
    let added = paste(add(5), |page| {
        assert!(!page.contains("resource") && !page.contains("prompt"), "{page}");
        assert_eq!(field(page, "code_challenge_method"), "S256");
        answer(page)
    });
    added.exits(0);
    let toml = export(&home);
    assert!(all.iter().all(|param| toml.contains(&format!("\"{param}\""))), "{toml}");
    apply(&home, &toml).arg("--check").ok();
    ran(&home.agent().call("crm__run", json!({"n": 1})));
    let grants = issuer.grants().split_off(before);
    assert_eq!(field(&grants[1], "grant_type"), "refresh_token");
    assert!(grants.iter().all(|grant| !grant.contains("resource")), "{grants:?}");

    // The server's own name for itself no longer counts once the owner has given one.
    issuer.state().resource["resource"] = json!("api://other");
    apply(&home, &toml.replace("resource=", "resource=api://crm")).ok().says("sp action login");
    let login = || home.owner(&["action", "login", "crm"]);
    paste(login(), answer).exits(0);
    ran(&home.agent().call("crm__run", json!({"n": 2})));
    let grants = issuer.grants().split_off(before + grants.len());
    assert!(grants.iter().all(|grant| field(grant, "resource") == "api://crm"), "{grants:?}");

    issuer.state().metadata["code_challenge_methods_supported"] = json!(["plain"]);
    paste(login(), answer).exits(1).says("does not offer PKCE");
}

#[test]
fn metadata_that_claims_the_owners_issuer_does_not_draw_the_client_secret_elsewhere() {
    let (server, real, home) = (Issuer::start(), Issuer::start(), open_home());
    let silent = Receiver::http().answering(|_| Reply::status(404));
    home.set_secret("client", "client-secret-5e1f77c2");
    let log_in = |claimed: &str, flags: &[&str]| {
        server.state().metadata["issuer"] = json!(claimed);
        let named = format!("issuer={claimed}");
        let add = server.add(&home).args(flags).args(&params(&["client_id=mine", &named]));
        paste(add, |page| server.callback(page).replace(&server.url, claimed))
    };
    let secret = ["--secret", "client"];
    log_in(&silent.url(), &secret).exits(1).says("client secret would go to");
    // The issuer's own metadata counts instead. The test server doesn't know that issuer's tokens.
    log_in(&real.url, &secret).exits(1);
    assert_eq!((server.grants().len(), real.grants().len()), (0, 1));

    // As at Atlassian, where the name differs only in its path.
    log_in(&format!("{}/other", server.url), &secret).exits(0);
    home.owner(&["action", "rm", "crm"]).ok();
    log_in(&silent.url(), &[]).exits(0);
}

#[test]
fn a_redirect_uri_is_sent_as_written_and_heard_on_each_address_of_its_host() {
    let (issuer, home) = (Issuer::start(), open_home());
    issuer.log_in(issuer.add(&home)).exits(0);
    let edit = |given: &[&str]| home.owner(&["action", "edit", "crm"]).args(&params(given));
    let login = || home.owner(&["action", "login", "crm"]);
    edit(&["redirect_uri=https://app.example.com/callback"]).exits(2).says("loopback");
    edit(&["redirect_uri=http://localhost:1", "redirect_port=2"]).exits(2).says("another port");
    edit(&["pkce=off"]).exits(2).says("assume");

    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    let cases =
        [("localhost", "127.0.0.1", ""), ("localhost", "[::1]", "/A/b"), ("[::1]", "[::1]", "/")];
    for (host, address, path) in cases.into_iter().take(if has_ipv6 { 3 } else { 1 }) {
        edit(&[&format!("redirect_uri=http://{host}{path}")]).ok();
        let done = paste(login(), |page| {
            let uri = field(page, "redirect_uri").replace("%5B", "[").replace("%5D", "]");
            let port = uri.strip_prefix(&format!("http://{host}:")).unwrap().strip_suffix(path);
            let port: u16 = port.unwrap().parse().unwrap();
            let callback = issuer.callback(page);
            let query = callback.split_once('?').unwrap().1;
            let mut stream = TcpStream::connect(format!("{address}:{port}")).unwrap();
            write!(stream, "GET /?{query} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n").unwrap();
            stream.read_to_string(&mut String::new()).unwrap();
            String::new()
        });
        done.exits(0);
    }

    // Whoever holds one of the addresses would get the code.
    let taken = TcpListener::bind(if has_ipv6 { "[::1]:0" } else { "127.0.0.1:0" }).unwrap();
    let uri = format!("http://localhost:{}/back", taken.local_addr().unwrap().port());
    edit(&[&format!("redirect_uri={uri}")]).ok();
    issuer.log_in(login()).exits(1).says(&format!("can't listen for the browser at {uri}"));
}
