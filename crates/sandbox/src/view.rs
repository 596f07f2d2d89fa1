//! The mounts that make up the sandbox's file system, and the copies that stand in for some files.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use sealpoint_os::sandbox::{Access, Entry};

/// A path is *real* if it has no link in it.
#[derive(Default)]
pub struct View {
    entries: Vec<Entry>,
    /// The real paths that the owner gave it, to write to and to read.
    writable: Vec<PathBuf>,
    readable: Vec<PathBuf>,
    /// The working folder, or the outermost work tree around it, short of the home folder.
    project: Option<PathBuf>,
    /// For the copies. The sandbox can read it.
    folder: PathBuf,
    copies: usize,
    /// Links that are made anew. They show nothing by themselves.
    links: Vec<Entry>,
    /// The folders in whose place the sandbox has another.
    substituted: Vec<PathBuf>,
    /// What is held back, in sentences.
    notices: Vec<String>,
}

impl View {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let here = std::env::current_dir()?;
        let user = std::env::home_dir().and_then(|user| user.canonicalize().ok());
        let user = user.unwrap_or_else(|| "/".into());
        let around = here.ancestors().take_while(|it| !user.starts_with(it));
        let project = around.filter(|it| *it == here || it.join(".git").exists()).last();
        let project = project.map(Path::to_owned);
        Ok(Self { folder: folder.canonicalize()?, project, ..Self::default() })
    }

    /// Under the name given and under its real one, since a link may stand for either.
    pub fn add(&mut self, path: &Path, access: Access) -> io::Result<PathBuf> {
        let (named, real) = (std::path::absolute(path)?, path.canonicalize()?);
        let plain = !named.components().any(|part| part.as_os_str() == "..");
        self.entries.push(Entry { inside: real.clone(), access, outside: real.clone() });
        if plain && named != real {
            self.entries.push(Entry { inside: named, access, outside: real.clone() });
        }
        Ok(real)
    }

    /// As [`Self::add`], for what the owner has named.
    pub fn grant(&mut self, path: &Path, access: Access) -> io::Result<PathBuf> {
        let real = self.add(path, access)?;
        let granted = if access == Access::Write { &mut self.writable } else { &mut self.readable };
        granted.push(real.clone());
        Ok(real)
    }

    /// Gives the sandbox a folder in memory at `real`. Narrower entries show inside it.
    pub fn make_empty(&mut self, real: &Path) {
        let nearest = self.around(real);
        if nearest.is_none_or(|entry| entry.access != Access::Empty) {
            let access = Access::Empty;
            self.entries.push(Entry { inside: real.into(), access, outside: real.into() });
        }
    }

    /// Shows the folder `other`, writable, at `real`. Narrower entries show inside it.
    pub fn substitute(&mut self, real: &Path, other: &Path) {
        let access = Access::Write;
        self.entries.push(Entry { inside: real.into(), access, outside: other.into() });
        self.substituted.push(real.into());
    }

    /// Shows a link as it is, and not what it leads to.
    pub fn keep_link(&mut self, link: &Path) {
        if let Some(outside) = link.read_link().ok().filter(|_| !self.has_link(link)) {
            self.links.push(Entry { inside: link.into(), access: Access::Link, outside });
        }
    }

    pub fn has_link(&self, link: &Path) -> bool {
        self.shows(link) || self.links.iter().any(|kept| kept.inside == link)
    }

    /// Shows `contents` at `real`, read-only, whether or not the file shows there.
    pub fn add_copy(&mut self, real: &Path, contents: &[u8]) -> io::Result<()> {
        if self.shows(real) {
            return self.replace(real, contents);
        }
        let outside = self.next_copy();
        fs::write(&outside, contents)?;
        self.entries.push(Entry { inside: real.into(), access: Access::Read, outside });
        Ok(())
    }

    pub fn note(&mut self, notice: String) {
        self.notices.push(notice);
    }

    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    pub fn writable(&self) -> &[PathBuf] {
        &self.writable
    }

    pub fn granted(&self) -> Vec<PathBuf> {
        [&*self.writable, &self.readable].concat()
    }

    /// The owner uncovers something by naming its exact path.
    pub fn is_named(&self, real: &Path) -> bool {
        self.writable.iter().chain(&self.readable).any(|named| named == real)
    }

    pub fn hidden(&self) -> Vec<PathBuf> {
        let covers = self.entries.iter().filter(|entry| entry.access == Access::Hidden);
        let granted = self.granted();
        let is_granted = |own: &&Entry| granted.iter().any(|it| own.inside.starts_with(it));
        let own = self.entries.iter().filter(|entry| self.is_own(entry)).filter(is_granted);
        covers.map(|entry| entry.outside.clone()).chain(own.map(|it| it.inside.clone())).collect()
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.nearest(path).is_some()
    }

    pub fn shows_real(&self, real: &Path) -> bool {
        self.nearest(real).is_some_and(|entry| entry.access != Access::Hidden)
    }

    /// Whether what the sandbox writes at `real` lands there.
    pub fn is_writable(&self, real: &Path) -> bool {
        self.nearest(real).is_some_and(|it| it.access == Access::Write && it.inside == it.outside)
    }

    /// Whether an earlier sandbox may have written `real`, even if this one only reads the project or
    /// starts in a part of it.
    pub fn was_writable(&self, real: &Path) -> bool {
        self.is_writable(real) || self.project.as_ref().is_some_and(|it| real.starts_with(it))
    }

    /// Writable, though the owner didn't ask for this very path.
    pub fn is_open(&self, real: &Path) -> bool {
        self.is_writable(real) && !self.is_named(real)
    }

    /// Whether `entry` is a folder of the sandbox's own, which shows nothing of the one outside.
    fn is_own(&self, entry: &Entry) -> bool {
        entry.access == Access::Empty
            || (entry.access == Access::Write && self.substituted.contains(&entry.inside))
    }

    fn nearest(&self, path: &Path) -> Option<&Entry> {
        self.around(path).filter(|entry| !self.is_own(entry))
    }

    fn around(&self, path: &Path) -> Option<&Entry> {
        let around = self.entries.iter().filter(|entry| path.starts_with(&entry.inside));
        around.max_by_key(|entry| (entry.inside.components().count(), entry.access))
    }

    /// For a message: as seen from the working folder, if it lies in it.
    pub fn name(&self, real: &Path) -> String {
        let here = std::env::current_dir().unwrap_or_default();
        real.strip_prefix(here).unwrap_or(real).display().to_string()
    }

    pub fn hide(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize() {
            self.cover(&real, Access::Hidden, &real);
        }
    }

    /// Shows `real` at `inside`, read-only, unless something is there already.
    pub fn show_at(&mut self, inside: &Path, real: &Path) {
        if !self.shows(inside) {
            let (inside, outside) = (inside.to_owned(), real.to_owned());
            self.entries.push(Entry { inside, access: Access::Read, outside });
        }
    }

    pub fn make_read_only(&mut self, real: &Path) {
        self.cover(real, Access::Read, real);
    }

    /// Shows `contents` in the place of a file, read-only.
    pub fn replace(&mut self, real: &Path, contents: &[u8]) -> io::Result<()> {
        let copy = self.next_copy();
        fs::write(&copy, contents)?;
        self.cover(real, Access::Replaced, &copy);
        Ok(())
    }

    /// Shows a link in the place of a file. It leads to a copy that can be written and renamed over.
    pub fn redirect(&mut self, real: &Path, contents: &[u8]) -> io::Result<PathBuf> {
        let folder = self.next_copy();
        let copy = folder.join(real.file_name().unwrap_or_default());
        fs::create_dir(&folder)?;
        fs::write(&copy, contents)?;
        self.add(&folder, Access::Write)?;
        self.link(real, &copy)?;
        Ok(copy)
    }

    /// Shows a copy of a folder's files, which can be written and is thrown away.
    pub fn copy_folder(&mut self, real: &Path) -> io::Result<()> {
        let copy = self.next_copy();
        fs::create_dir(&copy)?;
        for entry in real.read_dir()?.flatten() {
            if entry.file_type()?.is_file() {
                fs::copy(entry.path(), copy.join(entry.file_name()))?;
            }
        }
        self.cover(real, Access::Write, &copy);
        Ok(())
    }

    /// Keeps the sandbox from removing or redirecting the links in `path`. Returns where it leads.
    pub fn protect_links(&mut self, path: &Path) -> io::Result<PathBuf> {
        let resolved = crate::walk::resolve(path);
        for link in &resolved.links {
            if self.is_writable(link) {
                self.link(link, &link.read_link()?)?;
            }
        }
        Ok(resolved.end)
    }

    fn link(&mut self, place: &Path, target: &Path) -> io::Result<()> {
        let link = self.next_copy();
        symlink(target, &link)?;
        self.cover(place, Access::Replaced, &link);
        Ok(())
    }

    /// A place for a file that the sandbox can't change.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn remove_copies(&self) {
        let _ = fs::remove_dir_all(&self.folder);
    }

    fn next_copy(&mut self) -> PathBuf {
        self.copies += 1;
        self.scratch(&self.copies.to_string())
    }

    /// Puts `outside` in the place of `real`, under every name by which that shows.
    fn cover(&mut self, real: &Path, access: Access, outside: &Path) {
        let shown =
            self.entries.iter().filter(|it| it.access != Access::Hidden && !self.is_own(it));
        let places = shown.filter_map(|entry| {
            let rest = real.strip_prefix(&entry.outside).ok()?;
            Some(entry.inside.components().chain(rest.components()).collect())
        });
        let covers = places.map(|inside| Entry { inside, access, outside: outside.to_owned() });
        let covers: Vec<_> = covers.collect();
        self.entries.extend(covers);
    }

    /// Makes a mount of each folder between a writable entry and a guarded one inside it. Such a folder
    /// can't be renamed, which would move the guarded path aside and free its name for another.
    pub fn pin(&mut self) {
        let mut pins = Vec::new();
        for guarded in self.entries.iter().filter(|entry| entry.access != Access::Write) {
            let nearest = guarded.inside.parent().and_then(|folder| self.nearest(folder));
            let Some(wide) = nearest.filter(|entry| entry.access == Access::Write) else {
                continue;
            };
            let above = guarded.inside.ancestors().skip(1);
            let between = above.filter_map(|folder| folder.strip_prefix(&wide.inside).ok());
            pins.extend(between.map(|rest| Entry {
                inside: wide.inside.join(rest),
                access: Access::Write,
                outside: wide.outside.join(rest),
            }));
        }
        self.entries.extend(pins);
    }

    pub fn into_entries(mut self) -> Vec<Entry> {
        self.entries.append(&mut self.links);
        self.entries.sort();
        self.entries.dedup();
        self.entries
    }
}
