//! Where each tool keeps its settings and downloads, and which settings are safe. To support a
//! tool, add a row to [`TOOLS`].

use super::row::{
    Format, Keep,
    Place::{self, Above, ForRoot, Home, Key, System, Variable},
    Records, SettingsFile,
    Shown::{self, Cache, Programs, Versions},
    Store, Substitute, Tool,
};

pub(crate) static TOOLS: &[Tool] = &[
    // cargo
    Tool {
        files: &[&CARGO_OLD, &CARGO],
        stores: &[Store {
            always_tell: true,
            without_mounts: Some(Substitute::Linked),
            records: Records::Own,
            ..store(
                &[Variable("CARGO_HOME", ""), Home(".cargo")],
                &[Variable("CARGO_HOME", "")],
                &[
                    ("bin", Programs),
                    ("registry", Cache(&["index", "cache"])),
                    ("git", Cache(&["db"])),
                ],
            )
        }],
        variables: keep(
            "CARGO_NET_OFFLINE CARGO_REGISTRY_DEFAULT CARGO_REGISTRIES_*_PROTOCOL",
            "CARGO_REGISTRIES_*_INDEX",
        ),
    },
    // npm and corepack
    Tool {
        files: &[&NPM],
        stores: &[
            Store {
                // With a new home folder, it would look for a newer npm each time.
                offline: Some(("npm_config_update_notifier", "false")),
                records: Records::JavaScript,
                ..store(
                    &[
                        Variable("npm_config_cache", ""),
                        Variable("NPM_CONFIG_CACHE", ""),
                        Key(&NPM, "cache", ""),
                        Home(".npm"),
                    ],
                    &[Key(&NPM, "cache", "")],
                    &[
                        ("_cacache", Cache(&["index-v5", "content-v2"])),
                        ("_npx", Cache(&[])),
                        ("_prebuilds", Cache(&[""])),
                    ],
                )
            },
            store(
                &[
                    Variable("COREPACK_HOME", ""),
                    Variable("XDG_CACHE_HOME", "node/corepack"),
                    Home(".cache/node/corepack"),
                ],
                &[],
                &[("", Cache(&["v1"]))],
            ),
            store(
                &[
                    Variable("XDG_CACHE_HOME", "node-gyp"),
                    Home(".cache/node-gyp"),
                ],
                &[],
                READABLE,
            ),
        ],
        variables: keep(
            "npm_config_registry npm_config_@*:registry npm_config_offline npm_config_prefer_offline \
             npm_config_ignore_scripts npm_config_legacy_peer_deps COREPACK_NPM_REGISTRY \
             COREPACK_ENABLE_*",
            "",
        ),
    },
    // pnpm
    Tool {
        files: &[&PNPM_RC, &PNPM],
        stores: &[
            // It wants a store on the project's file system, and `node_modules` records which.
            Store {
                always_tell: true,
                ..store(
                    &[
                        Variable("pnpm_config_store_dir", ""),
                        Variable("PNPM_CONFIG_STORE_DIR", ""),
                        Variable("npm_config_store_dir", ""),
                        Variable("NPM_CONFIG_STORE_DIR", ""),
                        Key(&PNPM, "storeDir", ""),
                        Key(&NPM, "store-dir", ""),
                        Key(&PNPM_RC, "store-dir", ""),
                        Above(".pnpm-store"),
                        Variable("PNPM_HOME", "store"),
                        Variable("XDG_DATA_HOME", "pnpm/store"),
                        Home(".local/share/pnpm/store"),
                    ],
                    &[Key(&PNPM_RC, "store-dir", ""), Key(&PNPM, "storeDir", "")],
                    WRITABLE,
                )
            },
            Store {
                records: Records::JavaScript,
                ..store(
                    &[
                        Variable("pnpm_config_cache_dir", ""),
                        Variable("npm_config_cache_dir", ""),
                        Key(&PNPM, "cacheDir", ""),
                        Key(&NPM, "cache-dir", ""),
                        Key(&PNPM_RC, "cache-dir", ""),
                        Variable("XDG_CACHE_HOME", "pnpm"),
                        Home(".cache/pnpm"),
                    ],
                    &[],
                    WRITABLE,
                )
            },
            // The versions of itself that a project's `packageManager` asks for.
            store(
                &[
                    Variable("PNPM_HOME", ".tools"),
                    Variable("XDG_DATA_HOME", "pnpm/.tools"),
                    Home(".local/share/pnpm/.tools"),
                ],
                &[],
                READABLE,
            ),
        ],
        variables: keep(
            "pnpm_config_registry pnpm_config_offline pnpm_config_prefer_offline",
            "",
        ),
    },
    // yarn, before and since version 2
    Tool {
        files: &[&YARN_1, &YARN],
        stores: &[
            Store {
                records: Records::JavaScript,
                ..store(
                    &[
                        Variable("YARN_CACHE_FOLDER", ""),
                        Key(&YARN_1, "cache-folder", ""),
                        Variable("XDG_CACHE_HOME", "yarn"),
                        ForRoot("/usr/local/share/.cache/yarn"),
                        Home(".cache/yarn"),
                    ],
                    &[Key(&YARN_1, "cache-folder", "")],
                    WRITABLE,
                )
            },
            Store {
                records: Records::Own,
                ..store(
                    &[
                        Variable("YARN_GLOBAL_FOLDER", ""),
                        Key(&YARN, "globalFolder", ""),
                        Variable("XDG_DATA_HOME", "yarn/berry"),
                        Home(".yarn/berry"),
                    ],
                    &[Key(&YARN, "globalFolder", "")],
                    &[("cache", Cache(&[""])), ("metadata", Cache(&[]))],
                )
            },
            store(
                &[Key(&YARN, "cacheFolder", "")],
                &[Key(&YARN, "cacheFolder", "")],
                READABLE,
            ),
        ],
        variables: keep(
            "YARN_REGISTRY YARN_NPM_REGISTRY_SERVER YARN_ENABLE_GLOBAL_CACHE YARN_ENABLE_OFFLINE_MODE \
             YARN_NODE_LINKER",
            "",
        ),
    },
    // bun
    Tool {
        files: &[],
        stores: &[Store {
            records: Records::JavaScript,
            ..store(
                &[
                    Variable("BUN_INSTALL_CACHE_DIR", ""),
                    Variable("BUN_INSTALL", "install/cache"),
                    Home(".bun/install/cache"),
                ],
                &[],
                WRITABLE,
            )
        }],
        variables: NOTHING,
    },
    // pip
    Tool {
        files: &[&PIP_SYSTEM, &PIP_XDG, &PIP_OLD, &PIP],
        stores: &[Store {
            records: Records::Own,
            ..store(
                &[
                    Variable("PIP_CACHE_DIR", ""),
                    Key(&PIP, "global.cache-dir", ""),
                    Key(&PIP_OLD, "global.cache-dir", ""),
                    Key(&PIP_SYSTEM, "global.cache-dir", ""),
                    Variable("XDG_CACHE_HOME", "pip"),
                    Home(".cache/pip"),
                ],
                &[Key(&PIP, "global.cache-dir", "")],
                &[("", Cache(&["wheels"]))],
            )
        }],
        variables: keep(
            "PIP_NO_INDEX PIP_TRUSTED_HOST PIP_DISABLE_PIP_VERSION_CHECK PIP_ONLY_BINARY PIP_NO_BINARY \
             PIP_PREFER_BINARY PIP_NO_BUILD_ISOLATION PIP_BREAK_SYSTEM_PACKAGES",
            "PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS",
        ),
    },
    // uv
    Tool {
        files: &[&UV_SYSTEM, &UV],
        stores: &[
            // It rebuilds a project whose files were copied, and asks the index about the build tools.
            Store {
                offline: Some(("UV_OFFLINE", "1")),
                records: Records::Own,
                ..store(
                    &[
                        Variable("UV_CACHE_DIR", ""),
                        Key(&UV, "cache-dir", ""),
                        Key(&UV_SYSTEM, "cache-dir", ""),
                        Variable("XDG_CACHE_HOME", "uv"),
                        Home(".cache/uv"),
                    ],
                    &[Key(&UV, "cache-dir", "")],
                    WRITABLE,
                )
            },
            store(
                &[
                    Variable("UV_PYTHON_INSTALL_DIR", ""),
                    Variable("XDG_DATA_HOME", "uv/python"),
                    Home(".local/share/uv/python"),
                ],
                &[Variable("UV_PYTHON_INSTALL_DIR", "")],
                VERSIONS,
            ),
            store(
                &[
                    Variable("UV_TOOL_DIR", ""),
                    Variable("XDG_DATA_HOME", "uv/tools"),
                    Home(".local/share/uv/tools"),
                ],
                &[Variable("UV_TOOL_DIR", "")],
                VERSIONS,
            ),
        ],
        variables: keep(
            "UV_OFFLINE UV_FROZEN UV_LOCKED UV_NO_SYNC UV_INDEX_STRATEGY UV_INSECURE_HOST UV_NATIVE_TLS \
             UV_SYSTEM_CERTS UV_PYTHON UV_PYTHON_PREFERENCE UV_PYTHON_DOWNLOADS UV_MANAGED_PYTHON \
             UV_NO_MANAGED_PYTHON UV_EXCLUDE_NEWER UV_PRERELEASE UV_RESOLUTION UV_NO_BUILD_ISOLATION",
            "UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_FIND_LINKS",
        ),
    },
    // The Pythons that a virtual environment may link to. The workspace is never asked which.
    Tool {
        files: &[],
        stores: &[
            store(
                &[Variable("PYENV_ROOT", "versions"), Home(".pyenv/versions")],
                &[],
                VERSIONS,
            ),
            store(
                &[
                    Variable("ASDF_DATA_DIR", "installs/python"),
                    Home(".asdf/installs/python"),
                ],
                &[],
                VERSIONS,
            ),
            store(
                &[
                    Variable("MISE_DATA_DIR", "installs/python"),
                    Variable("XDG_DATA_HOME", "mise/installs/python"),
                    Home(".local/share/mise/installs/python"),
                ],
                &[],
                VERSIONS,
            ),
        ],
        variables: NOTHING,
    },
    // pre-commit
    Tool {
        files: &[],
        stores: &[Store {
            without_mounts: Some(Substitute::Copied("db.db")),
            ..store(
                &[
                    Variable("PRE_COMMIT_HOME", ""),
                    Variable("XDG_CACHE_HOME", "pre-commit"),
                    Home(".cache/pre-commit"),
                ],
                &[Variable("PRE_COMMIT_HOME", "")],
                WRITABLE,
            )
        }],
        variables: NOTHING,
    },
    // Go. Its build cache is keyed by the paths of the modules.
    Tool {
        files: &[&GO],
        stores: &[
            store(
                &[
                    Variable("GOMODCACHE", ""),
                    Key(&GO, "GOMODCACHE", ""),
                    Variable("GOPATH", "pkg/mod"),
                    Key(&GO, "GOPATH", "pkg/mod"),
                    Home("go/pkg/mod"),
                ],
                &[Variable("GOMODCACHE", "")],
                READABLE,
            ),
            store(
                &[
                    Variable("GOPATH", "pkg/sumdb"),
                    Key(&GO, "GOPATH", "pkg/sumdb"),
                    Home("go/pkg/sumdb"),
                ],
                &[],
                WRITABLE,
            ),
            Store {
                without_mounts: Some(Substitute::GoBuilds),
                ..store(
                    &[
                        Variable("GOCACHE", ""),
                        Key(&GO, "GOCACHE", ""),
                        Variable("XDG_CACHE_HOME", "go-build"),
                        Home(".cache/go-build"),
                    ],
                    &[Variable("GOCACHE", "")],
                    WRITABLE,
                )
            },
        ],
        variables: GO_KEYS,
    },
    // Maven
    Tool {
        files: &[&MAVEN_SYSTEM, &MAVEN, &MAVEN_TOOLCHAINS],
        stores: &[
            Store {
                // Java asks the password database for the home folder.
                without_mounts: Some(Substitute::HomeFile(
                    ".mavenrc",
                    "MAVEN_OPTS=\"-Duser.home=$HOME $MAVEN_OPTS\"\n",
                )),
                records: Records::Own,
                ..store(
                    &[
                        Place::Option("MAVEN_ARGS", "-Dmaven.repo.local="),
                        Place::Option("MAVEN_OPTS", "-Dmaven.repo.local="),
                        Key(&MAVEN, "settings.localRepository", ""),
                        Key(&MAVEN_SYSTEM, "settings.localRepository", ""),
                        Home(".m2/repository"),
                    ],
                    &[Key(&MAVEN, "settings.localRepository", "")],
                    READABLE,
                )
            },
            store(
                &[Variable("MAVEN_USER_HOME", "wrapper"), Home(".m2/wrapper")],
                &[],
                READABLE,
            ),
        ],
        variables: Keep {
            options: &[
                ("MAVEN_OPTS", JVM_OPTIONS),
                ("MAVEN_ARGS", "-o --offline -B --batch-mode -ntp"),
            ],
            ..NOTHING
        },
    },
    // Gradle
    Tool {
        files: &[&GRADLE],
        stores: &[
            Store {
                always_tell: true,
                ..store(
                    &[Variable("GRADLE_USER_HOME", ""), Home(".gradle")],
                    &[Variable("GRADLE_USER_HOME", "")],
                    &[
                        ("caches", Cache(&[])),
                        ("wrapper", Cache(&[])),
                        ("jdks", Cache(&[""])),
                    ],
                )
            },
            store(
                &[Variable("GRADLE_RO_DEP_CACHE", "")],
                &[Variable("GRADLE_RO_DEP_CACHE", "")],
                &[("", Programs)],
            ),
        ],
        variables: Keep {
            options: &[("GRADLE_OPTS", JVM_OPTIONS)],
            ..NOTHING
        },
    },
    // NuGet
    Tool {
        files: &[],
        stores: &[store(
            &[Variable("NUGET_PACKAGES", ""), Home(".nuget/packages")],
            &[Variable("NUGET_PACKAGES", "")],
            WRITABLE,
        )],
        variables: NOTHING,
    },
    // Playwright, Puppeteer and Cypress
    Tool {
        files: &[],
        stores: &[
            store(
                &[
                    Variable("PLAYWRIGHT_BROWSERS_PATH", ""),
                    Variable("XDG_CACHE_HOME", "ms-playwright"),
                    Home(".cache/ms-playwright"),
                ],
                &[Variable("PLAYWRIGHT_BROWSERS_PATH", "")],
                READABLE,
            ),
            store(
                &[
                    Variable("PUPPETEER_CACHE_DIR", ""),
                    Home(".cache/puppeteer"),
                ],
                &[Variable("PUPPETEER_CACHE_DIR", "")],
                READABLE,
            ),
            store(
                &[
                    Variable("CYPRESS_CACHE_FOLDER", ""),
                    Variable("XDG_CACHE_HOME", "Cypress"),
                    Home(".cache/Cypress"),
                ],
                &[Variable("CYPRESS_CACHE_FOLDER", "")],
                READABLE,
            ),
        ],
        variables: Keep {
            // With this value, the browsers are in `node_modules`.
            options: &[("PLAYWRIGHT_BROWSERS_PATH", "0")],
            ..keep(
                "PLAYWRIGHT_SKIP_* PUPPETEER_SKIP_* PUPPETEER_BROWSER CYPRESS_SKIP_VERIFY",
                "PUPPETEER_EXECUTABLE_PATH CYPRESS_RUN_BINARY CYPRESS_INSTALL_BINARY",
            )
        },
    },
];

