//! A backup's envelope: the vault's key slots, then a stream of encrypted chunks.
//!
//! Each chunk's nonce holds its number and whether it is the last, so none can be moved, dropped or
//! added. `docs/formats/backup-format.md` specifies the file.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read, Write};

use chacha20poly1305::ChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit};
use sealpoint_core::id::random;
use sealpoint_core::limits::{KIB, VAULT_HEADER_BYTES};
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_core::time::Time;
use serde::{Deserialize, Serialize};

use crate::key::{VaultId, derive};
use crate::sealed::checksum;
use crate::slot::Slots;
use crate::{KeySeed, NamedKey, RecoveryCode, Vault, VaultError};

/// How a backup of any version starts.
pub const MAGIC: &str = "sealpoint-backup ";
const VERSION: u32 = 1;
/// For a vault that lists chains, so that a version which knows of none refuses the backup.
const VERSION_WITH_CHAINS: u32 = 2;
/// Part of the format. Only the last chunk is shorter.
const CHUNK_BYTES: usize = 64 * KIB;
const TAG_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a backup that `sp backup` wrote; check the path")]
    Foreign,
    #[error("it was written by a newer version of Sealpoint; upgrade `sp` to restore it")]
    Newer,
    #[error("it is damaged: {0}; try another copy")]
    Damaged(&'static str),
    #[error("it can't be read: {0}")]
    Unreadable(io::Error),
}

impl From<io::Error> for BackupError {
    /// `Read` can only fail with an `io::Error`, so that is what carries damage.
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Unreadable)
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    time: Time,
    vault: VaultId,
    #[serde(with = "hex")]
    salt: [u8; 32],
    slots: Slots,
}

/// One backup's key, and the number of its next chunk.
struct Chunks {
    cipher: ChaCha20Poly1305,
    next: u64,
}

impl Chunks {
    /// `sum` covers the first two lines, so a change to them gives another key.
    fn new(header: &Header, sum: &str, key: &DataKey) -> io::Result<Self> {
        let info = format!("{MAGIC}{VERSION} chunk key {}", sum.trim_end());
        let key = derive(&header.salt, key.expose(), info.as_bytes()).map_err(io::Error::other)?;
        Ok(Self { cipher: ChaCha20Poly1305::new((&*key).into()), next: 0 })
    }

    fn nonce(&mut self, last: bool) -> [u8; 12] {
        let [_, _, _, _, nonce @ ..] =
            (u128::from(self.next) << 8 | u128::from(last)).to_be_bytes();
        self.next += 1;
        nonce
    }
}

/// Encrypts what is written to it. Without [`Self::finish`], the backup reads as cut short.
pub struct BackupWriter<W> {
    output: W,
    chunks: Chunks,
    plain: Vec<u8>,
}

impl<W: Write> BackupWriter<W> {
    /// Whatever opens `vault` now will open the backup. `key` is the vault's.
    pub fn begin(mut output: W, vault: &Vault, key: &DataKey, time: Time) -> io::Result<Self> {
        let version = if vault.roster().is_empty() { VERSION } else { VERSION_WITH_CHAINS };
        let (vault, slots) = (vault.header.id, vault.header.slots.clone());
        let header = Header { time, vault, salt: random(), slots };
        let front = format!("{MAGIC}{version}\n{}\n", serde_json::to_string(&header)?);
        let sum = checksum(&[&front]);
        output.write_all((front + &sum).as_bytes())?;
        Ok(Self { output, chunks: Chunks::new(&header, &sum, key)?, plain: Vec::new() })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.seal(true)?;
        self.output.flush()
    }

    fn seal(&mut self, last: bool) -> io::Result<()> {
        let nonce = self.chunks.nonce(last);
        let sealed = self.chunks.cipher.encrypt((&nonce).into(), self.plain.as_slice());
        let sealed = sealed.map_err(|_| io::Error::other("encryption failed"))?;
        self.plain.clear();
        self.output.write_all(&sealed)
    }
}

impl<W: Write> Write for BackupWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.get(..CHUNK_BYTES - self.plain.len()).unwrap_or(bytes);
        self.plain.extend_from_slice(taken);
        if self.plain.len() == CHUNK_BYTES {
            self.seal(false)?;
        }
        Ok(taken.len())
    }

    /// A chunk leaves only once it is full.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A backup whose header has been read. It is not authenticated yet.
pub struct SealedBackup<R> {
    input: R,
    header: Header,
    sum: String,
}

impl<R: BufRead> SealedBackup<R> {
    pub fn read(mut input: R) -> Result<Self, BackupError> {
        let mut line = || {
            let mut line = Vec::new();
            let most = (VAULT_HEADER_BYTES + KIB) as u64;
            let read = input.by_ref().take(most).read_until(b'\n', &mut line);
            read.map(|_| String::from_utf8_lossy(&line).into_owned())
        };
        let version = line()?;
        match version.strip_prefix(MAGIC).and_then(|digits| digits.trim_end().parse().ok()) {
            Some(VERSION | VERSION_WITH_CHAINS) => {}
            Some(later) if later > VERSION_WITH_CHAINS => return Err(BackupError::Newer),
            _ => return Err(BackupError::Foreign),
        }
        let (header, sum) = (line()?, line()?);
        // Without a checksum, a flipped bit in a slot would pass for a wrong passphrase.
        if sum != checksum(&[&version, &header]) {
            return Err(BackupError::Damaged("its header was changed or cut short"));
        }
        let header = serde_json::from_str(&header);
        let header = header.map_err(|_| BackupError::Damaged("its header can't be read"))?;
        Ok(Self { input, header, sum })
    }

