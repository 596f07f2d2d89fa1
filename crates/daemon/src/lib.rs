//! The pipeline, sessions, cards and listeners.
