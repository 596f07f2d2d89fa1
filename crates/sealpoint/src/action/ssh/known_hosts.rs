//! What the owner's `known_hosts` files say about a host. `ssh-keygen` finds the lines that apply.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use sealpoint_actions::ssh::key::{HostKey, Shown};

use super::openssh::Host;
use crate::Done;

/// A key revocation list begins with this. Any other such file lists public keys.
const KRL_MAGIC: &[u8] = b"SSHKRL\n";

#[derive(Default)]
pub struct KnownHosts {
    pub keys: Vec<HostKey>,
    pub authorities: Vec<HostKey>,
    /// Listed without the host's port. `ssh` accepts one of them if it has no other, and ignores the rest.
    portless: Vec<HostKey>,
    revoked: Vec<(HostKey, PathBuf)>,
    /// `RevokedHostKeys`.
    revocations: Option<PathBuf>,
    /// What a certificate must name.
    name: String,
    was_read: bool,
}

impl KnownHosts {
    pub fn of(host: &Host) -> Done<Self> {
        let (alias, port) = (host.get("hostkeyalias"), host.to.origin.port);
        let name = alias.map_or_else(|| host.to.host(), str::to_owned);
        let with_port = (alias.is_none() && port != 22).then(|| format!("[{name}]:{port}"));
        let mut known = Self {
            revocations: host.get("revokedhostkeys").map(|file| host.path(file)),
            name: name.clone(),
            was_read: host.has_openssh(),
            ..Self::default()
        };
        let files = [host.files("userknownhostsfile"), host.files("globalknownhostsfile")].concat();
        for file in &files {
            known.read(file, with_port.as_ref().unwrap_or(&name), true)?;
            if with_port.is_some() {
                known.read(file, &name, false)?;
            }
        }
        Ok(known)
    }

    fn read(&mut self, file: &Path, name: &str, is_exact: bool) -> Done {
        let found = keygen(&["-F", name], file, None)?;
        for line in String::from_utf8_lossy(&found.stdout).lines() {
            let Ok(key) = HostKey::parse(line) else { continue };
            match line.split_whitespace().next() {
                Some("@revoked") => self.revoked.push((key, file.to_owned())),
                Some("@cert-authority") => self.authorities.push(key),
                _ if is_exact => self.keys.push(key),
                _ => self.portless.push(key),
            }
        }
        Ok(())
    }

    /// Fails if the key, its certificate or the signer of that is revoked.
    pub fn refuse_revoked(&self, shown: &Shown) -> Done {
        let Some(file) = self.revoked_in(shown)? else { return Ok(()) };
        Err(refused!(
            "the host key {} of {} is REVOKED in {}, so nothing was changed; ask the server's \
             administrator for its current key",
            shown.key.fingerprint(),
            self.name,
            file.display()
        ))
    }

    pub fn revoked_in(&self, shown: &Shown) -> Done<Option<&Path>> {
        let authority = shown.authority();
        let is_meant = |key: &HostKey| *key == shown.key || Some(key) == authority.as_ref();
        if let Some((_, file)) = self.revoked.iter().find(|(key, _)| is_meant(key)) {
            return Ok(Some(file));
        }
        let Some(file) = self.revocations.as_deref() else { return Ok(None) };
        let unread = |why: String| {
            let file = file.display();
            usage!("can't check the key against {file}: {why}; repair it, or your RevokedHostKeys")
        };
        let list = fs::read(file).map_err(|why| unread(why.to_string()))?;
        if !list.starts_with(KRL_MAGIC) {
            let list = String::from_utf8_lossy(&list);
            let lines = list.lines().filter(|line| !line.trim_start().starts_with('#'));
            let is_listed = lines.flat_map(HostKey::parse).any(|key| is_meant(&key));
            return Ok(is_listed.then_some(file));
        }
        let mut key = tempfile::NamedTempFile::new().map_err(|why| unread(why.to_string()))?;
        writeln!(key, "{}", shown.line()).map_err(|why| unread(why.to_string()))?;
        let said = keygen(&["-Q"], file, Some(key.path()))?;
        match said.status.code() {
            Some(0) => Ok(None),
            Some(1) => Ok(Some(file)),
            _ => Err(unread(String::from_utf8_lossy(&said.stderr).trim().to_owned())),
        }
    }

    /// A sentence on whether they vouch for what a server has shown.
    pub fn verdict(&self, shown: &Shown) -> String {
        let key = &shown.key;
        let is_listed =
            self.keys.contains(key) || self.keys.is_empty() && self.portless.contains(key);
        let has_kind = self.keys.iter().any(|known| known.kind() == key.kind());
        match self.keys.first() {
            _ if !self.was_read => "OpenSSH is not installed, so no known_hosts was read.".into(),
            _ if is_listed => "Your known_hosts agrees.".into(),
            _ if shown.is_certified(&self.name, &self.authorities) => {
                "Your known_hosts agrees: an authority in it has certified this key.".into()
            }
            Some(_) if has_kind => {
                "WARNING: your known_hosts has a DIFFERENT key for this host.".into()
            }
            Some(other) => format!(
                "WARNING: your known_hosts has a DIFFERENT key for this host, of another type \
                 ({}), which the server did not show.",
                other.kind()
            ),
            None if self.authorities.is_empty() => {
                "Your known_hosts has no key for this host.".into()
            }
            None => "WARNING: your known_hosts has an authority for this host, and the server \
                     shows no valid certificate from it."
                .into(),
        }
    }
}

fn keygen(flags: &[&str], file: &Path, key: Option<&Path>) -> Done<Output> {
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(flags).arg("-f").arg(file).args(key).stdin(Stdio::null());
    let file = file.display();
    keygen.output().map_err(|why| usage!("`ssh-keygen` can't read {file}: {why}; install OpenSSH"))
}
