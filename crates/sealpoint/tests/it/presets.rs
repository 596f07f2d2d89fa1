//! presets.
