//! A second staged run in a large tree, which takes over the files of the first.

use crate::staged_recovery::{staged, unprivileged};
use crate::support::{Finish, Project, skip};

/// Writes where no listing and no modification time shows it, and tries the calls that would not move a change time either.
const UNSEEN: &str = r#"
import errno, fcntl, mmap, os
with open("a/mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[:3] = mapped[:3].upper()
os.utime("a/mapped", (1, 1))
os.setxattr("b", "user.note", b"planted")
os.setxattr("c/file", "user.note", b"planted")
with open("d/file", "r+b") as file:
    for call in [0xC028660F, 0xC0C0586D, 0x40806685]:
        try:
            fcntl.ioctl(file, call, bytes(192))
        except OSError as error:
            print(errno.errorcode[error.errno])
"#;

#[test]
fn fresh_stage_on_each_backend_has_the_checkouts_files_and_no_more() {
    for backend in ["native", "landlock"] {
        let project = Project::new();
        let file_system = project.sh(
            "mkdir a b c d bulk; echo old | tee a/mapped b/file c/file d/file >&2; touch -d @1 a/mapped
            (cd bulk; seq 5001 | xargs touch); sleep 0.05; stat -fc %T .",
        );
        if !["ext2/ext3", "xfs", "btrfs"].contains(&file_system.trim()) {
            return skip::skip("temporary folders are not on ext4, XFS or Btrfs");
        }
        project.write("unseen.py", UNSEEN);
        let run = |script: &str| {
            let script = format!("stat -c '%i %z' bulk/7; {script}");
            let said = unprivileged(&staged(&project, &["--backend", backend], &script)).exits(0);
            let (file, rest) = said.stdout.split_once('\n').unwrap();
            (file.to_owned(), rest.to_owned())
        };
        let (first, refusals) = run("python3 unseen.py");
        assert_eq!(refusals, "EPERM\n".repeat(3));
        project.does("apply").exits(0);
        assert_eq!(project.sh("cat a/mapped; echo own > a/mapped"), "OLD\n");

        let look = "cat a/mapped; python3 -c 'import os; print(os.listxattr(\"b\") + os.listxattr(\"c/file\"))'";
        let (second, seen) = run(look);
        assert_eq!(second, first, "{backend} wrote the tree again");
        assert!(
            seen.starts_with("own\n") && !seen.contains("user."),
            "{seen}"
        );
    }
}
