//! What the owner looks at while agents work.

pub mod card;
pub mod draft;
pub mod terminal;
pub mod web;
