//! Spends a refresh token. An issuer may rotate it, and then the new one must not be lost.
//!
//! So once the request has left, its answer is read even after a lock, and set aside on disk until the
//! vault can take it. No failure deletes anything: only the issuer knows whether a login is over.
//!
//! Replicas take turns, and use each other's access token, since an issuer may end one with the next.

use std::sync::Arc;

use sealpoint_core::http::credential::Auth;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::secret::{SecretValue, Secrets};
use sealpoint_os::clock;

use super::client::OAuthClient;
use super::stored::Login;
use super::{Token, Turn, advice};
use crate::refusal::unauthorized;
use crate::vault_access::ClusterTurn;

pub(super) async fn refresh(
    oauth: &OAuthClient,
    auth: &Auth,
    secrets: &Secrets,
    turn: &mut Turn,
) -> Result<Arc<Token>, Refusal> {
    let _across_locks = oauth.connector.vault.renewals().turn(&oauth.action.name).await;
    let mut shared = oauth.cluster_turn().await?;
    let token = renew(oauth, auth, secrets, turn, &mut shared).await;
    if let Some(shared) = shared {
        shared.release().await;
    }
    token.inspect(|token| turn.last = Some(token.value.clone()))
}

async fn renew(
    oauth: &OAuthClient,
    auth: &Auth,
    secrets: &Secrets,
    turn: &mut Turn,
    shared: &mut Option<Box<dyn ClusterTurn>>,
) -> Result<Arc<Token>, Refusal> {
    let OAuthClient { connector, action, lease, .. } = oauth;
    let lapsed = |why: &str| {
        unauthorized(format!("{why} The user must run sp action login {}.", action.name))
    };
    let stored = connector.vault.login(action, lease)?;
    let stored = stored.ok_or_else(|| lapsed("This action has no login."))?;
    let elsewhere = shared.as_ref().and_then(|shared| shared.renewal(&stored));
    let (mut login, stored) = catch_up(oauth, stored, elsewhere, turn).await?;
    if let Some((value, until)) = shared.as_ref().and_then(|shared| shared.token(&stored))
        && turn.last.as_ref() != Some(&value)
        && until.is_none_or(|until| clock::since_boot() < until)
    {
        return Ok(Token::lasting(value, until, &login.client(auth, secrets)?, Some(&login)));
    }
    let spent = login.refresh_token.clone();
    let spent = spent
        .ok_or_else(|| lapsed("The login has ended, and its issuer gave no refresh token."))?;

    let client = login.client(auth, secrets)?;
    let mut fields =
        vec![("grant_type", b"refresh_token".as_slice()), ("refresh_token", spent.as_bytes())];
    fields.extend(login.resource());
    let lease = shared.as_ref().map_or(lease, |shared| shared.lease()).clone();
    let lasting = OAuthClient { outlasts_lock: true, lease, ..oauth.clone() };
    let issued = client.ask(&lasting, &fields, &[spent.as_bytes()]).await;
    let issued = issued.map_err(|why| match why.code {
        Code::AuthorizationNeeded => lapsed(&advice::added(why).message),
        _ => why,
    })?;
    let rotated = issued.refresh.as_ref().is_some_and(|next| *next != spent);
    if rotated {
        login.refresh_token.clone_from(&issued.refresh);
    }

    let token = Token::new(issued, &client, Some(&login));
    let mut changes = Vec::from_iter(rotated.then(|| login.change(oauth, true)));
    changes.extend(token.iter().flat_map(|token| token.changes(action)));
    if !changes.is_empty()
        && let Err(unstored) = oauth.store(changes).await
    {
        if rotated {
            let (OAuthClient { connector, action, .. }, next) = (lasting, login.encode());
            shared.iter_mut().for_each(|shared| shared.set_aside(&stored, &next));
            turn.unsaved = Some((stored.clone(), login));
            let set_aside = move || connector.vault.set_aside(&action.name, &stored, &next);
            let _ = tokio::task::spawn_blocking(set_aside).await;
        }
        return Err(unstored);
    }
    if let (Some(shared), Ok(token)) = (shared, &token) {
        shared.share(&if rotated { login.encode() } else { stored }, &token.value, token.until);
    }
    token
}

/// Stores a rotation that the vault has missed. Gives the login as it is stored then.
async fn catch_up(
    oauth: &OAuthClient,
    stored: SecretValue,
    elsewhere: Option<SecretValue>,
    turn: &mut Turn,
) -> Result<(Login, SecretValue), Refusal> {
    let login = Login::decode(&stored)?;
    let on_disk = oauth.connector.vault.renewal(&oauth.action.name, &stored).or(elsewhere);
    let unsaved = turn.unsaved.clone().filter(|(spent, _)| *spent == stored).map(|(_, next)| next);
    let Some(later) = unsaved.or(on_disk.as_ref().map(Login::decode).transpose()?) else {
        return Ok((login, stored));
    };
    oauth.store(vec![later.change(oauth, true)]).await?;
    turn.unsaved = None;
    let stored = later.encode();
    Ok((later, stored))
}
