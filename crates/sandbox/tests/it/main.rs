//! The sandbox on the real kernel. Each test runs on every backend that promises what it checks.

#![cfg(target_os = "linux")]

mod cgroup_v2;
mod default_limits;
mod filter;
mod gateway;
mod git;
mod guards;
mod head_start;
mod hosts;
mod image;
mod isolation;
mod limits;
mod linked_home;
mod live;
mod loopback;
mod mistakes;
mod no_shell;
mod ordinary_work;
mod policy;
mod root_settings;
mod settings;
mod skip;
mod support;
mod survivors;
mod tool_settings;
mod toolchains;
