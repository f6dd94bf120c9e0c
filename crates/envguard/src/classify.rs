//! What a variable is, judged by its name and the shape of its value.

use stockade_text::UrlParts;

/// Locale and terminal names. Libraries join these to a folder, so a `/` in one loads any file.
const BASE_WORDS: &str = "LANG LANGUAGE LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION \
    LC_MEASUREMENT LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME \
    TERM COLORTERM NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE";

const BASE_PATHS: &str = "PATH TZ";

/// Each names a file or folders of CA certificates. The sandbox has the same list, to show those.
const CERTIFICATES: &str = "SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE \
    NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO GIT_SSL_CAPATH PIP_CERT CARGO_HTTP_CAINFO AWS_CA_BUNDLE \
    CODEX_CA_CERTIFICATE DENO_CERT NIX_SSL_CERT_FILE NPM_CONFIG_CAFILE npm_config_cafile \
    GRPC_DEFAULT_SSL_ROOTS_FILE_PATH";

const PROXY: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY FTP_PROXY NO_PROXY NODE_USE_ENV_PROXY";

/// Variables that make a program load or run something.
const RUNS_CODE: &[&str] = &[
    // Loaders and the C library.
    "LD_* DYLD_* _RLD* LDR_* LIBPATH SHLIB_PATH GCONV_PATH GETCONF_DIR GLIBC_TUNABLES HOSTALIASES \
     LOCALDOMAIN LOCPATH MALLOC_* NIS_PATH NLSPATH PATH_LOCALE RESOLV_HOST_CONF RES_OPTIONS TZDIR \
     TERMINFO TERMINFO_DIRS TERMPATH TERMCAP OPENSSL_CONF OPENSSL_ENGINES OPENSSL_MODULES \
     KRB5_CONFIG* KRB5_KTNAME KRB_CONF KRBCONFDIR KRBTKFILE VAR_ACE USR_ACE DLC_ACE AUTHSTATE \
     GTK_MODULES GTK_PATH GIO_EXTRA_MODULES GIO_MODULE_DIR QT_PLUGIN_PATH",
    // Shells.
    "ENV BASH_ENV BASH_FUNC_* BASHOPTS BASH_LOADABLES_PATH SHELLOPTS SHELL IFS CDPATH GLOBIGNORE \
     PS0 PS1 PS2 PS3 PS4 PROMPT_COMMAND FPATH NULLCMD READNULLCMD ZDOTDIR TMPPREFIX INPUTRC",
    // Interpreters.
    "NODE_OPTIONS NODE_PATH NODE_REPL_EXTERNAL_MODULE BUN_OPTIONS PYTHONHOME PYTHONPATH \
     PYTHONINSPECT PYTHONSTARTUP PYTHONUSERBASE PYTHONBREAKPOINT PYTHONWARNINGS PYTHONEXECUTABLE \
     PYTHONPLATLIBDIR PYTHONPYCACHEPREFIX PYTEST_ADDOPTS PYTEST_PLUGINS PERLLIB PERL5LIB PERL5OPT \
     PERL5DB PERLIO_DEBUG RUBYLIB RUBYOPT GEM_PATH BUNDLE_GEMFILE *JAVA_OPTIONS JAVA_TOOL_OPTIONS \
     JAVA_OPTS MAVEN_OPTS GRADLE_OPTS CLASSPATH LUA_INIT* LUA_PATH* LUA_CPATH* PHPRC \
     PHP_INI_SCAN_DIR TCLLIBPATH R_PROFILE* DOTNET_STARTUP_HOOKS CORECLR_* ERL_*FLAGS",
    // Git, and the programs that tools hand over to.
    "GIT_CONFIG* GIT_DIR GIT_COMMON_DIR GIT_WORK_TREE GIT_EXEC_PATH GIT_TEMPLATE_DIR GIT_SSH \
     GIT_EXTERNAL_DIFF GIT_ALLOW_PROTOCOL *ASKPASS *EDITOR *PAGER *_COMMAND VISUAL BROWSER \
     LESSOPEN LESSCLOSE VIMINIT EXINIT TAR_OPTIONS",
    // Build tools.
    "RUSTC RUSTDOC RUSTC_*WRAPPER *RUSTFLAGS *RUSTDOCFLAGS CARGO_BUILD_RUSTC* CARGO_BUILD_RUSTDOC \
     CARGO_TARGET_*_RUNNER CARGO_TARGET_*_LINKER CARGO_ALIAS_* CARGO_*CREDENTIAL_PROVIDER* CC CXX \
     LD AR GCC_EXEC_PREFIX COMPILER_PATH MAKEFLAGS GNUMAKEFLAGS MAKEFILES CMAKE_*_LAUNCHER \
     CMAKE_TOOLCHAIN_FILE GOFLAGS GOENV NPM_CONFIG_*SHELL NPM_CONFIG_NODE_OPTIONS NPM_CONFIG_GIT \
     NPM_CONFIG_*CONFIG YARN_YARN_PATH YARN_PLUGINS PIP_CONFIG_FILE",
    // Agents.
    "CLAUDE_ENV_FILE CLAUDE_CODE_SHELL* CLAUDE_CODE_EXECUTABLE CLAUDE_CODE_PLUGIN* CODEX_PATH \
     CODEX_CONFIG GEMINI_SANDBOX* GEMINI_CLI_SYSTEM_* OPENCODE_CONFIG* OPENCODE_BIN_PATH",
];

/// Variables that describe the parent's own folders, sockets and session.
const HOST_STATE: &str = "HOME TMPDIR TMP TEMP USER LOGNAME PWD OLDPWD XDG_* SSH_AUTH_SOCK \
    DBUS_* CARGO_HOME RUSTUP_HOME PYENV_ROOT NVM_DIR CLAUDE_CONFIG_DIR CLAUDE_CODE_TMPDIR \
    CLAUDE_CODE_SSE_PORT CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_SESSION_ID CODEX_HOME CODEX_SANDBOX* \
    GEMINI_CLI_HOME GEMINI_CLI_IDE_* HERMES_HOME";

