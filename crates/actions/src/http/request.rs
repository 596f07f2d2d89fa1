//! Joins a planned request and its credential into the head that goes on the wire.

use bytes::Bytes;
use http::header::{
    ACCEPT, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING, UPGRADE, USER_AGENT,
};
use http::uri::PathAndQuery;
use http::{HeaderValue, Method};
use sealpoint_core::http::HttpRequest;
use sealpoint_core::http::credential::Credential;
use sealpoint_core::refusal::{Code, Refusal};
use sealpoint_core::stream::Rest;
use zeroize::Zeroizing;

use super::authorize::sensitive;

/// Some APIs refuse a request that names no client.
pub const CLIENT: &str = concat!("sealpoint/", env!("CARGO_PKG_VERSION"));

/// The head for a body of `length` bytes, or for none.
pub fn head(
    request: &HttpRequest,
    length: Option<usize>,
    credential: &Credential,
) -> Result<http::Request<()>, Refusal> {
    let mut head = http::Request::new(());
    *head.method_mut() = request.method.clone();
    *head.uri_mut() = path_and_query(request, credential).ok_or_else(unfit)?.into();

    let headers = head.headers_mut();
    headers.insert(HOST, request.origin.authority().try_into().map_err(|_| unfit())?);
    let written = request.written.as_deref();
    if let Some(written) = written {
        headers.extend(written.framing.clone());
    } else {
        headers.insert(USER_AGENT, HeaderValue::from_static(CLIENT));
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
    }
    headers.extend(request.headers.clone());
    for (name, secret) in &credential.headers {
        headers.insert(name, sensitive("", secret).map_err(|_| unfit())?);
    }
    let was_chunked = written.is_some_and(|written| written.has(&TRANSFER_ENCODING));
    let expects_body = match written {
        Some(written) => was_chunked || written.has(&CONTENT_LENGTH),
        None => matches!(request.method, Method::POST | Method::PUT | Method::PATCH),
    };
    let stays_chunked = was_chunked && request.rest == Rest::Nothing && length > Some(0);
    let rest = if stays_chunked { Rest::Body(None) } else { request.rest };
    match (rest, length.or(expects_body.then_some(0))) {
        (Rest::Nothing, length) => {
            headers.extend(length.map(|length| (CONTENT_LENGTH, HeaderValue::from(length))))
        }
        (Rest::Body(Some(length)), _) => drop(headers.insert(CONTENT_LENGTH, length.into())),
        (Rest::Body(None), _) => {
            drop(headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")))
        }
        (Rest::Messages, _) => {
            headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
            headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        }
    }
    Ok(head)
}

fn path_and_query(request: &HttpRequest, credential: &Credential) -> Option<PathAndQuery> {
    let mut parts = vec![credential.base_path.expose(), request.path.as_bytes()];
    if parts.iter().all(|part| part.is_empty()) {
        parts.push(b"/");
    }
    let asked = request.query.iter().map(String::as_bytes);
    for (index, pairs) in asked.chain(credential.query.iter().map(AsRef::as_ref)).enumerate() {
        parts.extend([if index == 0 { b"?" } else { b"&" }.as_slice(), pairs]);
    }
    PathAndQuery::from_maybe_shared(Bytes::from_owner(Zeroizing::new(parts.concat()))).ok()
}

fn unfit() -> Refusal {
    let message = "The URL and headers don't make a valid request once the credential is added.";
    Refusal::new(Code::InvalidArguments, message)
}
