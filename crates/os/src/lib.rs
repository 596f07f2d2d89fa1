//! What Sealpoint asks of the operating system. All `unsafe` and all that is Linux's own is here.

pub mod clock;
pub mod deadline;
mod diag;
pub mod file;
pub mod foreground;
pub mod holder;
pub mod identity;
pub mod input;
pub mod inspect;
pub mod interrupt;
pub mod keeper;
pub mod kernel;
pub mod lock;
pub mod memory;
pub mod memory_file;
pub mod pipe;
pub mod process;
pub mod sandbox;
pub mod socket;
pub mod supervisor;
pub mod tcp;
pub mod terminal;
