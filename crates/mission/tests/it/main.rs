//! Plans and states, through the public API.

mod orders;
mod plan;
mod single;
mod state;
