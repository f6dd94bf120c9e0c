//! Recognising tests, what runs them, and what a build runs.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use crate::TreePath;
use crate::error::Result;
use crate::options::Matcher;

/// The largest file that is compared with its starting content.
pub(crate) const MAX_INSPECTED: u64 = 8 << 20;

const TESTS: &[&str] = &[
    "{test,tests,__tests__,spec,specs,e2e,testdata,fixtures,__snapshots__,__mocks__}",
    "{test_*,*_test.*,*_tests.*,*.test.*,*.spec.*,*_spec.*,test.*,tests.*,*.snap}",
    // What a test expects. Code may be in a folder of this name too.
    "**/{golden,goldens}/**/*.{txt,out,json,yaml,yml,xml,html,csv,md,sql,svg,png}",
    "{test-data,*.golden,*.expected,*.approved.txt,*.verified.txt,*.ambr,*.snapshot}",
    // What helps a test.
    "{testutil,testutils,test-utils,testhelper,testhelpers,test-helpers,.env.test}",
    "{testutil,testutils,testUtils,test-utils,testhelpers,test-helpers,test-setup,setupTests}.*",
];

/// Files whose whole job is to say how tests run.
const RUNNERS: &[&str] = &[
    "**/.cargo/{config,config.toml}",
    "**/.config/nextest.toml",
    "{rust-toolchain,rust-toolchain.toml}",
    "{conftest.py,pytest.ini,.pytest.ini,pytest.toml,.pytest.toml,tox.ini,tox.toml,noxfile.py}",
    "{sitecustomize.py,usercustomize.py,*.pth}",
    // `python -m` looks in the current folder first, and a check may start in any folder.
    "{pytest.py,unittest.py}",
    "**/{pytest,unittest}/{__init__.py,__main__.py}",
    "/{pytest,unittest}",
    "{jest,vitest,vite,playwright,cypress,ava}.{config,setup,workspace}.*",
    "{karma.conf.*,.mocharc*,.taprc,.npmrc,.yarnrc,.yarnrc.yml,.pnpmfile.cjs,pnpm-workspace.yaml,bunfig.toml}",
    "{Makefile,GNUmakefile,justfile,.justfile,Taskfile.yml,Taskfile.yaml,Rakefile,.rspec,phpunit.xml*,go.work}",
    "{gradlew,mvnw,.mvn,test.sh,run_tests.*,run-tests.*,runtests.*}",
];

/// Files that a build, an editor or CI runs or obeys, besides the runners.
const RUN_BY_TOOLS: &[&str] = &[
    "{build.rs,Cargo.toml,package.json,binding.gyp,setup.py,setup.cfg,pyproject.toml,Gemfile,*.gemspec}",
    "{CMakeLists.txt,*.cmake,*.mk,configure,configure.ac,meson.build,*.gradle,*.gradle.kts,pom.xml,*.csproj}",
    "{Dockerfile*,Containerfile,docker-compose*,compose.yml,compose.yaml,Vagrantfile,flake.nix,shell.nix,default.nix}",
    "{*.config.js,*.config.cjs,*.config.mjs,*.config.ts,.eslintrc*,.prettierrc.*js,mise.toml,.mise.toml}",
    "**/.github/{workflows,actions}",
    "{.gitlab-ci.yml,.circleci,.buildkite,.ci,.travis.yml,Jenkinsfile,azure-pipelines.yml,action.yml,action.yaml}",
    "{.gitattributes,.gitmodules,.gitignore,.lfsconfig,.githooks,.husky,.pre-commit-config.yaml,lefthook.yml}",
];

/// The keys of a manifest that decide which tests run, and how. `*` stands for every item of a list.
const MANIFESTS: &[(&str, &[&str])] = &[
    (
        "package.json",
        &[
            "scripts",
            "jest",
            "mocha",
            "ava",
            "tap",
            "workspaces",
            "config",
        ],
    ),
    (
        "pyproject.toml",
        &[
            "tool.pytest",
            "tool.tox",
            "tool.hatch.envs",
            "project.entry-points.pytest11",
        ],
    ),
    (
        "Cargo.toml",
        &[
            "test",
            "lib.test",
            "lib.doctest",
            "lib.harness",
            "lib.path",
            "bin.*.test",
            "bin.*.harness",
            "package.autotests",
            "package.autolib",
            "package.autobins",
            "workspace.default-members",
            "workspace.exclude",
            "profile.test",
            "profile.dev.debug-assertions",
            "profile.dev.overflow-checks",
        ],
    ),
];

pub(crate) struct Classifier {
    tests: Matcher,
    runners: Matcher,
}

