//! The owner's text with `{secret:NAME}` in it. Text from an agent is never read as a template.

use std::fmt;
use std::str::FromStr;

use crate::name::{Invalid, SecretName};
use crate::secret::{SecretValue, Secrets};

const OPENING: &str = "{secret:";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Secret(SecretName),
}

impl Template {
    pub fn secret(name: &SecretName) -> Self {
        Self(vec![Piece::Secret(name.clone())])
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretName> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Secret(name) => Some(name),
            Piece::Text(_) => None,
        })
    }

    /// What follows the template at the start of `text`, with one of `stand_ins` for each secret.
    pub(super) fn strip_from<'a>(&self, text: &'a str, stand_ins: &[String]) -> Option<&'a str> {
        self.0.iter().try_fold(text, |rest, piece| match piece {
            Piece::Text(text) => rest.strip_prefix(text.as_str()),
            Piece::Secret(_) => stand_ins.iter().find_map(|it| rest.strip_prefix(it.as_str())),
        })
    }

    /// Puts in each secret as `place` writes it. `place` fails with the reason why one doesn't fit.
    pub fn fill(
        &self,
        secrets: &Secrets,
        place: impl Fn(&SecretValue) -> Result<SecretValue, &'static str>,
    ) -> Result<SecretValue, Invalid> {
        let filled = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => Ok(SecretValue::new(text.clone().into_bytes())),
            Piece::Secret(name) => secrets
                .get(name)
                .ok_or("doesn't exist")
                .and_then(&place)
                .map_err(|why| Invalid(format!("the secret {name} {why}; see sp secret set"))),
        });
        let filled = filled.collect::<Result<Vec<_>, _>>()?;
        Ok(SecretValue::new(filled.iter().map(SecretValue::expose).collect::<Vec<_>>().concat()))
    }
}

impl FromStr for Template {
    type Err = Invalid;

    fn from_str(mut rest: &str) -> Result<Self, Invalid> {
        let mut pieces = Vec::new();
        while let Some((before, after)) = rest.split_once(OPENING) {
            let (name, after) = after
                .split_once('}')
                .ok_or_else(|| Invalid("a {secret:NAME} lacks its closing '}'".into()))?;
            pieces.extend([Piece::Text(before.into()), Piece::Secret(name.parse()?)]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.into()));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Secret(name) => write!(f, "{OPENING}{name}}}"),
        })
    }
}
