//! The home that every trial copies, with its keys, so that no trial pays for a passphrase.

use std::path::{Path, PathBuf};

use sealpoint_audit::Log;
use sealpoint_core::limits::SEGMENT_BYTES;
use sealpoint_core::record::Event;
use sealpoint_core::secret::{DataKey, Passphrase, SecretValue};
use sealpoint_testkit::{Home, PASSPHRASE, Receiver, SECRET};
use sealpoint_vault::{Rekeying, Sealed, Vault};

use super::disk::Image;

pub const NEW_SECRET: &str = "sp-test-second-9d41c7e0";
pub const NEW_PASSPHRASE: &str = "a brand new passphrase";
pub const FIRST_SEGMENT: &str = "audit/0000000000000001.log";

/// How the last writer left the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Past {
    Closed,
    /// Killed, with rows that only the page cache has.
    Unsynced,
    /// With part of a row on the disk.
    Torn,
    /// The next row begins a segment.
    Filled,
}

pub struct Sample {
    pub receiver: Receiver,
    pub library: PathBuf,
    pub key: DataKey,
    pub rekeying: Rekeying,
    pub past: Past,
    pub cached: Image,
    pub durable: Image,
    _home: Home,
}

impl Sample {
    pub fn new(past: Past) -> Self {
        let (receiver, home) = (Receiver::http(), Home::initialized());
        home.configure("session-approval", "off");
        home.set_secret("token", SECRET);
        home.add_action("api", &receiver, &["--secret", "token"]);
        let sealed = Sealed::read(&home.dir().join("vault")).unwrap();
        let key = sealed.unwrap_key(&Passphrase::new(PASSPHRASE.into())).unwrap();
        let vault = sealed.open(&key).unwrap();
        let rekeying = vault.rekeying(&Passphrase::new(NEW_PASSPHRASE.into()), None).unwrap();

        let closed = Image::of(home.dir());
        match past {
            Past::Closed => {}
            Past::Unsynced | Past::Torn => add_rows(home.dir(), &vault, 1, 2000),
            // Base64 adds a third, so the fourth row crosses the limit.
            Past::Filled => add_rows(home.dir(), &vault, 4, SEGMENT_BYTES / 5),
        }
        let mut cached = Image::of(home.dir());
        if matches!(past, Past::Unsynced | Past::Torn) {
            let head = Path::new("audit/head.json");
            cached.0.insert(head.into(), closed.0[head].clone());
        }
        if past == Past::Torn {
            cached.0.get_mut(Path::new(FIRST_SEGMENT)).unwrap().pop();
        }
        let durable = if past == Past::Unsynced { closed } else { cached.clone() };
        let library = super::library("disk", &home);
        Self { receiver, library, key, rekeying, past, cached, durable, _home: home }
    }

    /// The vault in `dir`, and its key if that is a new one.
    pub fn open(&self, dir: &Path) -> (Vault, Option<DataKey>) {
        let sealed = Sealed::read(&dir.join("vault")).unwrap();
        if let Ok(vault) = sealed.open(&self.key) {
            return (vault, None);
        }
        let key = match sealed.open(&self.rekeying.key) {
            Ok(_) => self.rekeying.key.clone(),
            Err(_) => sealed.unwrap_key(&Passphrase::new(NEW_PASSPHRASE.into())).unwrap(),
        };
        (sealed.open(&key).unwrap(), Some(key))
    }
}

/// Which of the two values the vault holds. It must be one of them.
pub fn token(vault: &Vault) -> String {
    let name = "token".parse().unwrap();
    let is_held = |value: &&str| vault.holds(&name, &SecretValue::new((*value).into())).unwrap();
    [SECRET, NEW_SECRET].into_iter().find(is_held).expect("the secret is lost").into()
}

fn add_rows(dir: &Path, vault: &Vault, rows: usize, bytes: usize) {
    let keys = sealpoint_store::audit_keys(vault).unwrap();
    let log = Log::open(&dir.join("audit"), &keys.public()).unwrap();
    (0..rows).for_each(|_| log.note(Event::FailedUnlock { command: "x".repeat(bytes) }.into()));
    log.close();
}
