//! A replica's writes have a deadline, and so take another way to the kernel. That one which is held up
//! writes nothing is tested in `sealpoint-os`.

use sealpoint_testkit::{Home, Postgres, Receiver};
use serde_json::json;

use crate::upstream::Counting;

#[test]
fn a_call_that_takes_many_writes_arrives_whole_from_a_replica() {
    let (receiver, db) = (Receiver::tls(), Postgres::start());
    let home = Home::open(&receiver);
    let server = Counting::add(&home, "local", &[]);
    home.join(&db.url());
    home.unlock();

    let text = (0..40_000).map(|number| number.to_string()).collect::<Vec<_>>().join(" ");
    let mut agent = home.agent();
    agent.http(json!({"action": "api", "method": "POST", "path": "/long", "body": text})).ok();
    assert!(receiver.only().text() == text);

    agent.call("local__work", json!({"text": text}));
    let heard = server.heard("tools/call");
    assert!(heard.len() == 1 && heard[0]["arguments"]["text"] == text.as_str());
}
