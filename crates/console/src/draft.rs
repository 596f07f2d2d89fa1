//! What the owner types into a console's form for a new action or secret, as changes to the vault.

use sealpoint_blueprint::{preset, rules};
use sealpoint_core::action::{Action, Target};
use sealpoint_core::change::Change;
use sealpoint_core::http::HttpTarget;
use sealpoint_core::http::credential::{Auth, Scheme};
use sealpoint_core::name::{Invalid, SecretName};
use sealpoint_core::secret::SecretValue;
use sealpoint_core::text;
use serde::Deserialize;

/// An HTTP action. Each field reads like the flag of its name, and may be empty.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Draft {
    /// With a preset, no other field counts.
    pub preset: String,
    pub name: String,
    pub url: String,
    pub auth: String,
    /// Empty for an action that sends none.
    pub secret: String,
    pub confirm: String,
}

impl Draft {
    pub fn actions(&self) -> Result<Vec<Action>, Invalid> {
        if !self.preset.is_empty() {
            let unknown = |_| Invalid(format!("there is no preset {}", text::quoted(&self.preset)));
            return preset::named(&self.preset).map(|preset| preset.actions).map_err(unknown);
        }
        let name = self.name.trim().parse()?;
        let scheme = filled(&self.auth).map(str::parse).transpose()?.unwrap_or(Scheme::Bearer);
        let secret = filled(&self.secret).map(str::parse).transpose()?;
        let has_auth = secret.is_some() || scheme != Scheme::Bearer;
        let auth = has_auth.then(|| Auth { scheme, secret, params: Vec::new() });
        let urls = vec![self.url.trim().parse()?];
        let target = Target::Http(Box::new(HttpTarget { urls, auth, ..HttpTarget::default() }));
        let mut action = Action::new(name, target);
        action.rules.confirm.extend(filled(&self.confirm).map(str::to_owned));
        action.check_definition()?;
        rules::check(&action, None)?;
        Ok(vec![action])
    }
}

/// Adds `actions` with the secrets that the vault lacks. It fails rather than replace either.
pub fn additions(actions: Vec<Action>, secrets: Vec<(SecretName, SecretValue)>) -> Vec<Change> {
    let secrets = secrets.into_iter().map(|(name, value)| Change::NewSecret { name, value });
    secrets.chain(actions.into_iter().map(Change::AddAction)).collect()
}

fn filled(field: &str) -> Option<&str> {
    Some(field.trim()).filter(|text| !text.is_empty())
}
