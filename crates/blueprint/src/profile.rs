//! A profile's table in an export.

use std::fmt;

use sealpoint_core::name::{Invalid, ProfileName};
use sealpoint_core::profile::Profile;

use crate::section::Section;
use crate::write::{Field, Fields, list, one, table};

const KEYS: [&str; 8] =
    ["action", "folder", "allow", "deny", "confirm", "limit", "approval-timeout", "unattended"];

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
