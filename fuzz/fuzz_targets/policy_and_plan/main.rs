//! The two files that an operator writes. A text with a `brief` is a plan, and any other a policy.
#![no_main]

mod plan;
mod policy;

/// Stands in for the one parser of a flag that the binary keeps elsewhere.
mod agent {
    pub mod permissions {
        use stockade_acp::permission::{Effect, Rule};

        pub fn rule(text: &str) -> Result<Rule, String> {
            Ok(Rule::new(Effect::Deny).paths([text]))
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if text.contains("brief") {
        plan::check(text);
    } else {
        policy::check(text);
    }
});
