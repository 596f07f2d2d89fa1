//! `sp setup`: registers `sp mcp` with an agent's client, and takes over that client's servers.

mod adopt;
mod restore;

use sealpoint_core::name::{ActionName, ProfileName};
use sealpoint_setup::client::{Client, Scope};
use sealpoint_setup::config::Config;
use sealpoint_setup::registration::{self, Gateway, Registration};
use sealpoint_shim::link::token;
use serde_json::json;

use crate::cli::ServerFlags;
use crate::gateway::{TokenFlag, no_token};
use crate::{Context, Done, output};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("change").args(["remove", "adopt", "restore"])))]
pub struct SetupCommand {
    client: Client,
    /// Use the config of the project in this folder, and not your own
    #[arg(long)]
    project: bool,
    /// Take Sealpoint out of the config again
    #[arg(long)]
    remove: bool,
    /// Also move the client's MCP servers and their tokens into the vault, which must be open
    #[arg(long)]
    adopt: bool,
    /// Put the adopted servers back into the config, with their tokens, and take Sealpoint out
    #[arg(long)]
    restore: bool,
    /// Restore only this action's server, wherever it came from, and leave Sealpoint in
    #[arg(long, value_name = "NAME", requires = "restore", conflicts_with_all = ["adopt", "remove"])]
    action: Vec<ActionName>,
    /// Have the client start Sealpoint with this profile
    #[arg(long, value_name = "NAME", conflicts_with_all = ["remove", "restore"])]
    profile: Option<ProfileName>,
    #[command(flatten)]
    token: TokenFlag,
    /// Go ahead without being asked
    #[arg(long, requires = "change")]
    yes: bool,
}

impl SetupCommand {
    pub fn run(self, cx: &Context, server: &ServerFlags, names_home: bool) -> Done {
        if self.adopt || self.restore {
            cx.require_local("Moving a client's servers into the vault or back")?;
        }
        let scope = if self.project { Scope::Project } else { Scope::User };
        let files = self.client.files(scope)?;
        let configs = files.into_iter().map(|path| Config::read(self.client, scope, path));
        let configs = configs.collect::<Result<Vec<_>, _>>()?;
        if self.remove {
            return remove(cx, self.client, configs, self.yes);
        }
        if self.restore {
            return restore::run(cx, &configs, &self.action, self.yes);
        }
        let profile = self.profile.as_ref();
        let gateway = self.gateway(cx, server, names_home)?;
        let is_local = matches!(gateway, Gateway::Home(_));
        if let (Some(name), Some(manifest), true) = (profile, cx.home.read_manifest(), is_local)
            && !manifest.profiles.contains(name)
        {
            output::warn(&format!(
                "there is no profile {name} yet, so every call will be refused; see `sp profile add`"
            ));
        }
        if self.adopt {
            let (registration, others) =
                Registration::prepare_all(&gateway, configs.clone(), profile)?;
            return adopt::run(cx, &configs, registration, &others, profile, self.yes);
        }
        let has_tokens = configs.iter().flat_map(Config::servers).any(|it| !it.tokens().is_empty());
        let (registration, others) = Registration::prepare_all(&gateway, configs, profile)?;
        let changed = register(cx, &registration, &others)?;
        output::report(cx, registration.json(changed), registration.report(&gateway, changed))?;
        let (name, flag) = (self.client.name(), scope.flag());
        if is_local && has_tokens {
            let advice = format!("`sp setup {name}{flag} --adopt` moves them into the vault");
            output::note(cx, format!("Other servers there have tokens in plain text; {advice}."));
        }
        Ok(())
    }

    fn gateway(&self, cx: &Context, server: &ServerFlags, names_home: bool) -> Done<Gateway> {
        let Some((url, file)) = self.token.server(server, names_home && cx.home.has_vault())?
        else {
            return Ok(Gateway::Home(cx.home.clone()));
        };
        let token_file = file.ok_or_else(|| no_token(&url))?;
        let ca = server.ca().map(std::path::absolute).transpose();
        let ca = ca.map_err(|why| usage!("--server-ca can't be used: {why}"))?;
        // A client shows little of why a server of its own fails to start.
        sealpoint_remote::Server::new(url.clone(), ca.as_deref())?;
        if let Err(why) = token::read(&token_file) {
            output::warn(&why.to_string());
        }
        Ok(Gateway::Server { url: url.to_string(), ca, token_file })
    }
}

/// Returns whether a file changed.
fn register(cx: &Context, main: &Registration, others: &[Registration]) -> Done<bool> {
    let mut changed = main.config.save()?;
    for other in others {
        if other.config.save()? {
            output::note(
                cx,
                format!("Also registered Sealpoint in {}.", other.config.path.display()),
            );
            changed = true;
        }
    }
    Ok(changed)
}

fn remove(cx: &Context, client: Client, configs: Vec<Config>, yes: bool) -> Done {
    restore::offer_before_removal(cx, &configs, yes)?;
    let mut file = configs.first().map(|config| config.path.clone()).unwrap_or_default();
    let mut changed = false;
    for mut config in configs {
        let Some(own) = config.own() else { continue };
        if !own.is_sealpoint() {
            return Err(registration::name_taken(&config).into());
        }
        config.remove(&own.place)?;
        changed |= config.save()?;
        file = config.path;
    }
    let file = file.to_string_lossy();
    let said = match changed {
        true => format!("Removed Sealpoint from {file}. Actions and secrets stay in the vault."),
        false => format!("Sealpoint is not in {file}; nothing changed."),
    };
    let facts = json!({"ok": true, "client": client.name(), "file": file, "changed": changed});
    output::done(cx, &said, facts)
}
