//! The senders, over the gated socket.
