//! The one list of paths that are protected by default.

use std::ffi::OsStr;

/// The paths through which git, an editor, a shell, an agent or Stockade runs code or takes instructions when it opens a
/// folder. Each is a glob, and one with no `/` is a name at any depth.
///
/// `.git` itself is not listed, since that would cover everything that a commit writes.
pub const PROTECTED: &[&str] = &[
    "**/.git/hooks",
    "**/.git/config",
    "**/.git/config.worktree",
    "**/.git/commondir",
    "**/.git/gitdir",
    "**/.git/info/attributes",
    "**/.git/objects/info/alternates",
    "**/.git/objects/info/http-alternates",
    "**/.git/worktrees/*/config.worktree",
    "**/.git/worktrees/*/commondir",
    "**/.git/worktrees/*/gitdir",
    "**/.git/**/modules/**/hooks",
    "**/.git/**/modules/**/config",
    "**/.git/**/modules/**/config.worktree",
    "**/.git/**/modules/**/commondir",
    "**/.git/**/modules/**/gitdir",
    "**/.git/**/modules/**/info/attributes",
    "**/.git/**/modules/**/objects/info/alternates",
    ".mcp.json",
    ".claude",
    ".codex",
    ".gemini",
    ".agents",
    ".hermes",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    ".cursor",
    ".cursorrules",
    ".windsurf",
    ".windsurfrules",
    ".clinerules",
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    "SKILL.md",
    "copilot-instructions.md",
    ".vscode",
    "*.code-workspace",
    ".idea",
    ".zed",
    ".devcontainer",
    ".devcontainer.json",
    ".exrc",
    ".nvim.lua",
    ".nvimrc",
    ".dir-locals.el",
    ".envrc",
    "stockade.toml",
    "stockade-plan.toml",
];

/// The entries of any git folder that make git run a program, or read another folder.
pub fn control_files() -> impl Iterator<Item = &'static str> {
    let in_git = PROTECTED
        .iter()
        .filter_map(|glob| glob.strip_prefix("**/.git/"));
    in_git.filter(|path| !path.contains('*'))
}

/// Whether [`PROTECTED`] covers this file or folder name wherever it is, in any letter case.
pub fn is_protected_name(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    PROTECTED.iter().any(|glob| match glob.as_bytes() {
        [b'*', ending @ ..] => name
            .len()
            .checked_sub(ending.len())
            .is_some_and(|start| name[start..].eq_ignore_ascii_case(ending)),
        whole => name.eq_ignore_ascii_case(whole),
    })
}

/// Whether a file of this name is protected as prose that an agent obeys, and so runs no code by itself.
pub fn is_instructions(name: &OsStr) -> bool {
    PROTECTED.iter().any(|glob| {
        name.eq_ignore_ascii_case(glob) && (glob.ends_with(".md") || glob.ends_with("rules"))
    })
}
