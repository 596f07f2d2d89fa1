//! The owner's OAuth login to a remote MCP server: its two steps, and what it is valid for.

use crate::action::{Action, Target};
use crate::arguments::{Given, invalid};
use crate::http::credential::{Auth, Scheme};
use crate::http::endpoint::Endpoint;
use crate::mcp::Server;
use crate::refusal::Refusal;
use crate::secret::SecretValue;

/// Each is a call of its own, since the owner is at the browser in between.
pub enum Step {
    Begin {
        redirect_uri: String,
    },
    /// `answer` is the query of the address to which the browser was sent back.
    Finish {
        answer: SecretValue,
    },
}

impl Step {
    pub(crate) fn read(given: &Given<'_>) -> Result<Self, Refusal> {
        match (given.text("redirect_uri")?, given.text("answer")?) {
            (Some(redirect_uri), None) => Ok(Self::Begin { redirect_uri }),
            (None, Some(answer)) => Ok(Self::Finish { answer: SecretValue::new(answer.into()) }),
            _ => Err(invalid("A login takes either `redirect_uri` or `answer`.")),
        }
    }

    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Begin { .. } => "begin a login",
            Self::Finish { .. } => "finish a login",
        }
    }
}

impl Action {
    /// The server that it logs in to, and how. A login ends when either changes.
    pub fn login(&self) -> Option<(Endpoint, &Auth)> {
        let Target::Mcp(target) = &self.target else { return None };
        let Server::Remote(remote) = &target.server else { return None };
        let auth = remote.http.auth.as_ref().filter(|auth| auth.scheme == Scheme::Login)?;
        let url = format!("{}{}", remote.http.urls.first()?, remote.suffix);
        Some((Endpoint::read(&url).ok()?, auth))
    }
}
