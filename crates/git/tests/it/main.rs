//! This crate's answers beside those of the host's git, on generated repositories and settings.

mod history;
mod ignore;
mod index;
mod layouts;
mod settings;
mod world;
