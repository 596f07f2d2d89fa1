//! Messages on the agent socket and the owner socket.
