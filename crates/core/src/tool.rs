//! The names of Sealpoint's own MCP tools.

pub const HTTP_REQUEST: &str = "http_request";
pub const SSH_EXEC: &str = "ssh_exec";
pub const LIST_ACTIONS: &str = "list_actions";
pub const READ_RESULT: &str = "read_result";