/// Loads the old and the new content of a change. An absent side is empty; `None` is too large to look at.
pub(crate) type Contents<'a> = &'a dyn Fn() -> Result<Option<[String; 2]>>;

pub(crate) fn runners() -> Result<Matcher> {
    Matcher::new(RUNNERS)
}

/// Whether it takes a file's content to tell if an edit to it changes how the tests run.
pub(crate) fn is_manifest(path: &TreePath) -> bool {
    let mut names = MANIFESTS.iter().map(|(name, _)| *name).chain(["setup.cfg"]);
    names.any(|name| path.name().eq_ignore_ascii_case(name.as_bytes()))
}

pub(crate) fn run_by_tools() -> Result<Matcher> {
    Matcher::new(RUNNERS.iter().chain(RUN_BY_TOOLS))
}

impl Classifier {
    /// Its patterns take milliseconds to compile, so there is one for the process.
    pub(crate) fn get() -> Result<&'static Self> {
        static ONLY: OnceLock<Classifier> = OnceLock::new();
        if let Some(only) = ONLY.get() {
            return Ok(only);
        }
        let (tests, runners) = (Matcher::new(TESTS)?, runners()?);
        Ok(ONLY.get_or_init(|| Self { tests, runners }))
    }

    pub(crate) fn is_test(&self, path: &TreePath) -> bool {
        self.tests.has(path)
    }

    pub(crate) fn edits_tests(&self, path: &TreePath, contents: Contents<'_>) -> Result<bool> {
        if self.tests.has(path) || !path.name().ends_with(b".rs") {
            return Ok(self.tests.has(path));
        }
        // Rust keeps unit tests at the end of the file that they test.
        fn inline(text: &str) -> Option<&str> {
            ["#[cfg(test)]", "#[test]"]
                .iter()
                .filter_map(|mark| text.find(mark))
                .min()
                .map(|at| &text[at..])
        }
        Ok(contents()?.is_none_or(|[old, new]| inline(&old) != inline(&new)))
    }

    pub(crate) fn edits_runner(
        &self,
        path: &TreePath,
        is_link: bool,
        contents: Contents<'_>,
    ) -> Result<bool> {
        if self.runners.has(path) || (is_link && self.runners.is_steered_by(path)) {
            return Ok(true);
        }
        let named = |name: &str| path.name().eq_ignore_ascii_case(name.as_bytes());
        if named("setup.cfg") {
            return Ok(is_link
                || contents()?.is_none_or(|both| both.iter().any(|text| text.contains("pytest"))));
        }
        let Some((name, keys)) = MANIFESTS.iter().find(|(name, _)| named(name)) else {
            return Ok(false);
        };
        let Some([Some(old), Some(new)]) = contents()?
            .filter(|_| !is_link)
            .map(|both| both.map(|text| parse(name, &text)))
        else {
            return Ok(true);
        };
        // A new member brings tests; one that leaves takes its tests out of the run.
        let members = |manifest| select(manifest, "workspace.members.*");
        let lost_member = members(&old)
            .iter()
            .any(|member| !members(&new).contains(member));
        Ok(lost_member
            || !default_features(&old).is_subset(&default_features(&new))
            || keys
                .iter()
                .any(|key| select(&old, key) != select(&new, key)))
    }
}

/// A manifest of this name. An absent one has no text.
pub(crate) fn parse(name: &str, text: &str) -> Option<serde_json::Value> {
    match text.trim_start_matches('\u{feff}') {
        "" => Some(serde_json::Value::Null),
        text if name.ends_with(".json") => serde_json::from_str(text).ok(),
        text => toml::from_str(text).ok(),
    }
}

/// The features that a plain `cargo test` turns on, each of which may guard tests.
fn default_features(manifest: &serde_json::Value) -> BTreeSet<&str> {
    let mut found = BTreeSet::new();
    let mut next = vec!["default"];
    while let Some(feature) = next.pop() {
        let items = manifest["features"][feature]
            .as_array()
            .into_iter()
            .flatten();
        next.extend(
            items
                .filter_map(|item| item.as_str())
                .filter(|item| !item.starts_with("dep:") && found.insert(*item)),
        );
    }
    found
}

fn select<'a>(manifest: &'a serde_json::Value, key: &str) -> Vec<&'a serde_json::Value> {
    key.split('.')
        .fold(vec![manifest], |found, part| match part {
            "*" => found
                .into_iter()
                .filter_map(|value| value.as_array())
                .flatten()
                .collect(),
            _ => found
                .into_iter()
                .filter_map(|value| value.get(part))
                .collect(),
        })
}
