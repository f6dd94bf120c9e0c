//! The index, in each of its forms.

use stockade_git::Index;

use crate::world::World;

#[test]
fn git_agrees_on_the_entries_of_every_kind_of_index() {
    let states = [
        "true",
        "git update-index --index-version 4",
        "git update-index --split-index; echo changed > a/1; echo new > a/new; git rm -q b/2; git -c splitIndex.maxPercentChange=100 add .",
        "git sparse-checkout set a",
        "git sparse-checkout set --sparse-index a",
        "echo new > c; git add -N c; ln -s a link; git add link",
    ];
    for (hash, state) in ["sha1", "sha256"]
        .into_iter()
        .flat_map(|hash| states.map(|state| (hash, state)))
    {
        let world = World::new();
        let by_git = world.sh(&format!(
            "rm -rf .git; git init -q --object-format={hash} .; mkdir a b; for n in 1 2 3; do echo $n | tee a/$n > b/$n; done
             git add .; git commit -qm first; {state}; git ls-files --sparse --stage -t"
        ));
        let index = Index::read(&world.folders()).unwrap();
        let line = |entry: &stockade_git::Entry| {
            let tag = if entry.is_skipped() { 'S' } else { 'H' };
            format!(
                "{tag} {:06o} {} 0\t{}\n",
                entry.mode,
                entry.id(),
                String::from_utf8_lossy(&entry.path)
            )
        };
        assert_eq!(
            index.entries().iter().map(line).collect::<String>(),
            by_git,
            "{hash}: {state}"
        );
        let file = world.project.join("a/1").metadata().unwrap();
        let time = file
            .modified()
            .unwrap()
            .duration_since(std::time::UNIX_EPOCH)
            .unwrap();
        assert!(
            index
                .get(b"a/1")
                .unwrap()
                .describes(file.len(), (time.as_secs() as i64, time.subsec_nanos()))
        );
        assert!(
            index.get(b"b/1").is_some() && index.tracks(b"b") && !index.tracks(b"a/"),
            "{state}"
        );
    }
}
