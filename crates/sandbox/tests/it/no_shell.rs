//! Nothing is ever handed to a shell.

use crate::support::*;

#[test]
fn no_shell_is_given_a_file_that_is_no_program() {
    on(CONFINING, |operator| {
        operator.outside("echo 'touch planted' > script && chmod +x script");
        assert!(
            operator
                .start()
                .command("./script")
                .status()
                .unwrap_err()
                .to_string()
                .contains("#!/bin/sh")
        );
        assert!(!operator.project.join("planted").exists());
    });
}
