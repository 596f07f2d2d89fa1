//! Sealpoint's decisions as pure logic: calls, rules, the gate, the fence and permits.
//!
//! Nothing here does I/O or knows a runtime, so the code that ships is the code that the
//! model checker and the fuzzers drive.

pub mod action;
pub mod action_changes;
pub mod adoption;
pub mod agent;
pub mod approvals;
mod arguments;
pub mod authorize;
pub mod binding;
pub mod call;
pub mod call_end;
pub mod card;
pub mod change;
pub mod dotenv;
pub mod excerpt;
pub mod fence;
pub mod gate;
pub mod git;
pub mod grant;
pub mod http;
pub mod id;
pub mod inventory;
mod lease;
pub mod limits;
pub mod login;
pub mod manifest;
pub mod mask;
pub mod mcp;
pub mod name;
pub mod op;
pub mod outcome;
pub mod outline;
pub mod passkey;
pub mod permit;
pub mod plan;
pub mod proposal;
pub mod record;
pub mod redact;
pub mod refusal;
pub mod reply;
pub mod route;
pub mod rules;
pub mod secret;
pub mod settings;
mod spelling;
pub mod ssh;
pub mod stream;
pub mod sync;
pub mod text;
pub mod time;
pub mod token;
pub mod tool;
pub mod transcript;
pub mod trust;
mod words;
