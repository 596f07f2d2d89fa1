//! Recognises the requests of a git push.

use http::Method;

use super::{HttpRequest, path};
use crate::git::{self, Push};
use crate::limits::CARD_BYTES;
use crate::stream::Rest;

impl HttpRequest {
    /// Whether it has the form of git's own request, on a path that servers read in only one way.
    pub(crate) fn is_for_git_push(&self) -> bool {
        self.method == Method::POST
            && self.path.ends_with(git::PUSH_PATH)
            && self.query.is_none()
            && self.media_type.as_deref() == Some(git::PUSH_TYPE)
            && self.headers.get_all(http::header::CONTENT_TYPE).iter().count() <= 1
            && self.rest != Rest::Messages
            && path::readings(&self.path).len() == 1
    }

    /// The refs that it changes, if it is a push and they can be read.
    pub fn push(&self) -> Option<Push> {
        let body = self.body.as_deref().filter(|_| self.is_for_git_push())?;
        let start = body.get(..CARD_BYTES).unwrap_or(body);
        let is_cut = start.len() < body.len() || self.rest != Rest::Nothing;
        // Unless the pack has begun, what is still to come could be anything.
        Push::read(start).filter(|push| push.has_pack || !is_cut)
    }
}
