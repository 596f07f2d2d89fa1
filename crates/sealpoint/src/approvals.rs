//! `sp approvals`, `approve` and `deny`: cards, without a console.

use std::sync::Arc;

use clap::Args;
use sealpoint_client::{Client, Listed};
use sealpoint_core::action::{Action, Target};
use sealpoint_core::approvals::AnswerError;
use sealpoint_core::grant::Terms;
use sealpoint_core::http::credential::Scheme;
use sealpoint_core::id::CardId;
use sealpoint_core::name::{ActionName, ProfileName};
use sealpoint_core::profile::Scope;
use sealpoint_core::time::Span;
use sealpoint_core::{proposal, text};
use serde_json::json;

use crate::{Context, Done, Failure, Owner, output, prompt};

#[derive(Args)]
pub struct Approve {
    /// The card, from `sp approvals`
    id: String,
    /// Also allow this session whatever the same --confirm rule matches, for this long
    #[arg(long = "for", value_name = "DURATION")]
    grant: Option<Span>,
    /// With --for: grant only calls like this one, as the card's "Similar" line says
    #[arg(long, requires = "grant", conflicts_with = "only")]
    similar: bool,
    /// With --for: grant only the calls that this matches, written as an --allow rule
    #[arg(long, value_name = "RULE", requires = "grant")]
    only: Option<String>,
    /// Limit the session to this action (repeatable)
    #[arg(long = "action", value_name = "NAME")]
    actions: Vec<ActionName>,
    /// Narrow the session by this profile, from its first call on
    #[arg(long, value_name = "NAME")]
    profile: Option<ProfileName>,
    /// For a credential: send it as basic:USER, header:NAME or query:NAME and not as a bearer token
    #[arg(long, value_name = "SCHEME")]
    auth: Option<Scheme>,
}

pub fn list(cx: &Context) -> Done {
    let (mut none, server) = (true, cx.server.as_ref().map(|server| server.url.to_string()));
    if let Some(daemon) = running(cx)? {
        let daemon = daemon.connected()?;
        let Listed { items, missing } = daemon.cards()?;
        for id in items {
            let Some(card) = daemon.card(id)? else { continue };
            output::report(cx, &card, sealpoint_console::card::lines(&card))?;
            output::notes(cx, sealpoint_console::card::commands(&card, server.as_deref()));
            output::note(cx, "");
            none = false;
        }
        missing.map_or(Ok(()), Err)?;
    }
    output::notes(cx, none.then_some("No card is waiting."));
    Ok(())
}

/// The daemon to ask about cards and sessions. `None` if there can't be any.
pub fn running(cx: &Context) -> Done<Option<Client>> {
    let daemon = cx.daemon()?;
    if daemon.is_none()
        && cx.home.is_replica()
        && cx.local().sealed()?.roster().members().count() > 1
    {
        return Err(refused!(
            "this replica is stopped, and so can't ask the others about their cards and sessions; \
             start it, or use one that runs"
        ));
    }
    Ok(daemon)
}

fn daemon(cx: &Context) -> Done<Client> {
    running(cx)?.ok_or_else(|| Failure::refused(AnswerError::Gone))
}

impl Approve {
    pub fn run(self, cx: &Context) -> Done {
        let id = CardId::from(self.id.as_str());
        let shown = daemon(cx)?.card(id.clone())?;
        let shown = shown.ok_or_else(|| Failure::refused(AnswerError::Gone))?;
        if cx.passphrase_file.is_none() && cx.is_remote() {
            // The passphrase had to come before the card, so it was no consent to this.
            let lines = sealpoint_console::card::lines(&shown).join("\n");
            if !prompt::agreed(&format!("{lines}\nApprove?")) {
                return Err(refused!("nothing was approved, and the card still waits"));
            }
        } else if cx.passphrase_file.is_none() && !cx.json {
            // An agent may have suggested this very command, so show what the passphrase is for.
            output::lines(sealpoint_console::card::lines(&shown));
        }
        let proposed = shown.proposal.clone().map(Arc::unwrap_or_clone);
        let scope = Scope::of(self.actions, self.profile);
        if proposed.is_some() && (self.grant.is_some() || scope != Scope::default()) {
            return Err(usage!("answer a credential's card without --for, --action or --profile"));
        }
        if proposed.is_none() && self.auth.is_some() {
            return Err(usage!("--auth is for a credential's card; answer this one without"));
        }
        let only = match shown.similar() {
            _ if !self.similar => self.only,
            Some(rule) => Some(rule.to_owned()),
            None => {
                return Err(usage!(
                    "this card offers no grant of similar calls; leave out --similar"
                ));
            }
        };
        let grant = self.grant.map(|span| Terms { span, only });
        let mut said = vec![format!("Approved: {}", shown.summary)];
        said.extend(grant.as_ref().map(|Terms { span, only }| {
            let scope = only.clone().unwrap_or_else(|| text::listed(&shown.rules));
            format!("Granted {scope} for {span}, also to waiting calls. See sp session list.")
        }));
        let owner = Owner::prove(cx, "approve")?;
        // The owner may have made it by hand, with rules or a secret of their own choosing.
        if let Some(action) = proposed.filter(|new| !owner.vault.actions.contains_key(&new.name)) {
            provide(cx, &owner, action, self.auth)?;
        }
        let more = daemon(cx)?.with_key(owner.key().ok()).approve(id.clone(), scope, grant)?;
        said.extend((more > 0).then(|| sealpoint_console::card::waits_for(more)));
        let counted = if shown.approvers > 1 { json!({"more": more}) } else { json!({}) };
        output::report(cx, output::joined(json!({"approved": id}), counted), said)
    }
}

/// Makes the action that an agent has asked for. It stays even if the card expires meanwhile.
fn provide(cx: &Context, owner: &Owner, mut action: Action, scheme: Option<Scheme>) -> Done {
    if let (Target::Http(target), Some(scheme)) = (&mut action.target, scheme) {
        target.auth.iter_mut().for_each(|auth| auth.scheme = scheme.clone());
    }
    let name = action.name.as_str().parse()?;
    if owner.vault.has_secret(&name) || !owner.vault.binding(&name).targets.is_empty() {
        return Err(refused!(
            "there is a secret {name} already; deny the card, or make the action with \
             `sp action add http {name}` and approve again"
        ));
    }
    let value = prompt::secret_value(&name)?;
    owner.change(proposal::changes(action, &value))?;
    output::note(cx, format!("Added the action {name} and its secret."));
    Ok(())
}

pub fn deny(cx: &Context, id: &str, reason: Option<String>) -> Done {
    match reason {
        Some(reason) => daemon(cx)?.deny_with_reason(id.into(), reason)?,
        None => daemon(cx)?.deny(id.into())?,
    }
    output::done(cx, &format!("Denied {id}."), json!({"denied": id}))
}
