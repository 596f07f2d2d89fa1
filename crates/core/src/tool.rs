//! The names of Sealpoint's own MCP tools, and what one reports while it runs.

use serde::{Deserialize, Serialize};

pub const HTTP_REQUEST: &str = "http_request";
pub const SSH_EXEC: &str = "ssh_exec";
pub const LIST_ACTIONS: &str = "list_actions";
pub const READ_RESULT: &str = "read_result";
pub const REQUEST_CREDENTIAL: &str = "request_credential";
/// The owner's alone: what an upstream server offers now.
pub const LIST_UPSTREAM: &str = "list_upstream_tools";
/// The owner's alone: one step of an OAuth login.
pub const LOGIN: &str = "login";

/// An upstream server's progress report.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub progress: f64,
    pub total: Option<f64>,
    pub message: Option<String>,
}
