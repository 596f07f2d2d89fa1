//! Values that must not be shown: each is wiped when dropped and prints as a placeholder.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::name::{ActionName, SecretName};
use crate::time::Time;

macro_rules! hidden {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name(Zeroizing<Vec<u8>>);

        impl $name {
            pub fn new(bytes: Vec<u8>) -> Self {
                Self(Zeroizing::new(bytes))
            }

            pub fn expose(&self) -> &[u8] {
                &self.0
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.expose().ct_eq(other.expose()).into()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(concat!(stringify!($name), "(hidden)"))
            }
        }

        impl From<Exposed> for $name {
            fn from(exposed: Exposed) -> Self {
                Self(exposed.0)
            }
        }

        impl AsRef<[u8]> for $name {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
    };
}

hidden!(
    /// A credential.
    SecretValue
);
hidden!(
    /// What the owner types.
    Passphrase
);
hidden!(
    /// The vault's data key on its way from an owner's command to the holder of the home.
    /// Showing it proves that the owner opened one of the vault's key slots.
    DataKey
);

hidden!(
    /// Opens one recording. Only its call's encrypted row holds it.
    RecordingKey
);

hidden!(
    /// Opens the audit log's entries, and can't sign them.
    JournalKey
);

/// The secrets of one call, in the clear for as long as the call runs.
pub type Secrets = BTreeMap<SecretName, SecretValue>;

/// What a use of a secret takes. `verify` implies `confirm`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub confirm: bool,
    pub verify: bool,
}

/// All that may be shown of a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretFacts {
    pub name: SecretName,
    /// Whether every use asks the owner, and whether the answer must be a passkey's touch.
    pub confirm: bool,
    pub verify: bool,
    /// The actions that use it.
    pub actions: Vec<ActionName>,
    /// Where those actions, and the settings, send it.
    pub targets: Vec<String>,
    /// The actions that a console added with this value, and without proof of the owner.
    pub unproved: Vec<ActionName>,
    /// Whether there is an earlier value to roll back to.
    pub has_earlier: bool,
    pub created: Time,
    pub updated: Time,
}

/// Hidden bytes as a message carries them.
pub struct Exposed(Zeroizing<Vec<u8>>);

/// For `#[serde(with)]`. Hidden values have no `Serialize`, so each place that writes one says so.
pub mod exposed {
    use super::*;

    pub fn serialize<S: Serializer>(value: &impl AsRef<[u8]>, to: S) -> Result<S::Ok, S::Error> {
        Zeroizing::new(hex::encode(value)).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: From<Exposed>>(
        from: D,
    ) -> Result<T, D::Error> {
        let text = Zeroizing::<String>::deserialize(from)?;
        let mut bytes = Zeroizing::new(vec![0; text.len() / 2]);
        hex::decode_to_slice(text.as_bytes(), &mut bytes)
            .map_err(|_| serde::de::Error::custom("a hidden value is not hexadecimal"))?;
        Ok(Exposed(bytes).into())
    }
}
