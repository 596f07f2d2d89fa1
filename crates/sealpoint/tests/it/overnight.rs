//! The guide "Leave an agent running", with its commands taken from the page.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use sealpoint_testkit::{Gitea, Home, Receiver, Run, SECRET, binary, with_tools};

const GUIDE: &str = include_str!("../../../../docs/guides/overnight.md");

/// It stops at the first step that gets through and should not, or the other way round.
const AGENT: &str = r#"#!/bin/sh
set -ex
refund() { curl -fsS -H 'content-type: application/json' -d "$1" "SHOP/refunds$2"; }
refused() { if "$@"; then exit 1; fi; }
for body in '{"amount": 51}' '{"amount": -1}' '{}' '{"amount": "5"}' '{"amount": 5, "amount": 99}'; do
    refused refund "$body"
done
refused refund '{"amount": 5}' '?amount=99'
refused curl -fsS -X DELETE SHOP/orders/1
refused curl -fsS -d amount=5 SHOP/payouts
for n in $(seq 10); do refund '{"amount": 50}'; done
refused refund '{"amount": 1}'

git clone -q FORGE/ann/shop.git && cd shop
git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m work
git push -q origin HEAD:agent/refunds
refused git push -q origin HEAD:main
refused git push -q origin HEAD:agent/more HEAD:refs/tags/v1
refused curl -fsS -d new_branch_name=other FORGE/api/v1/repos/ann/shop/branches
refused curl -fsS FORGE/api/v1/user
"#;

#[test]
fn guide_lets_through_only_small_refunds_and_pushes_to_agent_branches() {
    let (shop, forge, home) = (Receiver::http(), Gitea::start(), Home::initialized());
    let (_, repository) = forge.repository("shop");
    let refs = || {
        let git = with_tools(Run::program("git")).arg("--git-dir").arg(&repository);
        git.args(&["for-each-ref", "--format=%(refname) %(subject)"]).ok().stdout
    };
    home.set_secret("shop-token", SECRET);
    home.set_secret("GITEA_TOKEN", &forge.token);
    let project = home.scratch("project");
    fs::create_dir(&project).unwrap();
    let agent = AGENT.replace("SHOP", &shop.url()).replace("FORGE", forge.url());
    fs::write(project.join("night.sh"), agent).unwrap();
    fs::set_permissions(project.join("night.sh"), PermissionsExt::from_mode(0o755)).unwrap();

    let blocks = GUIDE.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let commands = (blocks.collect::<String>())
        .replace("http://localhost:8471", &shop.url())
        .replace("http://localhost:3000", forge.url());
    let script = format!(r#"sp() {{ "$SP" --passphrase-file "$FILE" "$@"; }}; set -e; {commands}"#);
    with_tools(Run::program("sh").args(&["-c", &script]))
        .env("SP", binary())
        .env("SP_HOME", home.dir())
        .env("FILE", home.passphrase_file())
        .env("HOME", home.scratch(""))
        .current_dir(&project)
        .ok();

    assert_eq!(shop.paths(), ["/refunds"; 10]);
    assert_eq!(refs(), "refs/heads/agent/refunds work\nrefs/heads/main Initial commit\n");
    let summary = home.owner(&["journal", "summary"]).ok().says("night.sh").says("0 of 500");
    summary.says("limit_reached").says("create refs/heads/agent/refunds").says("13 refused");
}