/// Settings files in an install prefix, which are shown with it.
pub(crate) static IN_PREFIX: &[(&str, &SettingsFile)] = &[("conf/settings.xml", &MAVEN)];

static CARGO: SettingsFile = SettingsFile {
    at: &[
        Variable("CARGO_HOME", "config.toml"),
        Home(".cargo/config.toml"),
    ],
    format: Format::Toml,
    read_from_above: true,
    paths_from: Some(2),
    keep: keep(
        "source.*.replace-with source.*.branch source.*.tag source.*.rev registries.*.protocol \
         registry.default alias.* net.offline net.retry net.git-fetch-with-cli profile.* resolver.* \
         target.*.linker target.*.runner target.*.rustflags target.*.rustdocflags build.jobs \
         build.rustflags build.rustdocflags build.target build.incremental",
        "source.*.registry source.*.directory source.*.local-registry source.*.git registries.*.index",
    ),
};

static CARGO_OLD: SettingsFile = SettingsFile {
    at: &[Variable("CARGO_HOME", "config"), Home(".cargo/config")],
    ..CARGO
};

static NPM: SettingsFile = SettingsFile {
    at: &[
        Variable("npm_config_userconfig", ""),
        Variable("NPM_CONFIG_USERCONFIG", ""),
        Home(".npmrc"),
    ],
    format: Format::Lines,
    read_from_above: false,
    paths_from: None,
    keep: keep(
        "registry @*:registry offline prefer-offline ignore-scripts legacy-peer-deps install-links \
         install-strategy engine-strict save-exact audit fund update-notifier replace-registry-host \
         omit-lockfile-registry-resolved node-linker shamefully-hoist auto-install-peers \
         strict-peer-dependencies link-workspace-packages verify-deps-before-run \
         manage-package-manager-versions",
        "",
    ),
};

