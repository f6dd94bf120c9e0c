//! Plays the example plan to its end, with a stand-in for each agent.
//!
//! Run it with `cargo run -p stockade-mission --example play`.

use std::error::Error;

use stockade_confine::Root;
use stockade_mission::{CheckRun, EXAMPLE_PLAN, Mission, Plan, Source, Store};
use stockade_verdict::{CheckStatus, Digest, Node, Role, Turn, Verdict};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let store = Store::open(Root::open_ambient(folder.path())?)?;
    let source = Source::new("example", EXAMPLE_PLAN);
    store.create(
        &Mission::new(Plan::parse(&source)?, Digest::of("start")),
        &source,
    )?;

    let _runner = store.lock_runner()?;
    advance(&store)?;
    store.update(|mission| {
        mission
            .record_checks(CheckRun::on(mission.tree()).check("cargo test", CheckStatus::Passed));
        Ok(())
    })?;
    advance(&store)?;
    let sealed = store.update(|mission| Ok(mission.close()))??;
    println!("closed after {} turns", sealed.case().turns.len());
    Ok(())
}

fn advance(store: &Store) -> Result<(), Box<dyn Error>> {
    while let Some(dispatch) = store.update(|mission| Ok(mission.dispatch(1).pop()))? {
        let task = dispatch.task();
        println!("--- {}\n{}\n", task.id, store.read()?.prompt(&dispatch, 0));

        // A real harness runs the agent here, in a sandbox, and serves it the node's inbox.
        let node = Node::builder(dispatch.required()).start()?;
        let verdict = task
            .targets
            .iter()
            .fold(Verdict::done("it holds"), |verdict, id| {
                verdict.item(id, true)
            });
        node.inbox()
            .authorize(node.token().expose())?
            .submit(verdict)?;

        let tree = if task.kind == Role::Work {
            Digest::of("changed")
        } else {
            dispatch.tree()
        };
        store.update(|mission| {
            if task.kind == Role::Work {
                // A real harness also passes what stands against the tree, such as a frozen path that changed.
                mission.observe(tree, Vec::new());
            }
            mission.finish(&dispatch, Turn::new(&task.id, tree, node.end()))
        })?;
    }
    Ok(())
}
