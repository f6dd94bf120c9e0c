//! What a vendor's own program needs in an empty home folder to use the broker.

use serde_json::json;
use stockade_agents::Presets;
use stockade_agents::Provider;
use stockade_confine::Root;
use stockade_envguard::Environment;
use stockade_sandbox::Sandbox;

use crate::agent::adapter::route;
use crate::error::Result;
use crate::settings::Settings;

/// Seeds a throwaway home for the setting `provider`. A kept one is the operator's to set up.
pub(crate) fn prepare(
    settings: &Settings,
    sandbox: &Sandbox,
    environment: &mut Environment,
) -> Result<()> {
    let (Some(provider), Some(path), None) = (
        settings.keys.provider,
        sandbox.home(),
        &settings.sandbox.home,
    ) else {
        return Ok(());
    };
    let home = Root::from_fd(sandbox.home_fd()?, path)?;
    match provider {
        // Its welcome screens insist on reaching the vendor directly, and it asks before it uses a
        // key whose last twenty characters it has not seen.
        Provider::Claude => {
            let key = environment
                .get("ANTHROPIC_API_KEY")
                .and_then(|key| key.to_str());
            let approved =
                Vec::from_iter(key.and_then(|key| key.get(key.len().saturating_sub(20)..)));
            let state = json!({"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": approved, "rejected": []}});
            home.write(".claude.json", state.to_string())?;
            environment.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        }
        // These take the base URL, or the kind of key, only from a settings file.
        Provider::Codex | Provider::Gemini if settings.keys.login != Some(true) => {
            let route = route(Some(provider), environment);
            Presets::builtin()
                .get(provider.name())?
                .launch(&route)?
                .write_home(&home)?;
        }
        _ => {}
    }
    Ok(())
}
