//! The vault reader: under the frozen sample's key, nothing opens but the sample.
//!
//! The input is a vault file. It is read as it is, and again with its checksum put right.

#![cfg_attr(feature = "engine", no_main)]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_vault::Sealed;
use sha2::{Digest, Sha256};

const SAMPLE: &[u8] = include_bytes!("../../crates/sealpoint/tests/frozen/home-1/vault");

static KEY: LazyLock<DataKey> = LazyLock::new(|| {
    let passphrase = Passphrase::new("seven tired herons cross the weir".into());
    Sealed::parse(SAMPLE).and_then(|sealed| sealed.unwrap_key(&passphrase)).expect("the key")
});

// Argon2 runs up front, or the first input would count as a slow one.
fuzz_target!(init: LazyLock::force(&KEY), |file: &[u8]| {
    let mut mended =
        file.split_inclusive(|byte| *byte == b'\n').take(3).collect::<Vec<_>>().concat();
    mended.extend(format!("{}\n", hex::encode(Sha256::digest(&mended))).bytes());
    assert!(Sealed::parse(file).is_err() || file == mended, "damage shows without a key");

    match Sealed::parse(&mended).and_then(|sealed| sealed.open(&KEY)) {
        Ok(vault) => {
            assert!(mended == SAMPLE, "a changed vault opened");
            let again = Sealed::parse(&vault.encode().expect("it fits")).expect("our own file");
            assert_eq!(vault.reopen(&again).expect("our own file").actions(), vault.actions());
        }
        Err(error) => {
            assert!(mended != SAMPLE, "the sample did not open");
            assert!(!error.to_string().contains(char::is_control), "an error is inert");
        }
    }
});

#[cfg(not(feature = "engine"))]
fn main() {
    eprintln!("Run this with scripts/fuzz.");
}
