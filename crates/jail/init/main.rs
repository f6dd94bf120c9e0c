//! The sandbox's init: a static program with no C library and no allocator.
//!
//! ```text
//! supervisor    in the host's namespaces; ends the sandbox when its owner goes or time is up
//! └ init        runs the setup steps, then serves requests; PID 1 of the sandbox
//!   └ keeper    one for each command; ends the command's descendants with it
//!     └ command
//! ```
//!
//! It decides nothing: the library sends every path, rule and filter.

#![no_std]
#![no_main]
#![no_builtins]
#![deny(unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

mod amend;
mod channel;
mod descendants;
mod entry;
mod keeper;
mod mounts;
mod ownerless;
mod remove;
mod runtime;
mod serve;
mod setup;
mod supervisor;
mod sys;
#[path = "../src/wire.rs"]
mod wire;

/// The socket on which the init takes requests.
const CONTROL: i32 = 0;

fn main(argument: Option<&core::ffi::CStr>) -> ! {
    sys::block_signals(!0);
    if argument.is_some_and(|argument| argument.to_bytes() == wire::INSIDE.as_bytes()) {
        sys::close_from(3);
        serve::run()
    }
    if argument.is_some_and(|argument| argument.to_bytes() == wire::AMEND.as_bytes()) {
        amend::run()
    }
    supervisor::run()
}
