use stockade_verdict::{Case, CheckStatus, Digest, Node, Task, Verdict};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let task = Task::new().check("tests");
    let node = Node::builder(&task).start()?;
    let inbox = node.inbox().authorize(node.token().expose())?;
    inbox.submit(Verdict::done("it works"))?;
    let claim = Case::single(&task, Digest::of("tree"), node.end());
    assert!(claim.clone().close().is_err());
    claim.check("tests", CheckStatus::Passed).close()?;
    Ok(())
}
