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

impl SecretValue {
    /// A value that a person typed, pasted or piped in. One line of text loses what `echo` and
    /// editors add. Several lines keep their line ends, and a binary value stays whole.
    pub fn typed(input: &[u8]) -> Self {
        let value = match str::from_utf8(input) {
            Ok(_) if trimmed(input).contains(&b'\n') => without_bom(input),
            Ok(_) => trimmed(input),
            Err(_) => input,
        };
        Self::new(value.to_vec())
    }
}

/// `text` without a byte order mark at its start and line ends at its end.
pub fn trimmed(text: &[u8]) -> &[u8] {
    let mut text = without_bom(text);
    while let [rest @ .., b'\n' | b'\r'] = text {
        text = rest;
    }
    text
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// The secrets of one call, in the clear for as long as the call runs.
pub type Secrets = BTreeMap<SecretName, SecretValue>;

/// The approval that each use of a secret needs. `verify` implies `confirm`.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_loses_its_mark_and_its_end_but_not_its_spaces() {
        for input in [" a b ", " a b \n", " a b \r\n", " a b \n\n", "\u{feff} a b \r\n"] {
            assert_eq!(SecretValue::typed(input.as_bytes()).expose(), b" a b ", "{input:?}");
        }
    }

    #[test]
    fn several_lines_and_binary_values_stay_whole() {
        for input in [&b"-----BEGIN X-----\r\nYQ==\r\n-----END X-----\r\n"[..], b"\x80\x00\n"] {
            assert_eq!(SecretValue::typed(input).expose(), input);
        }
    }
}
