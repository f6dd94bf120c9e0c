//! The store, on images that the tests pack and on servers that they start.

mod build;
mod layers;
mod registry;
mod sources;
mod support;
