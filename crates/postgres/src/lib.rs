//! What a cluster keeps in PostgreSQL, and the connection to it.
