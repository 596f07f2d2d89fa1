//! blueprint.
