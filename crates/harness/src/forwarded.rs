//! The variables that a program must pass on when it starts Stockade with less than the operator's environment.

use std::collections::BTreeSet;

use stockade_agents::Provider;
use stockade_egress::SignIn;
use stockade_envguard::{EnvPolicy, ParentEnv, ProviderSpec, certificate_variables};
use stockade_outbound::Proxies;
use stockade_sandbox::Host;

/// Stockade's own folders, Docker's logins, git's settings, and the session bus through which a cgroup is made.
const OWN: &str = "STOCKADE_HOME XDG_STATE_HOME XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME DOCKER_CONFIG \
    GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS";

/// The names of the variables that Stockade reads for itself, its providers, its proxy and its CAs, set or not. To
/// these it adds the settings of agents and of build tools that `environment` has.
///
/// An MCP host that drops a base URL and keeps its key would have that key sent to the vendor, so pass on all or none.
pub fn forwarded_variables(environment: &ParentEnv) -> BTreeSet<String> {
    let proxies = Proxies::VARIABLES.into_iter();
    let mut names = BTreeSet::from_iter(proxies.flat_map(|it| [it.into(), it.to_lowercase()]));
    names.extend(
        OWN.split(' ')
            .chain(certificate_variables())
            .map(String::from),
    );
    names.extend(SignIn::variables(environment).map(String::from));
    let everyones = EnvPolicy::new().build(environment).unwrap_or_default();
    for provider in Provider::ALL {
        names.extend(named_by(provider.as_ref()).into_iter().cloned());
        // One at a time, or a key that cannot be used would hide the rest.
        for variable in environment.iter() {
            let own = EnvPolicy::new().provider(*provider);
            if let Some(name) = variable.0.to_str()
                && everyones.get(name).is_none()
                && (own.build(&ParentEnv::from_iter([variable])))
                    .is_ok_and(|it| it.get(name).is_some())
            {
                names.insert(name.into());
            }
        }
    }
    names.extend(Host::new("/", environment.iter()).tool_variables());
    // Neither host takes a pattern, such as `ANTHROPIC_*`.
    names.retain(|name| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
    });
    names
}

fn named_by(spec: &ProviderSpec) -> Vec<&String> {
    let mut names = Vec::from_iter(&spec.variables);
    let clouds_keys = spec.clouds.iter().flat_map(|cloud| &cloud.keys);
    for key in spec.keys.iter().chain(clouds_keys) {
        names.extend([&key.variable, &key.base_url_variable]);
        names.extend(&key.headers_variable);
    }
    for cloud in &spec.clouds {
        names.extend(cloud.when.iter().chain(&cloud.upstream_variables));
        names.extend(
            cloud
                .region_variables
                .iter()
                .chain(&cloud.account_variables),
        );
    }
    if let Some(login) = &spec.login {
        names.extend(login.folder_variable.iter().chain(&login.variables));
    }
    names
}
