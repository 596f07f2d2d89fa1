//! The front doors. They run beside the agent, hold no secret and keep no call.

mod absence;
mod link;
mod manifest;
pub mod mcp;
pub mod proxy;
