//! `sp secret import`: each key of a .env or JSON file becomes a secret, or none does.

use std::collections::BTreeMap;
use std::path::Path;

use sealpoint_core::change::Change;
use sealpoint_core::dotenv::{self, Entry, Malformed};
use sealpoint_core::limits::{IMPORT_BYTES, KIB, SECRET_BYTES, SECRET_NAME_CHARS};
use sealpoint_core::name::SecretName;
use sealpoint_core::pasted;
use sealpoint_core::secret::SecretValue;
use sealpoint_core::text::listed;
use serde_json::json;

use super::{is_for_ssh, json_file};
use crate::{Context, Done, Owner, output, ssh_key, text_file};

const IMPORTED_SECRETS: usize = 10_000;

/// The keys and values of a .env or JSON file. `outcome` ends the message about a mistake in it.
pub fn read(file: &Path, outcome: &str) -> Done<BTreeMap<SecretName, SecretValue>> {
    let (text, source) = (text_file::read(file, IMPORT_BYTES)?, text_file::name(file));
    let (start, body) = pasted::unfenced(&text);
    let is_json = ["{", "[", "//", "/*"].iter().any(|start| body.trim_start().starts_with(start));
    let entries = if is_json { json_file::entries(body) } else { dotenv::entries(body) };
    let line = |at: usize| 1 + text.bytes().take(start + at).filter(|byte| *byte == b'\n').count();
    let malformed = |Malformed { at, why }| usage!("{source}, line {}: {why}. {outcome}", line(at));
    entries.and_then(|entries| named(entries, line)).map_err(malformed)
}

pub fn run(cx: &Context, file: &Path, confirm: bool, replace: bool) -> Done {
    // Catch a mistake in the file before asking for the passphrase.
    let (values, source) = (read(file, "Nothing was imported")?, text_file::name(file));
    let (empty, mut filled): (BTreeMap<_, _>, BTreeMap<_, _>) =
        values.into_iter().partition(|(_, value)| value.is_blank());
    if filled.is_empty() {
        return Err(usage!(
            "{source} holds no value; give lines like NAME=value, or a JSON object"
        ));
    }

    let owner = Owner::prove(cx, "secret import")?;

    for (name, value) in filled.iter_mut().filter(|(name, _)| is_for_ssh(&owner, name)) {
        *value = ssh_key::usable(name, value, None)?;
    }
    let same = owner.client.held(&filled)?;
    let (mut added, mut replaced, mut unchanged) = (Vec::new(), Vec::new(), Vec::new());
    let mut changes = Vec::new();
    for (name, value) in filled {
        let is_new = !owner.vault.has_secret(&name);
        let replaces = !is_new && same.binary_search(&name).is_err();
        if is_new {
            // This fails if another command has stored the name meanwhile.
            changes.push(Change::NewSecret { name: name.clone(), value: value.clone() });
        }
        if replaces || confirm {
            let confirm = confirm.then_some(true);
            changes.push(Change::SetSecret { name: name.clone(), value, confirm });
        }
        match is_new {
            true => added.push(name),
            false if replaces => replaced.push(name),
            false => unchanged.push(name),
        }
    }
    if !replace && !replaced.is_empty() {
        return Err(refused!(
            "the vault holds another value for {}. Nothing was imported; give --replace to \
             overwrite, or take those keys out of {source}",
            listed(&replaced)
        ));
    }
    if !changes.is_empty() {
        owner.change(changes)?;
    }

    let skipped: Vec<_> = empty.into_keys().collect();
    let facts = json!({
        "ok": true, "added": added, "replaced": replaced, "unchanged": unchanged, "skipped": skipped,
    });
    let groups = [
        ("Stored", added),
        ("Replaced", replaced),
        ("Stored already", unchanged),
        ("Skipped, as empty", skipped),
    ];
    let groups = groups.into_iter().filter(|(_, names)| !names.is_empty());
    let said = groups.map(|(verb, names)| format!("{verb}: {}", listed(names)));
    let warning =
        format!("{source} still holds the values, where an agent can read them. Delete it.");
    output::report(cx, facts, said.chain(file.is_file().then_some(warning)))
}

fn named(
    entries: Vec<Entry>,
    line: impl Fn(usize) -> usize,
) -> Result<BTreeMap<SecretName, SecretValue>, Malformed> {
    let mut found = BTreeMap::new();
    for Entry { at, key, value } in entries {
        let malformed = |why| Malformed { at, why };
        // A key that is no name may be a stray piece of a value.
        let name: SecretName = key.parse().map_err(|_| {
            malformed(format!(
                "the key can't name a secret; use 1 to {SECRET_NAME_CHARS} letters, digits, '-', \
                 '_' or '.', and don't start with '-'"
            ))
        })?;
        if value.expose().len() > SECRET_BYTES {
            let most = SECRET_BYTES / KIB;
            return Err(malformed(format!("the value of {name} is over {most} KiB")));
        }
        // Tools disagree on whether the first or the last one counts.
        if let Some((first, _)) = found.get(&name).filter(|(_, earlier)| *earlier != value) {
            let first = line(*first);
            return Err(malformed(format!("{name} has another value on line {first}; remove one")));
        }
        found.entry(name).or_insert((at, value));
        if found.len() > IMPORTED_SECRETS {
            return Err(malformed(format!(
                "a file holds {IMPORTED_SECRETS} keys at most; split it"
            )));
        }
    }
    Ok(found.into_iter().map(|(name, (_, value))| (name, value)).collect())
}
