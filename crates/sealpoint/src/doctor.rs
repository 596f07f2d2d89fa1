//! `sp doctor`: finds what is wrong with a set-up, and says how to mend it. It changes nothing.

mod clients;
mod cluster;
mod exposure;
mod home;
mod kernel;
mod keys;
mod notices;
mod rules;
mod secrets;

use std::path::Path;

use sealpoint_setup::config::Config;
use serde::Serialize;
use serde_json::json;

use crate::{Context, Done, Failure, Owner, output, secret};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    /// Worth knowing, and no fault.
    Note,
    Problem,
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    status: Verdict,
    message: String,
    fix: Option<String>,
}

impl Check {
    fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { check, status: Verdict::Ok, message: message.into(), fix: None }
    }

    fn problem(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check, status: Verdict::Problem, message: message.into(), fix: Some(fix.into()) }
    }

    fn note(check: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Verdict::Note, ..Self::problem(check, message, fix) }
    }

    /// `found`, or one passing check if it is empty.
    fn all_or_ok(found: Vec<Self>, check: &'static str, message: &str) -> Vec<Self> {
        if found.is_empty() { vec![Self::ok(check, message)] } else { found }
    }
}

pub fn run(cx: &Context, asks: bool) -> Done {
    let configs = Config::all();
    let readable: Vec<_> = configs.iter().flatten().collect();
    let mut checks = vec![home::daemon(&cx.home)];
    // A daemon that does not answer is not waited for twice.
    if checks.iter().all(|check| check.status != Verdict::Problem) {
        checks.extend(home::server(&cx.home));
        checks.extend(notices::check(&cx.home));
    }
    checks.extend(cluster::check(&cx.home));
    checks.extend(home::disk(&cx.home));
    checks.extend(home::permissions(&cx.home));
    checks.extend(clients::check(&cx.home, &configs));
    checks.extend(exposure::passphrase_files(cx, &readable));
    checks.extend(keys::check(cx));
    checks.extend(exposure::tokens(&readable));
    checks.extend(in_vault(cx, asks));
    checks.extend(kernel::check(sealpoint_os::kernel::Features::probe()));

    let problems = checks.iter().filter(|check| check.status == Verdict::Problem).count();
    checks.iter().filter(|_| !cx.json).for_each(print);
    let said = match problems {
        0 => "Found nothing wrong.".into(),
        1 => "Found 1 problem.".into(),
        _ => format!("Found {problems} problems."),
    };
    output::done(cx, &said, json!({"ok": problems == 0, "checks": checks}))?;
    if problems == 0 { Ok(()) } else { Err(Failure::silent(1)) }
}

/// The checks that take the passphrase. It is asked for only if `asks`.
fn in_vault(cx: &Context, asks: bool) -> Vec<Check> {
    if cx.local().sealed().is_err() {
        return Vec::new();
    }
    if !asks && cx.passphrase_file.is_none() && cx.key.is_none() {
        return vec![rules::unchecked(), secrets::unchecked()];
    }
    match Owner::prove(cx, "doctor").and_then(|owner| secret::with_uses(cx, &owner)) {
        Ok(vault) => rules::check(&vault).into_iter().chain(secrets::check(&vault)).collect(),
        Err(why) => {
            let message = format!("The rules and secrets could not be read: {why}.");
            vec![Check::problem("rules", message, "Run `sp doctor --rules` again.")]
        }
    }
}

fn print(Check { check, status, message, fix }: &Check) {
    let status = match status {
        Verdict::Ok => "ok",
        Verdict::Note => "note",
        Verdict::Problem => "PROBLEM",
    };
    output::line(format!("{status:<9}{check:<13}{message}"));
    if let Some(fix) = fix {
        output::line(format!("{:22}{fix}", ""));
    }
}

/// A path as one word of a command that the user may paste.
fn word(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).unwrap_or_default().into_owned()
}
