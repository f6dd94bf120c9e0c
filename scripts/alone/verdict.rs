use stockade_verdict::{Attempt, CheckStatus, Node, Task, Verdict, close};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let task = Task::new().check("tests");
    let node = Node::builder(&task).start()?;
    let inbox = node.inbox().authorize(node.token().expose())?;
    inbox.submit(Verdict::done("it works"))?;
    let claim = Attempt::new(node.end());
    assert!(close(&task, &claim).is_err());
    close(&task, &claim.check("tests", CheckStatus::Passed))?;
    Ok(())
}
