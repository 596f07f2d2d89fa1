//! The target file, which says how to drive any gateway.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use sealpoint_core::limits::{DRILL_TARGET_BYTES, KIB};
use sealpoint_core::name::Invalid;
use sealpoint_core::time::Span;
use sealpoint_core::{pasted, text};
use sealpoint_os::file;
use toml_edit::{Document, Item};

use crate::gateway::{Asks, Client};

/// The steps that a person can do.
const BY_HAND: [&str; 6] = ["setup", "teardown", "lock", "unlock", "restart", "approve"];
const QUERIES: [&str; 4] = ["is_locked", "verify", "approvals", "journal"];
const OTHER_KEYS: &str = "mcp, agent, window, tool, arguments, asks";
pub const ARGUMENTS: &str = r#"{"path": "/replay-test/{id}", "headers": {"X-Replay-Test-Id": "{id}"}, "body": {"request_id": "{id}"}}"#;

#[derive(Debug)]
pub struct Target {
    pub file: PathBuf,
    pub folder: PathBuf,
    pub client: Client,
    pub steps: BTreeMap<&'static str, Step>,
    pub window: Span,
    pub tool: String,
    pub arguments: String,
    pub asks: Asks,
}

#[derive(Clone, Debug)]
pub enum Step {
    Run(Vec<String>),
    Ask,
}

/// What is wrong, and at which bytes of the file.
type Fault = (Option<Range<usize>>, String);

impl Target {
    pub fn read(file: &Path) -> Result<Self, Invalid> {
        let wrong = |cause: String| Invalid(format!("{}: {cause}", file.display()));
        let unread = |error| wrong(format!("can't be read: {error}"));
        let bytes = file::start_of(file, DRILL_TARGET_BYTES + 1).map_err(unread)?;
        let whole = std::path::absolute(file).map_err(unread)?;
        if bytes.len() > DRILL_TARGET_BYTES {
            let most = DRILL_TARGET_BYTES / KIB;
            return Err(wrong(format!("a target file has {most} KiB at most")));
        }
        let on = |line: usize, cause: &str| wrong(format!("line {line}: {cause}"));
        let source =
            text::decode(&bytes).map_err(|line| on(line, "this is not UTF-8; save it so"))?;
        let source = pasted::toml(&source).map_err(|(line, cause)| on(line, cause))?;
        let line = |at: usize| source.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
        Self::parse(&source, whole).map_err(|(span, cause)| match span {
            Some(span) => on(line(span.start), &cause),
            None => wrong(cause),
        })
    }

    fn parse(source: &str, file: PathBuf) -> Result<Self, Fault> {
        let document =
            Document::parse(source).map_err(|error| (error.span(), error.message().to_owned()))?;
        let (mut client, mut window, mut steps) = (None, None, BTreeMap::new());
        let (mut tool, mut arguments) = ("http_request".to_owned(), ARGUMENTS.to_owned());
        let mut asks = Asks::default();
        for (key, item) in document.iter() {
            let mut take = || match key {
                "mcp" | "agent" if client.is_some() => {
                    Err("give `mcp` or `agent`, not both".into())
                }
                "mcp" => words(item).map(|words| client = Some(Client::Mcp(words))),
                "agent" => prompted(words(item)?).map(|words| client = Some(Client::Agent(words))),
                "window" => {
                    let span = string(item, "\"30s\"")?.parse();
                    span.map(|span| window = Some(span)).map_err(|Invalid(cause)| cause)
                }
                "tool" => string(item, "\"http_request\"").map(|name| tool = name.to_owned()),
                "arguments" => template(item).map(|json| arguments = json),
                "asks" => kinds(item).map(|kinds| asks = kinds),
                _ => step(key, item).map(|(name, step)| drop(steps.insert(name, step))),
            };
            let span = document.key(key).and_then(|key| key.span()).or(item.span());
            take().map_err(|cause| (span, format!("{}: {cause}", text::quoted(key))))?;
        }

        let missing = |what: &str| (None, format!("{what}; add it"));
        let client =
            client.ok_or_else(|| missing("no `mcp` or `agent` command reaches the gateway"))?;
        if let Some(name) = ["lock", "unlock"].iter().find(|name| !steps.contains_key(*name)) {
            return Err(missing(&format!("`{name}` is missing, a command or \"ask\"")));
        }
        let window = window.ok_or_else(|| {
            missing("`window` is missing, a time like \"30s\" that outlasts every retry timer")
        })?;
        if (asks.session || asks.call)
            && !["approvals", "approve"].iter().all(|s| steps.contains_key(s))
        {
            return Err(missing("`asks` needs both an `approvals` and an `approve` command"));
        }
        let folder = file.parent().unwrap_or(&file).to_owned();
        Ok(Self { file, folder, client, steps, window, tool, arguments, asks })
    }
}

fn string<'a>(item: &'a Item, example: &str) -> Result<&'a str, String> {
    let given = item.as_str().filter(|given| !given.trim().is_empty());
    given.ok_or_else(|| format!("this must be a string, such as {example}"))
}

fn strings(item: &Item) -> Option<Vec<String>> {
    item.as_array()?.iter().map(|word| word.as_str().map(str::to_owned)).collect()
}

fn words(item: &Item) -> Result<Vec<String>, String> {
    let words = strings(item).filter(|words| words.first().is_some_and(|first| !first.is_empty()));
    words
        .ok_or_else(|| "a command is a list of strings, such as [\"program\", \"argument\"]".into())
}

fn prompted(words: Vec<String>) -> Result<Vec<String>, String> {
    let has_prompt = words.iter().any(|word| word.contains("{prompt}") || word.contains("{id}"));
    if has_prompt { Ok(words) } else { Err("one of its words must hold {prompt}".into()) }
}

fn template(item: &Item) -> Result<String, String> {
    let json = string(item, "'{\"path\": \"/replay-test/{id}\"}'")?;
    match serde_json::from_str(json) {
        Err(error) => Err(format!("this is not JSON: {error} of the string")),
        Ok(serde_json::Value::Object(_)) if json.contains("{id}") => Ok(json.to_owned()),
        Ok(_) => Err("this must be a JSON object with {id} in it, by which a call is known".into()),
    }
}

fn kinds(item: &Item) -> Result<Asks, String> {
    let known = |kind: &String| matches!(kind.as_str(), "session" | "call");
    let kinds = strings(item).filter(|kinds| kinds.iter().all(known));
    let kinds = kinds.ok_or("this is a list of \"session\" and \"call\"")?;
    let has = |kind: &str| kinds.iter().any(|own| own == kind);
    Ok(Asks { session: has("session"), call: has("call") })
}

fn step(key: &str, item: &Item) -> Result<(&'static str, Step), String> {
    let commands = [&BY_HAND[..], &QUERIES].concat();
    let Some(name) = commands.iter().copied().find(|name| *name == key) else {
        return Err(format!("no such key; the keys are {OTHER_KEYS}, {}", commands.join(", ")));
    };
    let asks = item.as_str() == Some("ask") || strings(item).is_some_and(|words| words == ["ask"]);
    match (asks, BY_HAND.contains(&name)) {
        (true, true) => Ok((name, Step::Ask)),
        (true, false) => Err("a person can't stand in for this command; leave it out".into()),
        (false, true) => match words(item) {
            Ok(words) => Ok((name, Step::Run(words))),
            Err(cause) => Err(format!("{cause}, or \"ask\" to have a person do it")),
        },
        (false, false) => Ok((name, Step::Run(words(item)?))),
    }
}
