use std::path::Path;

use stockade_acp::{Files, ServiceError};
use stockade_acp_proxy::Profile;
use stockade_agents::Launch;

/// The proxy's rules for an agent that was started from a preset: its modes and `_meta`, the instructions in
/// `workspace`, and `files` if the agent takes them. It fails as [`Launch::instructions`] does.
pub fn proxy_profile(
    launch: &Launch,
    files: impl Files + 'static,
    workspace: &Path,
) -> Result<Profile, ServiceError> {
    let profile = Profile::new()
        .conversations(launch.session_config(workspace))
        .instructions(launch.instructions(&files, workspace)?)
        .dangerously_unrestricted(launch.is_unrestricted());
    Ok(if launch.takes_files() {
        profile.files(files)
    } else {
        profile
    })
}
