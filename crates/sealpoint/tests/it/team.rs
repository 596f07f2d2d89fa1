//! A team's server: remote agents, people and their approvals.

mod journal;
pub mod mcp;
mod operations;
mod people;
mod remote;
mod roles;
mod roster;
pub mod sign_in;
mod workloads;
