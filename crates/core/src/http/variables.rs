//! A request as conditions see it.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::Method;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::arguments::{FORM, JSON};
use super::{HttpRequest, fields, rule};
use crate::condition::value::{
    Doubt, Known, Object, REPEATED, Source, Spelling, TOO_LARGE, Value, doubt,
};
use crate::condition::{CONDITION_INPUT_BYTES, json};
use crate::stream::Rest;

impl HttpRequest {
    pub(crate) fn method_value(&self) -> Known {
        match rule::methods(self) {
            Some(all) if all.iter().all(|method| *method == self.method) => {
                Ok(Value::Text(self.method.as_str().into(), Spelling::Caseless))
            }
            _ => Err(doubt("a _method parameter may change the method")),
        }
    }

    /// The path as it is written, and then as servers might read it.
    pub(crate) fn path_values(&self) -> Vec<Value> {
        let read = self.readings().into_iter().map(|it| Value::Text(it.into(), Spelling::Caseless));
        self.relative_paths.iter().map(|path| Value::exact(path)).chain(read).collect()
    }

    pub(crate) fn header_values(&self) -> Value {
        let mut headers = Object::new(Source::Headers);
        for (name, value) in &self.headers {
            let value = match value.to_str() {
                // The proxy joins two of these into one line.
                Ok(text) if name == CONTENT_TYPE && text.contains(',') => Err(REPEATED),
                Ok(text) => Ok(Value::Text(text.into(), Spelling::Untyped)),
                Err(_) => Err(doubt("a header is not ASCII")),
            };
            headers.insert(name.as_str(), value);
        }
        Value::Object(Arc::new(headers))
    }

    /// Each knows the other's names, since many servers look for a parameter in both.
    pub(crate) fn query_and_body(&self) -> (Known, Known) {
        let query = fields::read(self.query.as_deref().unwrap_or_default().as_bytes());
        let mut body = self.body_value();
        let beside = match &mut body {
            Ok(Value::Object(object)) => {
                if let Some(object) = Arc::get_mut(object) {
                    object.merge(query.as_ref().map(Object::folded_names).map_err(Doubt::clone));
                }
                Ok(object.folded_names())
            }
            Err(doubt) if self.may_hold_parameters() => Err(doubt.clone()),
            _ => Ok(BTreeSet::new()),
        };
        let query = query.map(|mut query| {
            query.beside = beside;
            Value::Object(Arc::new(query))
        });
        (query, body)
    }

    fn body_value(&self) -> Known {
        let body = self.body.as_deref().unwrap_or_default();
        if self.rest != Rest::Nothing {
            return Err(doubt("the body is too large to read, or has not all come"));
        }
        if body.len() > CONDITION_INPUT_BYTES {
            return Err(TOO_LARGE);
        }
        let kind = self.media_type.as_deref().unwrap_or_default();
        let kind = kind.trim_end_matches(";charset=\"utf-8\"");
        let is_json = kind.starts_with("application/") && kind.ends_with("+json");
        if kind == FORM || body.is_empty() {
            fields::read(body).map(|form| Value::Object(Arc::new(form)))
        } else if kind == JSON || is_json && !kind.contains([';', ',']) {
            json::read(body)
        } else {
            Err(doubt("the body is not declared as JSON or a form, in UTF-8 and not compressed"))
        }
    }

    /// False for a plain upload, which leaves no doubt about the query.
    fn may_hold_parameters(&self) -> bool {
        let is_structured =
            |kind: &str| ["json", "urlencoded", "multipart"].iter().any(|it| kind.contains(it));
        match self.media_type.as_deref() {
            _ if self.rest == Rest::Messages => false,
            Some(kind) => is_structured(kind),
            None => {
                self.method == Method::POST
                    || [CONTENT_TYPE, CONTENT_ENCODING]
                        .iter()
                        .any(|it| self.headers.contains_key(it))
            }
        }
    }
}