static PNPM_RC: SettingsFile = SettingsFile {
    at: &[
        Variable("XDG_CONFIG_HOME", "pnpm/rc"),
        Home(".config/pnpm/rc"),
    ],
    ..NPM
};

static PNPM: SettingsFile = SettingsFile {
    at: &[
        Variable("PNPM_CONFIG_HOME", "config.yaml"),
        Variable("XDG_CONFIG_HOME", "pnpm/config.yaml"),
        Home(".config/pnpm/config.yaml"),
    ],
    format: Format::Yaml,
    read_from_above: false,
    paths_from: None,
    keep: keep(
        "registry registries.default registries.@* offline preferOffline ignoreScripts \
         verifyDepsBeforeRun enableGlobalVirtualStore minimumReleaseAge updateNotifier",
        "",
    ),
};

static YARN_1: SettingsFile = SettingsFile {
    at: &[ForRoot("/usr/local/share/.yarnrc"), Home(".yarnrc")],
    format: Format::Yarn,
    read_from_above: false,
    paths_from: None,
    keep: keep(
        "registry @*:registry ignore-scripts ignore-engines --install.offline --install.prefer-offline",
        "yarn-offline-mirror",
    ),
};

static YARN: SettingsFile = SettingsFile {
    at: &[Home(".yarnrc.yml")],
    format: Format::Yaml,
    read_from_above: false,
    paths_from: None,
    keep: keep(
        "npmRegistryServer npmScopes.*.npmRegistryServer unsafeHttpWhitelist enableGlobalCache \
         enableMirror enableOfflineMode enableScripts enableTelemetry nodeLinker compressionLevel",
        "",
    ),
};

