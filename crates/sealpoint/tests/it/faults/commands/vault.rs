//! `sp init`, and `sp passphrase` with a new recovery code: a code that is in effect has been shown.

use sealpoint_core::secret::{DataKey, Passphrase};
use sealpoint_testkit::{Output, PASSPHRASE, Run, SECRET};
use sealpoint_vault::{RecoveryCode, Sealed};

use super::{Image, Place, Scenario, assert_truthful, sweep, unsealed};
use crate::faults::sample::{NEW_PASSPHRASE, token};
use crate::passphrase::saved;

/// The code in a command's output, which may have been cut short.
fn code_in(ended: &Output) -> Option<RecoveryCode> {
    let (_, rest) = ended.stdout.split_once("Recovery code: ")?;
    RecoveryCode::parse(rest.lines().next()?).ok()
}

fn sealed(place: &Place) -> Sealed {
    Sealed::read(&place.home.dir().join("vault")).unwrap()
}

/// Makes a vault with the secret `token`, and returns its key.
pub fn initialize(place: &Place) -> DataKey {
    let code = code_in(&place.home.owner(&["init"]).ok()).unwrap();
    place.home.set_secret("token", SECRET);
    sealed(place).recover_key(&code).unwrap()
}

struct Init;

impl Scenario for Init {
    fn before(&self) -> Image {
        Image::default()
    }

    fn command(&self, place: &Place) -> Run {
        place.home.owner(&["init"])
    }

    fn judge(&self, place: &Place, ended: &Output) {
        let made = place.home.dir().join("vault").exists();
        assert_truthful(ended, made);
        if made {
            let code = code_in(ended).expect("the vault's recovery code was shown");
            unsealed(place.home.dir(), &sealed(place).recover_key(&code).unwrap());
        }
    }

    fn finish(&self, place: &Place) {
        if place.home.dir().join("vault").exists() {
            place.home.owner(&["audit", "checkpoint"]).ok();
        } else {
            self.judge(place, &self.command(place).ok());
        }
    }
}

#[test]
fn after_any_fault_in_sp_init_there_is_no_vault_or_a_whole_one_whose_code_was_shown() {
    sweep(&Init, 13);
}

struct NewCode {
    before: Image,
    key: DataKey,
}

impl Scenario for NewCode {
    fn before(&self) -> Image {
        self.before.clone()
    }

    fn command(&self, place: &Place) -> Run {
        let words = ["passphrase", "--new-recovery-code", "--new-passphrase-file"];
        place.home.owner(&words).arg(saved(&place.home, "new", NEW_PASSPHRASE))
    }

    fn judge(&self, place: &Place, ended: &Output) {
        let made = sealed(place).open(&self.key).is_err();
        assert_truthful(ended, made);
        let key = if made {
            let code = code_in(ended).expect("the new recovery code was shown");
            sealed(place).recover_key(&code).unwrap()
        } else {
            self.key.clone()
        };
        assert_eq!(token(&unsealed(place.home.dir(), &key)), SECRET);
    }

    fn finish(&self, place: &Place) {
        let made = sealed(place).open(&self.key).is_err();
        let passphrase = if made { NEW_PASSPHRASE } else { PASSPHRASE };
        sealed(place).unwrap_key(&Passphrase::new(passphrase.into())).unwrap();
    }
}

#[test]
fn after_any_fault_in_a_new_recovery_code_the_old_one_holds_or_the_new_one_was_shown() {
    let place = Place::new();
    let key = initialize(&place);
    sweep(&NewCode { before: place.image(), key }, 19);
}
