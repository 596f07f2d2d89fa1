//! Recognises the requests of a git push.

use http::Method;

use super::{HttpRequest, path};
use crate::git::{self, Push};
use crate::limits::CARD_BYTES;
use crate::refs::Effect;
use crate::stream::Rest;

/// With these, WebDAV writes to a place that the path need not name.
const WEBDAV_WRITES: [&str; 6] = ["COPY", "LOCK", "MKCOL", "MOVE", "PROPPATCH", "UNLOCK"];
/// Where a repository keeps its refs, in lower case.
const REF_FILES: [&str; 4] = ["head", "packed-refs", "refs", "reftable"];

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

    pub(crate) fn effect_on_refs(&self) -> Effect {
        if let Some(push) = self.push() {
            let is_proxied = self.written.is_some();
            return if is_proxied { Effect::Push(push) } else { Effect::Unknown(git::NOT_BY_GIT) };
        }
        let paths = path::readings(&self.whole_path());
        let has_body =
            self.rest != Rest::Nothing || self.body.as_ref().is_some_and(|body| !body.is_empty());
        if has_body && self.names_receive_pack(&paths) {
            return Effect::Unknown(git::UNREADABLE);
        }
        let method = self.method.as_str().to_ascii_uppercase();
        if self.method.is_safe() || method == "PROPFIND" {
            return Effect::None;
        }
        let paths: Vec<Vec<_>> = paths.iter().map(|path| path.split('/').collect()).collect();
        if paths.iter().any(|segments| writes_files(&method, segments)) {
            Effect::Unknown("it may write a ref without a push, as WebDAV does")
        } else if paths.iter().any(|segments| is_api_for_refs(segments)) {
            Effect::ByApi
        } else {
            Effect::None
        }
    }

    fn names_receive_pack(&self, paths: &[String]) -> bool {
        let types = self.headers.get_all(http::header::CONTENT_TYPE).into_iter();
        let types = types.map(|kind| String::from_utf8_lossy(kind.as_bytes()).to_lowercase());
        let queries = self.query.iter().flat_map(|query| path::readings(query));
        let mut texts = paths.iter().cloned().chain(queries).chain(types);
        texts.any(|text| text.contains("git-receive-pack"))
    }
}

/// Whether a write goes to a repository's own files, as in git's dumb protocol. LFS has none of them.
fn writes_files(method: &str, segments: &[&str]) -> bool {
    let is_fetch = method == "POST" && segments.last() == Some(&"git-upload-pack");
    let within = segments.iter().skip_while(|it| !it.ends_with(".git")).skip(1);
    let within: Vec<_> = within.copied().collect();
    let is_other_file = !matches!(*within, [] | ["info", "lfs", ..] | ["gitlab-lfs", ..]);
    WEBDAV_WRITES.contains(&method)
        || !is_fetch && segments.iter().any(|segment| REF_FILES.contains(segment))
        || method != "POST" && is_other_file
}

/// The routes for branches and tags of Gitea, Forgejo, GitHub and GitLab.
fn is_api_for_refs(segments: &[&str]) -> bool {
    segments.windows(4).any(|four| {
        matches!(
            four,
            ["repos", _, _, "branches" | "tags"] | [_, _, "repository", "branches" | "tags"]
        )
    })
}