    pub fn time(&self) -> Time {
        self.header.time
    }

    pub fn unwrap_key(&self, passphrase: &Passphrase) -> Result<DataKey, VaultError> {
        self.header.slots.unwrap_key(self.header.vault, passphrase)
    }

    pub fn recover_key(&self, code: &RecoveryCode) -> Result<DataKey, VaultError> {
        self.header.slots.recover_key(self.header.vault, code)
    }

    pub fn key(&self, name: &str) -> Result<NamedKey, VaultError> {
        self.header.slots.key(name)
    }

    pub fn unwrap_with(&self, name: &str, seed: &KeySeed) -> Result<DataKey, VaultError> {
        self.header.slots.unwrap_with(self.header.vault, name, seed)
    }

    pub fn open(self, key: &DataKey) -> Result<BackupReader<R>, BackupError> {
        let chunks = Chunks::new(&self.header, &self.sum, key)?;
        Ok(BackupReader { input: self.input, chunks, plain: VecDeque::new(), ended: false })
    }
}

/// Gives only bytes that are authentic, and ends only where the writer finished.
pub struct BackupReader<R> {
    input: R,
    chunks: Chunks,
    plain: VecDeque<u8>,
    ended: bool,
}

impl<R: Read> Read for BackupReader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.plain.is_empty() && !self.ended {
            let whole = CHUNK_BYTES + TAG_BYTES;
            let mut sealed = Vec::with_capacity(whole);
            let last = self.input.by_ref().take(whole as u64).read_to_end(&mut sealed)? < whole;
            let nonce = self.chunks.nonce(last);
            let plain = self.chunks.cipher.decrypt((&nonce).into(), sealed.as_slice());
            let damaged = BackupError::Damaged("it was changed or cut short");
            self.plain = plain.map_err(|_| io::Error::other(damaged))?.into();
            self.ended = last;
        }
        self.plain.read(into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEALED_BYTES: usize = CHUNK_BYTES + TAG_BYTES;

    fn new_vault() -> (Vault, DataKey) {
        Vault::create(&Passphrase::new("x".into()), &RecoveryCode::fresh(), |_| 0.into()).unwrap()
    }

    fn written((vault, key): &(Vault, DataKey), plain: &[u8]) -> Vec<u8> {
        let mut file = Vec::new();
        let mut writer = BackupWriter::begin(&mut file, vault, key, Time::now()).unwrap();
        writer.write_all(plain).unwrap();
        writer.finish().unwrap();
        file
    }

    fn read(file: &[u8], key: &DataKey) -> Result<Vec<u8>, BackupError> {
        let mut plain = Vec::new();
        SealedBackup::read(file)?.open(key)?.read_to_end(&mut plain)?;
        Ok(plain)
    }

    #[test]
    fn every_length_around_a_chunks_end_comes_back() {
        let vault = new_vault();
        for length in [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES] {
            let plain: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
            assert!(read(&written(&vault, &plain), &vault.1).unwrap() == plain, "{length}");
        }
    }

    #[test]
    fn every_changed_byte_and_every_cut_is_noticed() {
        let vault = new_vault();
        let file = written(&vault, b"contents");
        for at in 0..file.len() {
            let mut changed = file.clone();
            changed[at] ^= 1;
            assert!(read(&changed, &vault.1).is_err() && read(&file[..at], &vault.1).is_err());
        }
    }

    #[test]
    fn chunks_cannot_be_moved_dropped_repeated_or_taken_from_another_backup() {
        let (vault, plain) = (new_vault(), vec![7; 2 * CHUNK_BYTES]);
        let (file, other) = (written(&vault, &plain), written(&vault, &plain));
        let (front, chunks) = file.split_at(file.len() - 2 * SEALED_BYTES - TAG_BYTES);
        let [a, b, end] = chunks.chunks(SEALED_BYTES).collect::<Vec<_>>()[..] else { panic!() };
        let foreign = &other[front.len()..][..SEALED_BYTES];
        assert!(read(&[front, a, b, end].concat(), &vault.1).is_ok());
        for parts in [
            &[b, a, end][..],
            &[a, b],
            &[a, end],
            &[a, a, b, end],
            &[foreign, b, end],
            &[a, b, end, b"\n"],
        ] {
            let opened = read(&[front, &parts.concat()].concat(), &vault.1);
            assert!(matches!(opened, Err(BackupError::Damaged(_))));
        }
    }

    #[test]
    fn a_header_edited_with_its_checksum_put_right_opens_nothing() {
        let vault = new_vault();
        let file = written(&vault, b"contents");
        let parts: Vec<_> = file.splitn(4, |byte| *byte == b'\n').collect();
        let header = str::from_utf8(parts[1]).unwrap().replacen(r#""time":"2"#, r#""time":"1"#, 1);
        let front = format!("{MAGIC}1\n{header}\n");
        let edited = [front.as_bytes(), checksum(&[&front]).as_bytes(), parts[3]].concat();
        assert!(SealedBackup::read(&edited[..]).is_ok() && read(&edited, &vault.1).is_err());
    }
}
