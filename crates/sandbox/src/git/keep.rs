//! Brings the settings of routine work, such as a branch's upstream, from the sandbox's copy of a config
//! into the real one.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sealpoint_os::sandbox::watch::{self, Folder};

use super::guard::PrivateConfig;
use super::program::{Git, output};
use super::read;
use super::review::{Review, listed};
use super::settings::Setting;

/// How many changed keys are brought over.
const KEPT_KEYS: usize = 200;

pub fn settings(review: &mut Review<'_>, file: &Path, private: &PrivateConfig) {
    let (git, name) = (&review.guard.git, review.view.name(file));
    let parsed = |file: &Path| read(file).ok().and_then(|text| git.settings(&text));
    let Some(real) = git.settings(&private.real) else { return };
    let Some(before) = git.settings(&private.before) else { return };

    // Saving it outside drops its mount for a moment.
    let mut gained = parsed(file).unwrap_or_default();
    gained.retain(|setting| !setting.is_harmless() && !real.contains(setting));
    if !gained.is_empty() {
        let keys = listed(gained.iter().map(|setting| &*setting.key));
        review.notify(format!("{name} gained {keys} while the sandbox ran; check that you set it"));
    }

    let Some(after) = parsed(&private.copy) else {
        return review
            .notify(format!("{name} is as it was, since git can't read the sandbox's copy"));
    };
    let keys: BTreeSet<_> = before.iter().chain(&after).map(|setting| &*setting.key).collect();
    let (mut kept, mut dropped) = (Vec::new(), Vec::new());
    for key in keys {
        let (old, new) = (with_key(&before, key), with_key(&after, key));
        // The owner's next push would go to wherever the sandbox has pointed a remote.
        let is_moved = key.ends_with(".url") && !old.is_empty() && !new.is_empty();
        let is_held_back = old != with_key(&real, key);
        if old == new {
            continue;
        } else if old.iter().chain(&new).all(|it| it.is_routine())
            && !is_moved
            && !is_held_back
            && kept.len() < KEPT_KEYS
            && new.len() < KEPT_KEYS
        {
            kept.push((key, new));
        } else {
            dropped.push(key);
        }
    }
    if !kept.is_empty() {
        if let Err(why) = write(git, file, &review.view.scratch("config"), &kept) {
            let keys = listed(kept.iter().map(|(key, _)| *key));
            return review.notify(format!("{name} can't be written ({why}), so it lacks {keys}"));
        }
        let settings = kept.iter().flat_map(|(_, settings)| settings);
        for remote in settings.filter(|setting| setting.pattern() == "remote.*.url") {
            review.notify(format!("the sandbox added {} to {name}", remote.key));
        }
    }
    if !dropped.is_empty() {
        let keys = listed(dropped);
        review.notify(format!("not kept in {name}: {keys}; set it outside if you want it"));
    }
}

fn with_key<'a>(settings: &'a [Setting], key: &str) -> Vec<&'a Setting> {
    settings.iter().filter(|setting| setting.key == key).collect()
}

/// Under git's own lock, and in place: a rename would drop another sandbox's mount on the file.
fn write(git: &Git, file: &Path, draft: &Path, keys: &[(&str, Vec<&Setting>)]) -> io::Result<()> {
    let (parent, name) = file.parent().zip(file.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = Folder::open(parent)?;
    let lock = folder.path().join(name).with_added_extension("lock");
    File::create_new(&lock).map_err(|why| io::Error::other(format!("its lock: {why}")))?;
    let written = edit(git, file, draft, keys);
    fs::remove_file(&lock).and(written)
}

fn edit(git: &Git, file: &Path, draft: &Path, keys: &[(&str, Vec<&Setting>)]) -> io::Result<()> {
    let old = read(file)?;
    fs::write(draft, &old)?;
    let config = |how: &str| {
        let mut command = git.command(Path::new("/")).ok_or(io::ErrorKind::NotFound)?;
        command.args(["config", "--file"]).arg(draft).args([how, "--"]);
        Ok::<_, io::Error>(command)
    };
    for (key, settings) in keys {
        // This fails where the key is new.
        output(config("--unset-all")?.arg(key));
        for setting in settings {
            output(config("--add")?.arg(key).arg(&setting.value))
                .ok_or_else(|| io::Error::other("git refuses a value"))?;
        }
    }
    // Blank lines keep the file valid at each step, and meet a full disk before anything is changed.
    let (mut new, real) = (fs::read(draft)?, watch::open_regular(file, true)?);
    let length = new.len();
    real.write_all_at(&vec![b'\n'; length.saturating_sub(old.len())], old.len() as u64)?;
    new.resize(length.max(old.len()), b'\n');
    real.write_all_at(&new, 0)?;
    real.set_len(length as u64)
}
