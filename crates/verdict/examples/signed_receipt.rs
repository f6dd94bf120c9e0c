//! Writes a key and a signed receipt into a folder, and verifies the one with the other.
//!
//! Run it with `cargo run -p stockade-verdict --example signed_receipt -- FOLDER`.

use std::error::Error;
use std::path::PathBuf;

use stockade_verdict::receipt::{Exposed, Level, Receipt, Run, SigningKey, Trust};
use stockade_verdict::{Case, CheckStatus, Digest, Node, Task, Verdict};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .ok_or("name a folder to write in")?,
    );
    let workspace = "/srv/project";
    let key = SigningKey::read_or_generate(folder.join("key"), &Exposed::new([workspace]))?;

    let task = Task::new().check("cargo test");
    let node = Node::builder(&task).start()?;
    node.inbox()
        .authorize(node.token().expose())?
        .submit(Verdict::done("fixed the parser ✓"))?;
    // `stockade-changes` computes the digest of a real tree. This is that of an empty one.
    let tree = Digest::of("stockade-tree-v1\0");
    let case = Case::single(&task, tree, node.end()).check("cargo test", CheckStatus::Passed);

    let path = folder.join("receipt.json");
    let receipt = Receipt::new(Run::new("example"), &case.close())?;
    std::fs::write(&path, receipt.sign(&key)?)?;

    let trust = Trust::new().key("mine", key.public_key(), Level::SameUser)?;
    println!(
        "{}: {}",
        path.display(),
        trust.verify_file(&path)?.outcome()
    );
    Ok(())
}
