//! Serves a few file requests as an agent's tool layer would, and prints what became of each.

use stockade_confine::{DEFAULT_PROTECTED, Patterns, Root};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let workspace = tempfile::tempdir()?;
    std::os::unix::fs::symlink("..", workspace.path().join("up"))?;

    let patterns = Patterns::builder()
        .protect(DEFAULT_PROTECTED)
        .hide([".env"])
        .build()?;
    let root = Root::open_ambient(workspace.path())?.with_patterns(patterns);

    for path in [
        "src/main.rs",
        "../outside",
        "up/outside",
        ".git/hooks/pre-commit",
        ".ENV",
    ] {
        match root.write_with_parents(path, "text") {
            Ok(()) => println!("wrote {path}"),
            Err(error) if error.is_refusal() => println!("refused: {error}"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
