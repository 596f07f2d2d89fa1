//! The messages on the daemon's two sockets. They are private to Sealpoint and may change with it.

pub mod agent;
pub mod frame;
pub mod owner;
pub mod spelling;

/// Both ends state this first. A shim can outlive an upgrade, and must then say so plainly.
pub const PROTOCOL: u32 = 5;
