//! The audit log, its checkpoints, verification and journals.
