//! The MCP front door on standard input and output.
