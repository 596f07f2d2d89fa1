//! A home: its vault, manifest and log, kept consistent by one writer.
