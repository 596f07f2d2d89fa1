//! A request as a card shows it.

use percent_encoding::percent_decode_str;

use super::HttpRequest;
use super::arguments::FORM;
use crate::call::Shown;
use crate::git::Push;
use crate::limits::{CARD_BYTES, RECORDED_CHARS};
use crate::refusal::Refusal;
use crate::stream::Rest;
use crate::text;

impl HttpRequest {
    pub(crate) fn shown(&self) -> Result<Shown, Refusal> {
        let query = self.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        let (method, origin, path) = (&self.method, &self.origin, self.whole_path());
        let mut shown = Shown::titled(&format!("{method} {origin}{path}{query}"));
        let decoded: Vec<u8> = percent_decode_str(&path).collect();
        if decoded != path.as_bytes() {
            shown.lines.push(format!("path, decoded: {}", text::bytes(&decoded)));
        }
        shown
            .lines
            .extend(self.query.as_ref().and_then(|it| decoded_pairs("query", it.as_bytes())));
        for (name, value) in &self.headers {
            shown.lines.push(format!("{name}: {}", text::bytes(value.as_bytes())));
        }
        shown.lines.extend(self.own.as_ref().map(|own| own.line()));
        match self.push() {
            Some(push) => self.add_push(&push, &mut shown),
            None => self.add_body(&mut shown)?,
        }
        Ok(shown)
    }

    /// What the push does comes first, ahead of the request that carries it.
    fn add_push(&self, push: &Push, shown: &mut Shown) {
        let start = self.body.as_ref().map_or(0, Vec::len) as u64;
        let size = match self.rest {
            Rest::Nothing if !push.has_pack => String::new(),
            Rest::Nothing => format!(", {}", text::size(start)),
            Rest::Body(Some(length)) => format!(", {}", text::size(length)),
            _ => format!(", at least {}", text::size(self.read_ahead.max(start))),
        };
        let title = text::line(&format!("{push}{size}"));
        let summary = format!("a git push: {title}, by {}", shown.summary);
        shown.summary = text::clip(&summary, RECORDED_CHARS);
        shown.lines.insert(0, format!("git push: {title}"));
        shown.lines.extend(push.details());
    }

    fn add_body(&self, shown: &mut Shown) -> Result<(), Refusal> {
        if let Some(body) = &self.body {
            let is_cut = matches!(self.rest, Rest::Body(_));
            let name = if is_cut { "start of the body" } else { "body" };
            match self.media_type.as_deref() {
                Some(kind) if kind.starts_with("multipart/") => shown.add_parts(name, body)?,
                kind => shown.add_content(name, kind, body)?,
            }
            let is_form = self.media_type.as_ref().is_some_and(|kind| kind.starts_with(FORM));
            if is_form && body.len() <= CARD_BYTES {
                shown.lines.extend(decoded_pairs("form", body));
            }
        }
        if self.is_for_git_push() {
            shown.lines.push("NOT SHOWN: the refs of this git push, which can't be read".into());
        }
        shown.lines.extend(match self.rest {
            Rest::Nothing => None,
            Rest::Body(None) => {
                Some("NOT SHOWN: the rest of the body, whose length is not known".into())
            }
            Rest::Body(Some(length)) => {
                Some(format!("NOT SHOWN: the rest of the body, which has {length} bytes in all"))
            }
            Rest::Messages => Some("NOT SHOWN: the messages of this WebSocket".into()),
        });
        Ok(())
    }
}

/// `None` if there is nothing to decode. The quotes keep a value from posing as a further pair.
fn decoded_pairs(what: &str, encoded: &[u8]) -> Option<String> {
    memchr::memchr2(b'%', b'+', encoded)?;
    let quoted = |it: &str| format!("\"{}\"", it.replace('\\', "\\\\").replace('"', "\\\""));
    let is_plain = |c: char| c.is_alphanumeric() || "_-.[]".contains(c);
    let pairs = url::form_urlencoded::parse(encoded).map(|(name, value)| {
        let name = if name.chars().all(is_plain) { name.into_owned() } else { quoted(&name) };
        format!("{name}={}", quoted(&value))
    });
    Some(text::line(&format!("{what}, decoded: {}", text::listed(pairs))))
}
