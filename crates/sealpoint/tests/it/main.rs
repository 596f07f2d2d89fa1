//! Sealpoint's behaviour, seen through the `sp` binary. One module for each topic, in one test
//! binary so that it is linked once.

// A panic is how a test fails, also in the functions that tests share.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]
#![allow(clippy::string_slice)]

mod agent;
mod approvals;
mod audit;
mod audit_load;
mod backup;
mod blueprint;
mod cards;
mod client_certs;
mod cluster;
mod conditions;
mod cookies;
mod credential_requests;
mod credentials;
mod desktop;
mod doctor;
mod drill;
mod expiry;
mod fairness;
mod faults;
mod fence;
mod fence_overtaken;
mod frozen_home;
mod fuzzed;
mod generate;
mod grants;
mod http;
mod import;
mod job;
mod journal;
mod journal_calls;
mod keys;
mod leases;
mod lifecycle;
mod limits;
mod long_log;
mod managers;
mod mcp;
mod notify;
mod overnight;
mod passphrase;
mod presets;
mod profiles;
mod quarantine;
mod rate_limits;
mod refs;
mod rules;
mod rules_history;
mod run;
mod sandbox;
mod sdk;
mod sessions;
mod setup;
mod ssh;
mod storm;
mod summary;
mod team;
mod terminal;
mod trust;
mod up;
mod upstream;
mod vault;
mod vault_files;
mod web;