static PIP: SettingsFile = SettingsFile {
    at: &[
        Variable("PIP_CONFIG_FILE", ""),
        Variable("XDG_CONFIG_HOME", "pip/pip.conf"),
        Home(".config/pip/pip.conf"),
    ],
    format: Format::Sections,
    read_from_above: false,
    paths_from: None,
    keep: keep(
        "*.no-index *.trusted-host *.timeout *.retries *.disable-pip-version-check *.only-binary \
         *.no-binary *.prefer-binary *.no-build-isolation *.require-virtualenv \
         *.break-system-packages",
        "*.index-url *.extra-index-url *.find-links",
    ),
};

static PIP_OLD: SettingsFile = SettingsFile {
    at: &[Home(".pip/pip.conf")],
    ..PIP
};

static PIP_XDG: SettingsFile = SettingsFile {
    at: &[System("/etc/xdg/pip/pip.conf")],
    ..PIP
};

static PIP_SYSTEM: SettingsFile = SettingsFile {
    at: &[System("/etc/pip.conf")],
    keep: Keep {
        plain: "*.cert *.no-index *.trusted-host *.timeout *.retries *.break-system-packages",
        ..PIP.keep
    },
    ..PIP
};

static UV: SettingsFile = SettingsFile {
    at: &[
        Variable("UV_CONFIG_FILE", ""),
        Variable("XDG_CONFIG_HOME", "uv/uv.toml"),
        Home(".config/uv/uv.toml"),
    ],
    format: Format::Toml,
    read_from_above: false,
    paths_from: None,
    keep: keep(
        "offline no-index pip.no-index index.name index.default index.explicit index.format \
         index-strategy allow-insecure-host native-tls system-certs python-preference \
         python-downloads exclude-newer prerelease resolution no-build-isolation compile-bytecode",
        "index.url index-url extra-index-url find-links pip.index-url pip.extra-index-url \
         pip.find-links",
    ),
};

