use stockade_confine::{DEFAULT_PROTECTED, ErrorKind::*, Patterns, Root};

use crate::support::*;

fn guarded(scene: &Scene) -> Root {
    let patterns = Patterns::builder()
        .protect(DEFAULT_PROTECTED)
        .protect(["ci/deploy.sh", "docs/manual.md"])
        .unprotect([".vscode/notes.txt", ".env"])
        .hide([".env", "/vault"]);
    scene.root.clone().with_patterns(patterns.build().unwrap())
}

#[test]
fn reserved_paths_cannot_be_changed_by_any_name() {
    on_each_resolver(|scene| {
        for file in [
            ".git/config",
            ".mcp.json",
            "tests/fixtures/CLAUDE.md",
            ".claude/settings.json",
            "notes",
        ] {
            scene.put(file, "kept");
        }
        scene.link(".claude", "alias");
        scene.link(scene.ws.join(".mcp.json"), "last");
        scene.link(".envrc", "dangling");
        scene.link("notes", "AGENTS.md");
        scene.link("dir", "docs");
        let (root, before) = (guarded(&scene), picture(&scene.top));
        for path in [
            ".mcp.json",
            ".MCP.Json",
            "dir/../.mcp.json",
            "./.mcp.json",
            "tests/fixtures/CLAUDE.md",
            "new/folder/claude.MD",
            ".claude/settings.json",
            ".claude/new/file",
            "alias/settings.json",
            "alias/new",
            ".git/config",
            ".git/hooks/pre-commit",
            ".git/modules/a/b/config",
            "dir/.git",
            "dir/.GIT/HEAD",
            "AGENTS.md",
            "docs/manual.md",
            ".v\u{17f}code/tasks.json",
            "a\nb/.envrc",
            scene.ws.join(".mcp.json").to_str().unwrap(),
        ] {
            assert_refused(&root, &[WRITES, ENTRY_WRITES], path, Protected);
        }
        for link in ["last", "dangling"] {
            assert_refused(&root, &[WRITES], link, Protected);
        }
        assert_eq!(
            kind(root.open_dir("alias").unwrap().write("new", "x")),
            Some(Protected)
        );
        assert_eq!(
            kind(root.open_dir(".git").unwrap().write("config", "x")),
            Some(Protected)
        );
        assert_eq!(root.read("last").unwrap(), b"kept");
        assert_eq!(picture(&scene.top), before);
        root.write(".git/HEAD", "ordinary").unwrap();
    });
}

#[test]
fn reserved_paths_cannot_be_moved_or_filled_through_their_folders() {
    on_each_resolver(|scene| {
        for file in [
            "holder/deep/CLAUDE.md",
            "keys/.env",
            "payload/deploy.sh",
            ".git/HEAD",
        ] {
            scene.put(file, "kept");
        }
        scene.link("payload", "link");
        let (root, before) = (guarded(&scene), picture(&scene.top));
        for folder in ["holder", "keys", ".git"] {
            assert_eq!(
                kind(root.rename(folder, "moved")),
                Some(Protected),
                "{folder}"
            );
            assert_eq!(kind(root.remove_all(folder)), Some(Protected), "{folder}");
        }
        assert_eq!(kind(root.rename("payload", "CI")), Some(Protected));
        assert_eq!(kind(root.symlink("payload", "ci")), Some(Protected));
        assert_eq!(kind(root.rename("link", "ci")), Some(Protected));
        assert_eq!(kind(root.hard_link("link", "ci")), Some(Protected));
        assert_eq!(picture(&scene.top), before);
        root.rename("payload", "elsewhere").unwrap();
        root.rename("dir", "ci").unwrap();
    });
}

#[test]
fn reserved_paths_hidden_ones_are_neither_read_nor_listed() {
    on_each_resolver(|scene| {
        scene.put("dir/.env", "decoy");
        scene.put("vault/key", "decoy");
        scene.put(".vscode/notes.txt", "old");
        scene.link("vault", "alias");
        scene.link("dir/.env", "last");
        let root = guarded(&scene);
        for path in [
            "dir/.env",
            "dir/.ENV",
            "vault",
            "vault/key",
            "vault/absent",
            "alias/key",
            "vault/../file",
        ] {
            assert_refused(
                &root,
                &[READS, WRITES, ENTRY_READS, ENTRY_WRITES],
                path,
                Hidden,
            );
        }
        assert_refused(&root, &[READS, WRITES], "last", Hidden);
        assert!(root.list("dir").unwrap().is_empty());
        let seen: Vec<_> = root
            .walk(".")
            .unwrap()
            .map(|e| e.unwrap().path().display().to_string())
            .collect();
        assert_eq!(
            seen,
            [
                ".vscode",
                ".vscode/notes.txt",
                "alias",
                "dir",
                "file",
                "last"
            ]
        );
        root.write(".vscode/notes.txt", "excepted").unwrap();
    });
}

#[test]
fn patterns_mean_what_the_table_says() {
    for (pattern, path, want) in [
        ("a", "x/y/A", true),
        ("a/", "x/a/b", true),
        ("a", "ab", false),
        ("/a", "x/a", false),
        ("./a", "a/b", true),
        ("./a", "x/a", false),
        ("a/b", "x/a/b", false),
        ("a/*", "a/b/c", true),
        ("a/*.c", "a/b/d.c", false),
        ("a/**/c", "a/c", true),
        ("a/**", "a", false),
        ("**", "x/y", true),
        ("\\*", "a", false),
        ("\\*", "*", true),
        ("\\!a", "!a", true),
        ("a//b/./c", "a/b/c", true),
        ("{a/b,c}", "a/b/x", true),
        ("Été", "éTÉ", true),
        ("*.pem", "a\nb.PEM", true),
    ] {
        let patterns = Patterns::builder().protect([pattern]).build().unwrap();
        assert_eq!(patterns.is_protected(path), want, "{pattern} on {path}");
    }
    for bad in ["", "/", ".", "./", "!a", "..", "a/../b", "[a", "{a", "a\\"] {
        assert_eq!(
            kind(Patterns::builder().hide([bad]).build()),
            Some(InvalidPattern),
            "{bad}"
        );
        assert_eq!(
            kind(Patterns::builder().unprotect([bad]).build()),
            Some(InvalidPattern),
            "{bad}"
        );
    }
}
