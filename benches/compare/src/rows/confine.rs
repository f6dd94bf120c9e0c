//! Opening and reading a file beneath a root, beside cap-std.

use std::hint::black_box;
use std::io::Read;

use anyhow::Result;
use cap_std::fs::Dir;
use stockade_confine::{DEFAULT_PROTECTED, Patterns, Root};

use super::{Growth, Row};
use crate::fixture::{FILE_BYTES, new_folder};
use crate::measure::{Bench, Figures, Turn};

pub(super) fn rows() -> Vec<Row> {
    let row = |name, work, measure| {
        Row::new(name, work, "cap-std", measure).grows(Growth::Linear("Depth and bytes"))
    };
    vec![
        row(
            "confine-open-1",
            "200 times `open` and read, 1 folder deep",
            |bench| open(bench, 1),
        )
        .at_most(1.15),
        row("confine-open-8", "The same, 8 folders deep", |bench| {
            open(bench, 8)
        })
        .at_most(1.15),
        row(
            "confine-read-1",
            "200 times `read`, 1 folder deep",
            |bench| read(bench, 1, Ok),
        )
        .at_most(1.15),
        row("confine-read-8", "The same, 8 folders deep", |bench| {
            read(bench, 8, Ok)
        })
        .at_most(1.15),
        row(
            "confine-patterns",
            "The same, with hidden and protected patterns",
            |bench| read(bench, 8, with_patterns),
        ),
    ]
}

struct Subject {
    root: Root,
    dir: Dir,
    path: String,
    content: Vec<u8>,
}

impl Subject {
    fn new(bench: &Bench, depth: usize) -> Result<Self> {
        let root = Root::open_ambient(new_folder(&bench.scratch)?)?;
        let path = format!("{}file", "folder/".repeat(bench.sized(depth)));
        let bytes = std::iter::repeat_with(|| fastrand::u8(..));
        let content: Vec<u8> = bytes.take(bench.sized(FILE_BYTES)).collect();
        root.write_with_parents(&path, &content)?;
        Ok(Self {
            dir: Dir::open_ambient_dir(root.path(), cap_std::ambient_authority())?,
            root,
            path,
            content,
        })
    }

    fn race(
        &self,
        bench: &Bench,
        ours: impl Fn(&str) -> Result<Vec<u8>>,
        peer: impl Fn(&str) -> Result<Vec<u8>>,
    ) -> Result<Figures> {
        let turn = |read: &dyn Fn(&str) -> Result<Vec<u8>>| {
            Turn::time(|| (0..200).try_fold(Vec::new(), |_, _| black_box(read(&self.path))))?
                .then(|last| Ok(last == self.content))
        };
        bench.race(501, &true, || turn(&ours), || turn(&peer))
    }
}

fn with_patterns(root: Root) -> Result<Root> {
    let patterns = Patterns::builder()
        .protect(DEFAULT_PROTECTED)
        .hide([".env"]);
    Ok(root.with_patterns(patterns.build()?))
}

fn read(bench: &Bench, depth: usize, guard: fn(Root) -> Result<Root>) -> Result<Figures> {
    let subject = Subject::new(bench, depth)?;
    let root = guard(subject.root.clone())?;
    subject.race(
        bench,
        |path| Ok(root.read(path)?),
        |path| Ok(subject.dir.read(path)?),
    )
}

fn open(bench: &Bench, depth: usize) -> Result<Figures> {
    fn drain(mut file: impl Read) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
    let subject = Subject::new(bench, depth)?;
    subject.race(
        bench,
        |path| drain(subject.root.open(path)?),
        |path| drain(subject.dir.open(path)?),
    )
}
