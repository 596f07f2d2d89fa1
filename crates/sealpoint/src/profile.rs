//! `sp profile`: named bounds for sessions.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use sealpoint_core::card::listed;
use sealpoint_core::change::Change;
use sealpoint_core::inventory::Inventory;
use sealpoint_core::name::{ActionName, ProfileName};
use sealpoint_core::profile::{ForAction, Profile};
use sealpoint_core::text;
use sealpoint_core::time::Span;
use serde_json::json;

use crate::{Context, Done, Owner, output};

#[derive(Subcommand)]
pub enum ProfileCommand {
    /// Add a profile. It narrows what actions allow, and never widens it
    Add(Box<Definition>),
    /// Change what the flags name, and keep the rest
    Edit(Box<Edit>),
    /// Print a profile
    Show { name: ProfileName },
    /// List the profiles
    List,
    /// Remove a profile. Sessions that name it are then refused
    Rm { name: ProfileName },
}

#[derive(Args)]
pub struct Definition {
    name: ProfileName,
    /// Let it use this action (repeatable). Until the first, it may use all
    #[arg(long = "action", value_name = "NAME")]
    actions: Vec<ActionName>,
    /// Give the profile to every session that starts in or below this folder (repeatable)
    #[arg(long = "folder", value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Of that action's calls, allow only those that match, as in 'github: GET /**'
    #[arg(long, value_name = "ACTION: RULE")]
    allow: Vec<ForAction>,
    /// Refuse calls that match
    #[arg(long, value_name = "ACTION: RULE")]
    deny: Vec<ForAction>,
    /// Ask you about each call that matches
    #[arg(long, value_name = "ACTION: RULE")]
    confirm: Vec<ForAction>,
    /// Refuse calls past a count or a sum, for all its sessions together, as in 'github: 100/1h'
    #[arg(long, value_name = "ACTION: LIMIT")]
    limit: Vec<ForAction>,
    /// How long its calls wait for their cards, in place of the setting
    #[arg(long, value_name = "DURATION")]
    approval_timeout: Option<Span>,
    /// Refuse at once whatever would need a card
    #[arg(long)]
    unattended: bool,
}

#[derive(Args)]
pub struct Edit {
    #[command(flatten)]
    added: Definition,
    /// Take an action away. With none left, it may use none
    #[arg(long, value_name = "NAME")]
    remove_action: Vec<ActionName>,
    /// Remove a --folder
    #[arg(long, value_name = "DIR")]
    remove_folder: Vec<PathBuf>,
    /// Remove an --allow rule. With none left for an action, its own rules decide alone
    #[arg(long, value_name = "ACTION: RULE")]
    remove_allow: Vec<ForAction>,
    /// Remove a --deny rule
    #[arg(long, value_name = "ACTION: RULE")]
    remove_deny: Vec<ForAction>,
    /// Remove a --confirm rule
    #[arg(long, value_name = "ACTION: RULE")]
    remove_confirm: Vec<ForAction>,
    /// Remove a --limit
    #[arg(long, value_name = "ACTION: LIMIT")]
    remove_limit: Vec<ForAction>,
    /// Go by the setting again
    #[arg(long, conflicts_with = "approval_timeout")]
    remove_approval_timeout: bool,
    /// Raise cards again
    #[arg(long, conflicts_with = "unattended")]
    no_unattended: bool,
}

impl ProfileCommand {
    pub fn run(self, cx: &Context) -> Done {
        match self {
            Self::Add(definition) => add(cx, *definition),
            Self::Edit(edit) => edit.run(cx),
            Self::Show { name } => show(cx, &name),
            Self::List => list(cx),
            Self::Rm { name } => {
                let owner = Owner::prove(cx, "profile rm")?;
                stored(&owner.vault, &name)?;
                owner.change(vec![Change::RemoveProfile(name.clone())])?;
                let said = format!("Removed the profile {name}.");
                output::done(cx, &said, json!({"ok": true, "name": name}))
            }
        }
    }
}

pub fn stored<'a>(vault: &'a Inventory, name: &ProfileName) -> Done<&'a Profile> {
    let unknown = || refused!("there is no profile {name}; see `sp profile list`");
    vault.profiles.get(name).map(AsRef::as_ref).ok_or_else(unknown)
}

fn add(cx: &Context, definition: Definition) -> Done {
    let name = definition.name.clone();
    let mut new = Profile::new(name.clone());
    definition.apply(&mut new)?;
    let owner = Owner::prove(cx, "profile add")?;
    if owner.vault.profiles.contains_key(&name) {
        return Err(refused!(
            "there is already a profile {name}; change it with `sp profile edit {name}`"
        ));
    }
    let said = match new.folders.as_slice() {
        [] => format!("Added the profile {name}. Start an agent with `--profile {name}`."),
        all => format!("Added the profile {name}. Sessions in {} have it.", text::listed(all)),
    };
    owner.change(vec![Change::SetProfile { old: None, new: Box::new(new) }])?;
    output::done(cx, &said, json!({"ok": true, "name": name}))
}