static UV_SYSTEM: SettingsFile = SettingsFile {
    at: &[System("/etc/xdg/uv/uv.toml"), System("/etc/uv/uv.toml")],
    ..UV
};

/// What `go env -w` writes.
static GO: SettingsFile = SettingsFile {
    at: &[
        Variable("GOENV", ""),
        Variable("XDG_CONFIG_HOME", "go/env"),
        Home(".config/go/env"),
    ],
    format: Format::Lines,
    read_from_above: false,
    paths_from: None,
    keep: GO_KEYS,
};

const GO_KEYS: Keep = Keep {
    plain: "GOPRIVATE GONOPROXY GONOSUMDB GOSUMDB GOINSECURE GOVCS GOTOOLCHAIN GO111MODULE \
            GOEXPERIMENT GOAMD64 GOARM64 CGO_ENABLED",
    paths: "GOPROXY",
    options: &[(
        "GOFLAGS",
        "-mod=* -modcacherw -tags=* -trimpath -buildvcs=* -race -count=* -p=* -vet=*",
    )],
};

static MAVEN: SettingsFile = SettingsFile {
    at: &[Home(".m2/settings.xml")],
    format: Format::Xml,
    read_from_above: false,
    paths_from: None,
    // The repository records the id of the mirror that each file came from.
    keep: keep(
        "settings.offline settings.pluginGroups.pluginGroup settings.activeProfiles.activeProfile \
         *.mirror.id *.mirror.mirrorOf *.mirror.layout *.mirror.blocked settings.profiles.profile.id \
         *.activation.activeByDefault *.activation.jdk *.properties.maven.compiler.* \
         *.repository.id *.pluginRepository.id *.releases.enabled *.releases.updatePolicy \
         *.snapshots.enabled *.snapshots.updatePolicy",
        "*.mirror.url *.repositories.repository.url *.pluginRepository.url",
    ),
};

