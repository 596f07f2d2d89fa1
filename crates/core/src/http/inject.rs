//! Whose credential a request from the proxy goes out with: the action's, or the tool's own.

use std::str::FromStr;

use http::HeaderName;
use percent_encoding::utf8_percent_encode;
use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use super::credential::Auth;
use super::dummy::{Dummies, header_holds, holds};
use super::form::ESCAPED;
use super::{HttpRequest, HttpTarget};
use crate::name::{ActionName, Invalid};
use crate::refusal::Refusal;
use crate::route::MARK_START;
use crate::secret::SecretValue;
use crate::stream::Rest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inject {
    #[default]
    Always,
    /// Only for a request that holds one of the action's placeholders.
    Placeholder,
}

crate::display_as_serialized!(Inject);

impl Inject {
    pub fn is_always(&self) -> bool {
        *self == Self::Always
    }
}

impl FromStr for Inject {
    type Err = Invalid;

    fn from_str(word: &str) -> Result<Self, Invalid> {
        match word {
            "always" => Ok(Self::Always),
            "placeholder" => Ok(Self::Placeholder),
            _ => Err(Invalid("inject is always or placeholder".into())),
        }
    }
}

/// What a tool sent where the action would put its secrets. It is kept apart from the request's headers
/// and query, so that no card or row shows it.
pub struct OwnCredential {
    /// The action's target, without the parts of its credential that this request doesn't get.
    pub target: HttpTarget,
    pub(super) headers: Vec<(HeaderName, SecretValue)>,
    /// Names and decoded values.
    query: Vec<(String, SecretValue)>,
}

impl OwnCredential {
    /// Encoded anew, so that a pair can't hold another that the rules have not seen.
    pub(super) fn pairs(&self) -> impl Iterator<Item = SecretValue> {
        self.query.iter().map(|(name, value)| {
            let name = utf8_percent_encode(name, ESCAPED);
            let value = percent_encoding::percent_encode(value.expose(), ESCAPED);
            SecretValue::new(format!("{name}={value}").into_bytes())
        })
    }

    /// Each token, without a word such as `Bearer` before it.
    pub fn tokens(&self) -> impl Iterator<Item = &[u8]> {
        let values = self.headers.iter().map(|it| &it.1).chain(self.query.iter().map(|it| &it.1));
        values.filter_map(|value| value.expose().rsplit(|byte| *byte == b' ').next())
    }

    /// For a card.
    pub(super) fn line(&self) -> String {
        let names = self.headers.iter().map(|it| it.0.as_str());
        let names = crate::text::listed(names.chain(self.query.iter().map(|it| it.0.as_str())));
        match names.is_empty() {
            true => "without the action's credential".into(),
            false => format!("NOT SHOWN: the tool's own credential, which it keeps in {names}"),
        }
    }
}

/// Plans a request from the proxy, whose path has been through [`Dummies::named_path`].
pub(crate) fn plan(
    mut asked: Arguments,
    rest: Rest,
    action: &ActionName,
    target: &HttpTarget,
) -> Result<HttpRequest, Refusal> {
    let dummies = Dummies::of(action, target);
    let presents = dummies.are_in(&asked);
    dummies.drop_from_other_places(&mut asked);
    let own = (!target.inject.is_always()).then(|| own(&asked, target, &dummies)).transpose()?;
    let mut request = HttpRequest::plan(asked, target)?;
    request.rest = rest;
    let presents = presents || request.base_path.secrets().next().is_some();
    let presents = dummies.drop_from_form(&mut request, presents) || presents;
    if let Some(mut own) = own {
        let keeps = |name: &HeaderName| own.headers.iter().any(|(kept, _)| kept == name);
        let gives_way = |name: &HeaderName| !presents || keeps(name);
        own.target.headers.retain(|it| it.value.secrets().next().is_none() || !gives_way(&it.name));
        own.target.auth.take_if(|auth| match auth.header_name() {
            Some(name) => gives_way(&name),
            None => !presents || !own.query.is_empty(),
        });
        request.own = (own.target != *target).then(|| Box::new(own));
    }
    dummies.refuse_rest(&request).map(|()| request)
}

/// What `asked` has in the places of the action's secrets, other than its placeholders.
fn own(
    asked: &Arguments,
    target: &HttpTarget,
    dummies: &Dummies,
) -> Result<OwnCredential, Refusal> {
    let with_secret = target.headers.iter().filter(|it| it.value.secrets().next().is_some());
    let names = with_secret.map(|it| it.name.clone());
    let mut headers = Vec::new();
    for name in names.chain(target.auth.as_ref().and_then(Auth::header_name)) {
        match asked.headers.get(&name).filter(|value| !header_holds(value, dummies.mark())) {
            Some(value) if header_holds(value, MARK_START) => {
                return Err(dummies.foreign(&format!("The header {name}")));
            }
            Some(value) => headers.push((name, SecretValue::new(value.as_bytes().to_vec()))),
            None => {}
        }
    }
    let pairs = url::form_urlencoded::parse(asked.query.as_deref().unwrap_or_default().as_bytes());
    let mut pairs: Vec<_> =
        pairs.into_owned().filter(|(name, _)| target.sets_param(name)).collect();
    // The parameters of `--auth query` are one credential.
    if pairs.iter().any(|(_, value)| holds(value, dummies.mark())) {
        pairs.clear();
    } else if pairs.iter().any(|(_, value)| holds(value, MARK_START)) {
        return Err(dummies.foreign("The query"));
    }
    let query = pairs.into_iter().map(|(name, value)| (name, SecretValue::new(value.into())));
    Ok(OwnCredential { target: target.clone(), headers, query: query.collect() })
}
