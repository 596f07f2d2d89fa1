//! `sp export` and `sp apply`.

mod needs;

use std::io;
use std::path::PathBuf;

use sealpoint_actions::ssh::key::HostKey;
use sealpoint_actions::tls;
use sealpoint_blueprint::difference::{Difference, Plan, Present, differing_keys};
use sealpoint_blueprint::{Blueprint, Keys, VERSION};
use sealpoint_core::action::Action;
use sealpoint_core::limits::BLUEPRINT_BYTES;
use sealpoint_core::text::listed;
use sealpoint_os::terminal;
use sealpoint_vault::Vault;
use serde_json::json;

use crate::cli::Context;
use crate::exit::{Done, Failure};
use crate::owner::Owner;
use crate::{link, output, prompt, text_file};

const KEYS: Keys = Keys {
    ca: |pem| tls::certificates(pem.as_bytes()),
    host_key: |line| HostKey::parse(line).map(|key| key.line()),
};

#[derive(clap::Args)]
pub struct Export {}

#[derive(clap::Args)]
pub struct Apply {
    /// A file as `sp export` prints it, or - for standard input
    file: PathBuf,
    /// Change nothing, and exit 1 if applying would
    #[arg(long)]
    check: bool,
    /// Also remove the actions that the file lacks; secrets always stay
    #[arg(long)]
    prune: bool,
}

impl Export {
    pub fn run(self, cx: &Context) -> Done {
        let vault = Owner::prove(cx, "export")?.vault;
        let actions = exportable(&vault)?;
        let toml =
            Blueprint::of(vault.settings(), actions.iter(), |name| vault.marks(name)).to_string();
        if cx.json {
            output::json(&json!({"version": VERSION, "toml": toml}));
        } else {
            toml.lines().for_each(output::line);
        }
        Ok(())
    }
}

/// The file is meant for git, and a token can be typed into a header or a command.
fn exportable(vault: &Vault) -> Done<Vec<Action>> {
    let mask = vault.mask();
    let actions: Vec<_> = vault.actions().values().map(|action| mask.with_names(action)).collect();
    let mut places = Vec::new();
    for action in &actions {
        let keys = differing_keys(action, &mask.shown(action));
        places.extend(keys.iter().map(|key| format!("{key} of the action {}", action.name)));
    }
    let proxy = vault.settings().get("outbound-proxy")?;
    let login = proxy.rsplit_once('@').map_or("", |(login, _)| login);
    places.extend((mask.text(login) != login).then(|| "the setting outbound-proxy".to_owned()));
    if places.is_empty() {
        return Ok(actions);
    }
    Err(Failure::refused(format!(
        "nothing was exported, since a stored secret is spelled out in: {}. Take it out with \
         `sp action edit`; if it is no secret, remove it with `sp secret rm`",
        listed(places)
    )))
}

impl Apply {
    pub fn run(self, cx: &Context) -> Done {
        let prepared = self.prepare(cx);
        let (owner, wanted, plan) =
            if self.check { prepared.map_err(Failure::could_not_run)? } else { prepared? };
        let (file, count) = (text_file::name(&self.file), plan.differences.len());
        if !cx.json {
            plan.differences.iter().flat_map(lines).for_each(output::line);
        }
        let obstacles = needs::obstacles(&owner.vault, &wanted, &plan, self.check);
        let mut notes = needs::next_steps(&owner.vault, &wanted, &plan);
        let applies = !self.check && count > 0;
        if applies {
            if !obstacles.is_empty() {
                return Err(Failure::refused(format!(
                    "nothing was changed. {}",
                    obstacles.join(" ")
                )));
            }
            agree(cx, &plan)?;
            let mut changes = needs::secrets(&owner.vault, &wanted, &plan)?;
            changes.extend(plan.changes.iter().cloned());
            link::change(cx, &owner.key, changes)?;
        } else {
            notes.splice(..0, obstacles);
        }

        let ok = applies || count == 0;
        let counted = format!("{count} {}", if count == 1 { "change" } else { "changes" });
        let said = match (ok, applies) {
            (true, true) => format!("Applied {counted} from {file}."),
            (true, false) => format!("The vault matches {file}."),
            (false, _) => {
                format!("The vault differs from {file}: `sp apply` would make {counted}.")
            }
        };
        let missing: Vec<_> = needs::missing(&owner.vault, &plan).filter(|_| !applies).collect();
        let facts = json!({
            "ok": ok, "changed": applies, "differences": plan.differences,
            "missing_secrets": missing, "kept": plan.kept, "notes": notes,
        });
        output::done(cx, &said, facts);
        notes.iter().filter(|_| !cx.json).for_each(output::line);
        if ok { Ok(()) } else { Err(Failure::silent(1)) }
    }

    fn prepare(&self, cx: &Context) -> Done<(Owner, Blueprint, Plan)> {
        // A slip in the file should not cost a passphrase.
        let file = text_file::name(&self.file);
        let wanted = Blueprint::read(&text_file::read(&self.file, BLUEPRINT_BYTES)?, &KEYS)
            .map_err(|why| Failure::usage(format!("{file}, {why}")))?;
        let owner = Owner::prove(cx, "apply")?;
        let (vault, names) = (&owner.vault, || wanted.secrets.keys().cloned());
        let present = Present {
            settings: vault.settings(),
            actions: vault.actions(),
            marks: names().map(|name| (name.clone(), vault.marks(&name))).collect(),
            stored: names().filter(|name| vault.has_secret(name)).collect(),
            mask: &vault.mask(),
        };
        let plan = (wanted.plan(&present, self.prune))
            .map_err(|why| Failure::usage(format!("{file} can't be applied: {why}")))?;
        Ok((owner, wanted, plan))
    }
}

/// Whoever gives the passphrase in a file is a script, with nobody to ask.
fn agree(cx: &Context, plan: &Plan) -> Done {
    if cx.passphrase_file.is_some() || !terminal::available() {
        return Ok(());
    }
    // The difference must be before the owner's eyes, wherever the output goes.
    let mut question = String::new();
    if cx.json || !io::IsTerminal::is_terminal(&io::stdout()) {
        let shown = plan.differences.iter().flat_map(lines);
        question.extend(shown.map(|line| sealpoint_core::text::line(&line) + "\n"));
    }
    if !prompt::agreed(&format!("{question}Apply these changes?")) {
        return Err(Failure::refused("the changes were not confirmed, so nothing was changed"));
    }
    Ok(())
}

fn lines(Difference { change, kind, name, lines }: &Difference) -> Vec<String> {
    let details = lines.iter().map(|line| format!("  {line}"));
    [format!("{change} {kind} {name}")].into_iter().chain(details).collect()
}