static MAVEN_SYSTEM: SettingsFile = SettingsFile {
    at: &[System("/etc/maven/settings.xml")],
    ..MAVEN
};

static MAVEN_TOOLCHAINS: SettingsFile = SettingsFile {
    at: &[Home(".m2/toolchains.xml")],
    format: Format::Xml,
    read_from_above: false,
    paths_from: None,
    keep: keep(
        "*.toolchain.type *.provides.version *.provides.vendor *.provides.id",
        "*.configuration.jdkHome",
    ),
};

static GRADLE: SettingsFile = SettingsFile {
    at: &[
        Variable("GRADLE_USER_HOME", "gradle.properties"),
        Home(".gradle/gradle.properties"),
    ],
    format: Format::Lines,
    read_from_above: false,
    paths_from: None,
    keep: Keep {
        plain: "org.gradle.caching org.gradle.parallel org.gradle.daemon org.gradle.workers.max \
                org.gradle.configuration-cache org.gradle.java.installations.auto-*",
        paths: "org.gradle.java.home org.gradle.java.installations.paths",
        options: &[("org.gradle.jvmargs", JVM_OPTIONS)],
    },
};

const JVM_OPTIONS: &str = "-Xmx* -Xms* -Xss* -XX:+* -XX:-* -XX:Max* -XX:TieredStopAtLevel=* \
    -Dfile.encoding=* -Dorg.gradle.daemon=* --add-opens=*";

/// A cache that is of no use unless it can be written.
const WRITABLE: &[(&str, Shown)] = &[("", Cache(&[]))];
/// A cache that also serves when it is read-only.
const READABLE: &[(&str, Shown)] = &[("", Cache(&[""]))];
const VERSIONS: &[(&str, Shown)] = &[("", Versions)];
const NOTHING: Keep = keep("", "");

const fn keep(plain: &'static str, paths: &'static str) -> Keep {
    Keep {
        plain,
        paths,
        options: &[],
    }
}

const fn store(
    at: &'static [Place],
    tell: &'static [Place],
    shown: &'static [(&'static str, Shown)],
) -> Store {
    Store {
        at,
        tell,
        always_tell: false,
        shown,
        offline: None,
        without_mounts: None,
        records: Records::Nothing,
    }
}