impl Definition {
    fn apply(self, profile: &mut Profile) -> Done {
        if !self.actions.is_empty() {
            extend(profile.actions.get_or_insert_default(), self.actions);
        }
        let folders = self.folders.iter().map(|folder| {
            // The kernel names a session's folder without links.
            let real = folder.canonicalize().ok().filter(|real| real.is_dir());
            let text = real.and_then(|real| real.into_os_string().into_string().ok());
            text.ok_or_else(|| usage!("there is no folder {}; make it first", folder.display()))
        });
        extend(&mut profile.folders, folders.collect::<Done<_>>()?);
        let given = [self.allow, self.deny, self.confirm, self.limit];
        profile.lists_mut().into_iter().zip(given).for_each(|(list, new)| extend(list, new));
        profile.approval_timeout = self.approval_timeout.or(profile.approval_timeout);
        profile.unattended |= self.unattended;
        Ok(())
    }
}

impl Edit {
    fn run(self, cx: &Context) -> Done {
        let (owner, name) = (Owner::prove(cx, "profile edit")?, self.added.name.clone());
        let old = stored(&owner.vault, &name)?;
        let mut new = old.clone();
        if !self.remove_action.is_empty() {
            let all = || owner.vault.actions.keys().cloned().collect();
            remove("action", new.actions.get_or_insert_with(all), self.remove_action)?;
        }
        let folders = self.remove_folder.into_iter().map(|it| it.canonicalize().unwrap_or(it));
        remove("folder", &mut new.folders, folders.map(|it| it.display().to_string()).collect())?;
        let gone = [self.remove_allow, self.remove_deny, self.remove_confirm, self.remove_limit];
        for ((list, (flag, _)), gone) in new.lists_mut().into_iter().zip(old.lists()).zip(gone) {
            remove(flag, list, gone)?;
        }
        new.approval_timeout.take_if(|_| self.remove_approval_timeout);
        new.unattended &= !self.no_unattended;
        self.added.apply(&mut new)?;

        let changed = new != *old;
        let freed = old.allow.iter().map(|rule| &rule.action).find(|action| {
            new.may_use(action) && !new.allow.iter().any(|rule| rule.action == **action)
        });
        let said = match (changed, freed) {
            (false, _) => format!("Nothing in the profile {name} changed."),
            (true, None) => format!("Changed the profile {name}."),
            (true, Some(action)) => format!(
                "Changed the profile {name}. It has no --allow left for {action}, so it allows \
                 what that action does."
            ),
        };
        if changed {
            let (old, new) = (Some(Box::new(old.clone())), Box::new(new));
            owner.change(vec![Change::SetProfile { old, new }])?;
        }
        output::done(cx, &said, json!({"ok": true, "name": name, "changed": changed}))
    }
}

fn extend<T: PartialEq>(list: &mut Vec<T>, items: Vec<T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

fn remove<T: PartialEq + ToString>(flag: &str, list: &mut Vec<T>, unwanted: Vec<T>) -> Done {
    if let Some(item) = unwanted.iter().find(|item| !list.contains(item)) {
        let shown = text::quoted(&item.to_string());
        return Err(usage!("the profile has no --{flag} {shown}; see `sp profile show`"));
    }
    list.retain(|item| !unwanted.contains(item));
    Ok(())
}

fn show(cx: &Context, name: &ProfileName) -> Done {
    let shown = Owner::prove(cx, "profile show")?.client.inventory()?;
    let profile = stored(&shown, name)?;
    let mut lines = vec![("name", name.to_string()), ("actions", actions(profile))];
    lines.extend(profile.folders.iter().map(|folder| ("folder", folder.clone())));
    for (flag, entries) in profile.lists() {
        lines.extend(entries.iter().map(|entry| (flag, entry.to_string())));
    }
    lines.extend(profile.approval_timeout.map(|span| ("approval-timeout", span.to_string())));
    lines.push(("unattended", yes_or_no(profile.unattended)));
    output::report(cx, profile, lines.into_iter().map(|(flag, value)| format!("{flag:<18}{value}")))
}

fn list(cx: &Context) -> Done {
    let profiles = Owner::prove(cx, "profile list")?.client.inventory()?.profiles;
    let rows = profiles.values().map(|it| {
        let rules = (it.allow.len() + it.deny.len() + it.confirm.len()).to_string();
        let (name, limits) = (it.name.to_string(), it.limits.len().to_string());
        let folders = text::listed(&it.folders);
        (it, [name, actions(it), rules, limits, yes_or_no(it.unattended), folders])
    });
    let none = "No profiles yet. Add one with `sp profile add NAME`.";
    output::list(cx, ["NAME", "ACTIONS", "RULES", "LIMITS", "UNATTENDED", "FOLDERS"], rows, none)
}

fn actions(profile: &Profile) -> String {
    listed(profile.actions.as_deref(), "all")
}

fn yes_or_no(on: bool) -> String {
    if on { "yes" } else { "no" }.into()
}
