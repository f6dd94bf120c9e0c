//! A signer that is another program, such as a key service's client.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use stockade_sandbox::Host;

use crate::split;
use stockade_verdict::receipt::{Error, ErrorKind, Exposed, PublicKey, Signer};

const DEADLINE: Duration = Duration::from_secs(60);

/// A command that reads the message on stdin, and prints its Ed25519 signature: 64 bytes, raw or in
/// base64 or hex. It runs unconfined with this process's environment, without a shell, in `/`, for at most 60 s.
#[derive(Debug, Clone)]
pub struct SigningCommand {
    program: PathBuf,
    arguments: Vec<String>,
    key: PublicKey,
}

impl SigningCommand {
    /// Splits `line` into words, and finds its program as `host` would.
    ///
    /// # Errors
    /// When there is no such program, or an agent can reach it or a file that the line names.
    pub fn new(line: &str, key: PublicKey, host: &Host, exposed: &Exposed) -> Result<Self, Error> {
        let words = split(line).map_err(|error| ErrorKind::Signer.error(error.to_string()))?;
        let (name, arguments) = words
            .split_first()
            .ok_or_else(|| ErrorKind::Signer.error("it is empty"))?;
        let program = if name.contains('/') {
            Some(host.current_dir().join(name))
        } else {
            host.find_program(name)
        };
        let program = program
            .filter(|path| path.is_file())
            .ok_or_else(|| ErrorKind::Signer.error(format!("there is no program {name:?}")))?;
        exposed.refuse(&program)?;
        let values = arguments
            .iter()
            .flat_map(|word| word.split(['=', ':']).chain([word.as_str()]));
        for path in values
            .map(|value| Path::new("/").join(value))
            .filter(|path| path.exists() && !path.starts_with("/dev"))
        {
            exposed.refuse(path)?;
        }
        Ok(Self {
            program,
            arguments: arguments.to_vec(),
            key,
        })
    }
}

impl Signer for SigningCommand {
    fn public_key(&self) -> PublicKey {
        self.key.clone()
    }

    fn sign(&self, message: &[u8]) -> io::Result<[u8; 64]> {
        // OpenSSL must know the length of what it signs, so a pipe will not do.
        let (mut input, mut output) = (tempfile::tempfile()?, tempfile::tempfile()?);
        input.write_all(message)?;
        input.rewind()?;
        // In the workspace, an interpreter would import the agent's modules.
        let mut child = Command::new(&self.program)
            .args(&self.arguments)
            .current_dir("/")
            .stdin(input)
            .stdout(output.try_clone()?)
            .spawn()?;
        let since = Instant::now();
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if since.elapsed() < DEADLINE => std::thread::sleep(Duration::from_millis(5)),
                None => {
                    child.kill()?;
                    child.wait()?;
                    return Err(io::Error::other(format!(
                        "it gave no answer in {DEADLINE:?}"
                    )));
                }
            }
        };
        if !status.success() {
            return Err(io::Error::other(format!(
                "it ended with {status}; it starts in /, so give it absolute paths"
            )));
        }
        let mut printed = Vec::new();
        output.rewind()?;
        output.take(4096).read_to_end(&mut printed)?;
        signature(&printed)
            .ok_or_else(|| io::Error::other("it must print 64 bytes, raw or in base64 or hex"))
    }
}

fn signature(printed: &[u8]) -> Option<[u8; 64]> {
    let mut text = printed.to_vec();
    text.retain(|byte| !byte.is_ascii_whitespace());
    let readings = [
        Some(printed.to_vec()),
        hex::decode(&text).ok(),
        STANDARD.decode(&text).ok(),
    ];
    readings
        .into_iter()
        .flatten()
        .find_map(|bytes| bytes.try_into().ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use stockade_verdict::receipt::SigningKey;

    #[test]
    fn a_command_gets_the_message_and_may_answer_in_three_forms() {
        let key = SigningKey::generate().unwrap().public_key();
        let exposed = Exposed::new([""; 0]);
        let sign = |line: &str| {
            SigningCommand::new(line, key.clone(), &Host::current().unwrap(), &exposed)
                .unwrap()
                .sign(&[7; 64])
        };
        for line in ["cat", "base64", "od -An -v -tx1"] {
            assert_eq!(sign(line).unwrap(), [7; 64], "{line}");
        }
        assert!(sign("head -c 63").is_err() && sign("sh -c 'cat; exit 1'").is_err());
    }
}
