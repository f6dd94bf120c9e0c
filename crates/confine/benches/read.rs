//! Opening and reading a 4 KiB file, beside cap-std in the same run.

use std::hint::black_box;
use std::io::Read;
use std::time::Instant;

use stockade_confine::{DEFAULT_PROTECTED, Patterns, Root};

/// The median ratio of `ours` to `theirs`, over short rounds that alternate so that load hits both.
fn ratio(ours: impl Fn() -> Vec<u8>, theirs: impl Fn() -> Vec<u8>) -> f64 {
    let time = |read: &dyn Fn() -> Vec<u8>| {
        let start = Instant::now();
        (0..200).for_each(|_| assert_eq!(black_box(read()).len(), 4096));
        start.elapsed().as_secs_f64()
    };
    let mut ratios: Vec<f64> = (0..301).map(|_| time(&ours) / time(&theirs)).collect();
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}

fn drain(mut file: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let root = Root::open_ambient(folder.path())?;
    let dir = root.to_unrestricted_dir()?;
    let guarded = root.clone().with_patterns(
        Patterns::builder()
            .protect(DEFAULT_PROTECTED)
            .hide([".env"])
            .build()?,
    );
    for depth in [1, 8] {
        let path = &format!("{}file", "folder/".repeat(depth));
        root.write_with_parents(path, [0; 4096])?;
        let theirs = || dir.read(path).unwrap();
        let read = ratio(|| root.read(path).unwrap(), theirs);
        let patterns = ratio(|| guarded.read(path).unwrap(), theirs);
        let open = ratio(
            || drain(root.open(path).unwrap()),
            || drain(dir.open(path).unwrap()),
        );
        println!(
            "{depth} deep: read {read:.2}x, with patterns {patterns:.2}x, open then read_to_end {open:.2}x"
        );
    }
    Ok(())
}
