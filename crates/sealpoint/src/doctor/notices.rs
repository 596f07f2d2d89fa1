//! Whether the latest notice to the `notify-url` failed.

use sealpoint_store::Home;

use super::Check;

pub fn check(home: &Home) -> Option<Check> {
    let daemon = crate::cli::local(home.clone()).daemon().ok()??;
    let time = daemon.status().ok()?.notice_failed?;
    let message = format!("The latest notice to the notify-url failed, at {time}.");
    Some(Check::problem("notices", message, "Run `sp config test-notice`, which tells why."))
}
