//! `sp rules`: what an action's rules would decide.

mod draft;
mod missing;
mod past;
mod rebuild;
mod suggest;
mod test;

use sealpoint_client::trial::tool_call;
use sealpoint_core::action::Target;
use sealpoint_core::http::HttpTarget;
use sealpoint_core::name::{ActionName, ProfileName};
use sealpoint_core::rules::{Checked, Decision};
use serde_json::json;

use crate::action::stored;
use crate::{Context, Done, Failure, Owner, output};

#[derive(clap::Subcommand)]
pub enum RulesCommand {
    /// Say whether a call would be allowed, confirmed or denied, and by which rule; sends nothing
    Check(Check),
    /// List the past calls that an export would decide otherwise, and exit 1 if there are any
    Test(test::Test),
    /// Print the narrowest --allow flags that cover an action's past calls
    Suggest(suggest::Suggest),
}

#[derive(clap::Args)]
pub struct Check {
    action: ActionName,
    /// A path under the action's first base URL, a whole URL, a command, or a tool's name
    what: String,
    /// POST with a body and GET without, unless given here or before the path
    #[arg(long)]
    method: Option<String>,
    /// The request's body, the command's standard input, or the tool's arguments
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
    /// Judge it as a call of a session with this profile
    #[arg(long, value_name = "NAME")]
    profile: Option<ProfileName>,
}

impl RulesCommand {
    pub fn run(self, cx: &Context) -> Done {
        let check = match self {
            Self::Check(check) => check,
            Self::Test(test) => return test.run(cx),
            Self::Suggest(suggest) => return suggest.run(cx),
        };
        let checked = check.ask(cx).map_err(Failure::could_not_run)?;
        let line = format!("{}: {}", checked.decision, checked.reason);
        output::report(cx, json!(checked), [line])?;
        if checked.decision == Decision::Deny { Err(Failure::silent(1)) } else { Ok(()) }
    }
}

impl Check {
    fn ask(self, cx: &Context) -> Done<Checked> {
        let Self { action, mut what, mut method, body, profile } = self;
        let owner = Owner::prove(cx, "rules check")?;
        if let Target::Http(target) = &stored(&owner.vault, &action)?.target {
            // Cards, the journal and rules all write a call as `METHOD PATH`.
            if let Some((first, rest)) = what.split_once(' ')
                && first.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
            {
                if method.replace(first.to_owned()).is_some() {
                    return Err(usage!("give the method once: before the path, or with --method"));
                }
                what = rest.trim().to_owned();
            }
            what = without_base(target, what);
        } else if method.is_some() {
            return Err(usage!("--method is for an HTTP action; leave it out"));
        }
        let (tool, arguments) = tool_call(&owner.vault, &action, Some(what), method, body)?;
        Ok(owner.client.check(tool, &arguments, profile)?)
    }
}

/// The journal shows a path with the base's path before it, and a call's path counts from the base.
fn without_base(target: &HttpTarget, path: String) -> String {
    let base = target.urls.first().map(|base| base.path().to_string()).unwrap_or_default();
    let is_below = |rest: &&str| rest.is_empty() || rest.starts_with(['/', '?']);
    let Some(rest) = path.strip_prefix(&base).filter(is_below).filter(|_| !base.is_empty()) else {
        return path;
    };
    output::warn(&format!(
        "{base} is taken for the base URL's own path; if the call repeats it, give the whole URL"
    ));
    if rest.starts_with('/') { rest.to_owned() } else { format!("/{rest}") }
}
