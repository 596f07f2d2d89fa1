//! HTTP actions, as the agent, the target and the owner each see them.

mod commands;
mod failures;
mod replies;
mod requests;
mod rules;

use sealpoint_testkit::{Home, Receiver};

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
