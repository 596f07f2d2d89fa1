//! Shows a page in the owner's browser.

use std::process::{Command, Stdio};

use crate::output::say;

/// `url` must start with a scheme that has been checked. No shell sees it.
pub fn open(url: &str) {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let desktop = set("DISPLAY").or(set("WAYLAND_DISPLAY")).map(|_| "xdg-open".into());
    let Some(program) = set("BROWSER").or(desktop) else { return };
    let mut command = Command::new(program);
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if let Err(why) = command.spawn() {
        say(&format!("The browser could not be started ({why}), so open the page yourself."));
    }
}