/// Matched against each `_`-separated word of a name, so `MAX_TOKENS` and `GIT_AUTHOR` are not hit.
const CREDENTIAL_WORDS: &str = "KEY KEYS *APIKEY *ACCESSKEY *PRIVATEKEY *TOKEN *SECRET SECRETS \
    SECRETKEY *PASSWORD *PASSWD PASSPHRASE PASS SSHPASS CREDENTIAL CREDENTIALS CREDS AUTH OAUTH \
    AUTHORIZATION BEARER COOKIE COOKIES JWT PAT DSN HEADERS WEBHOOK";

const TOKEN_PREFIXES: &str =
    "sk- sk_live_ rk_live_ ghp_ gho_ ghs_ ghu_ github_pat_ glpat- xoxb- xoxp- AKIA AIza hf_ eyJ";

/// Matches `text` against a pattern in which `*` stands for any run of bytes.
pub(crate) fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let inner = text
        .strip_prefix(head)
        .and_then(|rest| rest.strip_suffix(last));
    inner
        .and_then(|inner| {
            middle
                .split('*')
                .try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

/// Well-known keys of models. These are guarded whichever provider was chosen, and when none was.
pub(crate) fn is_model_key(name: &str) -> bool {
    listed(
        "ANTHROPIC_AUTH_TOKEN ANTHROPIC_API_KEY CLAUDE_CODE_OAUTH_TOKEN CODEX_API_KEY OPENAI_API_KEY \
         GEMINI_API_KEY GOOGLE_API_KEY OPENROUTER_API_KEY AWS_BEARER_TOKEN_BEDROCK \
         ANTHROPIC_FOUNDRY_API_KEY ANTHROPIC_FOUNDRY_AUTH_TOKEN AZURE_OPENAI_API_KEY \
         AZURE_OPENAI_AD_TOKEN",
        name,
    )
}

/// Well-known settings of agents, which can name a private gateway. They are guarded as those keys are.
pub(crate) fn is_agent_setting(name: &str) -> bool {
    listed(
        "ANTHROPIC_* CLAUDE_* ENABLE_TOOL_SEARCH MAX_THINKING_TOKENS API_TIMEOUT_MS \
         DISABLE_PROMPT_CACHING DISABLE_TELEMETRY DISABLE_ERROR_REPORTING OPENAI_* CODEX_* GEMINI_* \
         GOOGLE_GEMINI_* GOOGLE_GENAI_* OPENCODE_* HERMES_* VERTEX_REGION_CLAUDE_*",
        name,
    )
}

/// Whether one of the space-separated patterns matches.
pub(crate) fn listed(patterns: &str, name: &str) -> bool {
    patterns.split(' ').any(|pattern| glob(pattern, name))
}

/// The variables that tell tools where their CA certificates are. Every child gets them.
pub fn certificate_variables() -> impl Iterator<Item = &'static str> {
    CERTIFICATES.split(' ')
}

pub(crate) fn is_base(name: &str) -> bool {
    BASE_WORDS
        .split(' ')
        .chain(BASE_PATHS.split(' '))
        .chain(certificate_variables())
        .any(|base| base == name)
}

pub(crate) fn is_proxy(name: &str) -> bool {
    PROXY
        .split(' ')
        .any(|proxy| proxy.eq_ignore_ascii_case(name))
}

pub(crate) fn runs_code(name: &str, value: &[u8]) -> bool {
    // Old shells read a value of this shape as a function, whatever its name.
    if value.starts_with(b"()") {
        return true;
    }
    if is_base(name) {
        return match name {
            "TZ" => value.windows(2).any(|pair| pair == b".."),
            _ => listed(BASE_WORDS, name) && value.iter().any(|b| b"/%".contains(b)),
        };
    }
    // npm reads its variables in any letter case.
    let name = name.to_ascii_uppercase();
    RUNS_CODE.iter().any(|patterns| listed(patterns, &name))
}

pub(crate) fn is_host_state(name: &str) -> bool {
    listed(HOST_STATE, name)
}

pub(crate) fn is_credential(name: &str, value: &[u8]) -> bool {
    is_credential_name(name) || is_credential_value(value)
}

pub(crate) fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    // `GIT_CONFIG_KEY_0` holds the name of a setting.
    !name.starts_with("GIT_CONFIG_KEY_")
        && (name.ends_with("_PWD")
            || name
                .split('_')
                .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()))
                .any(|word| listed(CREDENTIAL_WORDS, word)))
}

fn is_credential_value(value: &[u8]) -> bool {
    let text = String::from_utf8_lossy(value);
    let lower = text.to_ascii_lowercase();
    url_userinfo(&text).is_some()
        || [
            "private key-----",
            "password=",
            "token=",
            "api_key=",
            "\"apikey\"",
            "bearer ",
        ]
        .iter()
        .any(|mark| lower.contains(mark))
        || (text.len() >= 20
            && TOKEN_PREFIXES
                .split(' ')
                .any(|prefix| text.starts_with(prefix)))
}

/// The `user:password` of the first URL in `text` that has one.
pub(crate) fn url_userinfo(text: &str) -> Option<&str> {
    let urls = text.split(' ').flat_map(|word| {
        std::iter::successors(UrlParts::find(word.as_bytes()), |url| {
            UrlParts::find(url.rest)
        })
    });
    let login = urls
        .filter_map(|url| url.login)
        .find(|login| *login != b"git")?;
    str::from_utf8(login).ok()
}
