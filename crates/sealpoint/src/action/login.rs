//! `sp action login`: sends the owner to the issuer's page, and hands the answer to the daemon.

use sealpoint_core::action::Action;
use sealpoint_core::login::Redirect;
use sealpoint_core::name::ActionName;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::tool::LOGIN;
use serde_json::{Map, Value, json};

use super::callback::Callback;
use super::trial::report_refusal;
use crate::output::{self, say};
use crate::{Context, Done, Failure, Owner};

#[derive(clap::Args)]
pub struct Login {
    name: ActionName,
    /// Only print the page's address
    #[arg(long)]
    no_browser: bool,
}

impl Login {
    pub fn run(self, cx: &Context) -> Done {
        let (owner, name) = (Owner::prove(cx, "action login")?, &self.name);
        let made = log_in(cx, &owner, super::stored(&owner.vault, name)?, !self.no_browser)?;
        let [issuer, scopes, lasting] =
            ["issuer", "scopes", "lasting"].map(|field| made.get(field));
        let fields = json!({"ok": true, "name": name, "issuer": issuer, "scopes": scopes, "lasting": lasting});
        output::done(cx, &format!("Logged in for {name}."), fields)
    }
}

pub fn log_in(
    cx: &Context,
    owner: &Owner,
    action: &Action,
    browser: bool,
) -> Done<Map<String, Value>> {
    let name = &action.name;
    let Some((_, auth)) = action.login() else {
        return Err(usage!("{name} has no login; that takes a remote MCP server with --oauth"));
    };
    let step = |field: &str, value: &str| {
        let answer = owner.client.call(LOGIN, &json!({"action": name, field: value}))?;
        answer.map_err(|refusal| report(cx, &refusal, !auth.params.is_empty()))
    };
    let redirect = Redirect::of(auth).map_err(|why| usage!("the redirect_uri of {name} {why}"))?;
    let callback = Callback::listen(&redirect)?;
    let begun = step("redirect_uri", &callback.uri)?;
    let incomplete = || usage!("the daemon's answer is incomplete; run sp stop and try again");
    let field_of = |field| begun.get(field).and_then(Value::as_str).ok_or_else(incomplete);
    let (url, issuer) = (field_of("url")?, field_of("issuer")?);
    say(&format!("To log in for {name} at {issuer}, open this page:"));
    say(url);
    // An issuer shows these errors on its own page, and never sends the browser back.
    if ["client_id", "client_metadata_url"].iter().any(|param| auth.param(param).is_some()) {
        say(&format!(
            "If the page refuses the redirect URI {}, give your client's with --auth-param \
             redirect_uri=URL. If it refuses the resource, give an empty --auth-param resource=",
            callback.uri
        ));
    }
    say(
        "If the browser is on another machine, it ends on a page that doesn't load. Paste that page's address here.",
    );
    if browser {
        crate::browser::open(&callback.start);
    }
    let made = step("answer", &callback.answer(url, field_of("state")?)?)?;
    if made.get("lasting") != Some(&Value::Bool(true)) {
        say(
            "The issuer gave no refresh token, so this login ends when its token expires or the vault locks.",
        );
    }
    Ok(made)
}

fn report(cx: &Context, refusal: &Refusal, has_params: bool) -> Failure {
    let (usual, Refusal { code, message, .. }) = (report_refusal(cx, refusal), refusal);
    match code {
        _ if has_params && message.contains("--auth-param") => refused!(
            "{code}: {message} (repeat the action's other parameters too, since an edit replaces \
             the whole list)"
        ),
        // The usual advice is about an action's rules.
        Code::NotAllowed => refused!("{code}: {message}"),
        _ => usual,
    }
}
