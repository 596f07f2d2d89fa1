//! A profile's table in an export.

use std::collections::BTreeMap;
use std::fmt;

use sealpoint_core::action::Actions;
use sealpoint_core::name::{Invalid, ProfileName};
use sealpoint_core::profile::Profile;

use crate::section::Section;
use crate::write::{Field, Fields, list, one, table};

const KEYS: [&str; 8] =
    ["action", "folder", "allow", "deny", "confirm", "limit", "approval-timeout", "unattended"];

/// Where each profile's heading, rules and limits stand in a file. A profile can be checked only
/// against a vault, so that is long after the file was read.
#[derive(Clone, Debug, Default)]
pub struct ProfileLines(BTreeMap<ProfileName, (usize, [Vec<usize>; 4])>);

/// The layout of a file is no part of its set-up.
impl PartialEq for ProfileLines {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for ProfileLines {}

impl ProfileLines {
    pub(crate) fn note(&mut self, profile: &Profile, section: Section<'_>) {
        let entries = profile.lists().map(|(key, _)| section.lines(key));
        self.0.insert(profile.name.clone(), (section.line(), entries));
    }

    /// As [`Profile::check`], with the line of the entry that has the mistake, or else the heading's.
    pub(crate) fn check(
        &self,
        new: &Profile,
        actions: &Actions,
        old: Option<&Profile>,
    ) -> Result<(), Invalid> {
        let Err(why) = new.check(actions, old) else { return Ok(()) };
        let Some((heading, lines)) = self.0.get(&new.name) else { return Err(why) };
        let mut bare = new.clone();
        bare.lists_mut().into_iter().for_each(Vec::clear);
        let at = |line: &usize| Invalid(format!("line {line}: {why}"));
        if bare.check(actions, old).is_err() {
            return Err(at(heading));
        }
        for (list, ((_, entries), lines)) in new.lists().into_iter().zip(lines).enumerate() {
            for (entry, line) in entries.iter().zip(lines) {
                let mut alone = bare.clone();
                if let Some(own) = alone.lists_mut().into_iter().nth(list) {
                    own.push(entry.clone());
                }
                if alone.check(actions, old).is_err_and(|own| own.0 == why.0) {
                    return Err(at(line));
                }
            }
        }
        Err(at(heading))
    }
}

pub fn read(name: ProfileName, section: Section<'_>) -> Result<Profile, Invalid> {
    section.only("a profile", &KEYS)?;
    Ok(Profile {
        name,
        // An empty list allows no action, unlike a missing one.
        actions: section.get("action").map(|_| section.list("action")).transpose()?,
        folders: section.each("folder", |folder| Ok(folder.to_owned()))?,
        allow: section.list("allow")?,
        deny: section.list("deny")?,
        confirm: section.list("confirm")?,
        limits: section.list("limit")?,
        approval_timeout: section.one("approval-timeout")?,
        unattended: section.flag("unattended")?.unwrap_or(false),
    })
}

pub fn write(f: &mut fmt::Formatter<'_>, profile: &Profile) -> fmt::Result {
    writeln!(f, "\n[profiles.{}]", profile.name)?;
    table(f, fields(profile))
}

pub fn fields(profile: &Profile) -> Fields {
    let mut fields = Vec::new();
    if let Some(actions) = &profile.actions {
        fields.push(list("action", actions).unwrap_or(("action", Field::List(Vec::new()))));
    }
    fields.extend(list("folder", &profile.folders));
    fields.extend(profile.lists().into_iter().filter_map(|(key, entries)| list(key, entries)));
    fields.extend(profile.approval_timeout.map(|span| one("approval-timeout", span)));
    fields.extend(profile.unattended.then(|| ("unattended", Field::One("true".into()))));
    fields
}
