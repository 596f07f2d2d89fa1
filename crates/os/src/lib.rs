//! Process identity, hardening, sockets and file locks.
