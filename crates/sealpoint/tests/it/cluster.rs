//! Several replicas on PostgreSQL.

mod backup;
mod balancer;
mod cards;
mod chains;
mod commands;
mod database;
mod deadline;
mod journals;
mod limits;
mod lock;
mod renewals;
mod storm;
mod verify;
