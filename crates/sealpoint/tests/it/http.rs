//! HTTP actions, as the agent, the target and the owner each see them.

mod commands;
mod failures;
mod files;
mod redaction;
mod replies;
mod requests;
mod rules;
mod unframed;

use sealpoint_testkit::{Home, Output, Receiver, with_tools};

/// An open vault whose action `api` on `receiver` has been edited with `flags`.
fn open_with(receiver: &Receiver, flags: &[&str]) -> Home {
    let home = Home::open(receiver);
    edit(&home, flags);
    home
}

#[track_caller]
fn edit(home: &Home, flags: &[&str]) {
    home.owner(&["action", "edit", "api"]).args(flags).ok();
}

/// What curl makes of `path` under `sp run`.
fn curl(home: &Home, receiver: &Receiver, path: &str) -> Output {
    with_tools(home.sp(&["run", "--", "curl", "-sS"])).arg(receiver.url() + path).output()
}
