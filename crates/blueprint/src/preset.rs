//! Ready-made actions for well-known APIs. Each is a file in `presets/` that `sp apply` could read.

use sealpoint_core::action::Action;
use sealpoint_core::name::{Invalid, SecretName};

use crate::{Blueprint, Keys};

macro_rules! files {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../presets/", $name, ".toml")))),*]
    };
}

const FILES: &[(&str, &str)] = files!(
    "anthropic" "brave" "cloudflare" "digitalocean" "gemini" "github" "gitlab" "gitlab-git"
    "huggingface" "linear" "notion" "openai" "openrouter" "resend" "sentry" "slack" "stripe"
    "supabase" "vercel"
);

/// A preset trusts the system's certificates, and pins no host.
const NO_KEYS: Keys = Keys { ca: no_key, host_key: no_key };

pub struct Preset {
    pub name: String,
    /// One line, for a list.
    pub about: String,
    pub actions: Vec<Action>,
    /// The secrets that its actions use, each with a hint on where to get it.
    pub secrets: Vec<(SecretName, String)>,
}

/// By name.
pub fn all() -> Vec<Preset> {
    names().filter_map(|name| named(name).ok()).collect()
}

pub fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(name, _)| *name)
}

pub fn named(name: &str) -> Result<Preset, Invalid> {
    let unknown = || Invalid("there is no such preset; see `sp action presets`".into());
    let (_, file) = FILES.iter().find(|(own, _)| *own == name).ok_or_else(unknown)?;
    let Blueprint { actions, secrets, .. } = Blueprint::read(file, &NO_KEYS)?;
    let about = actions.get(name).and_then(|action| action.about.as_deref()?.split(". ").next());
    let secrets = secrets.into_iter().map(|(name, own)| (name, own.about.unwrap_or_default()));
    Ok(Preset {
        name: name.to_owned(),
        about: about.unwrap_or_default().to_owned(),
        actions: actions.into_values().collect(),
        secrets: secrets.collect(),
    })
}

impl Preset {
    /// The harmless path that its description gives agents as an example, if it gives one.
    pub fn example(&self) -> Option<&str> {
        let (_, rest) = self.actions.first()?.about.as_ref()?.split_once("as in GET ")?;
        Some(rest.split(' ').next()?.trim_end_matches(['.', ',']))
    }
}

fn no_key(_: &str) -> Result<String, Invalid> {
    Err(Invalid("a preset holds no key or certificate".into()))
}
