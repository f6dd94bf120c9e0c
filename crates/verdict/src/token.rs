//! The bearer token of one node.

use std::{fmt, io};

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

/// 256 random bits, in hex, that let their holder submit one node's verdict.
///
/// A token cannot be cloned, displayed or serialized, and its memory is wiped on drop.
pub struct Token(Zeroizing<String>);

impl Token {
    pub(crate) fn generate() -> io::Result<Self> {
        const HEX: &[u8; 16] = b"0123456789abcdef";
        let mut bytes = Zeroizing::new([0_u8; 32]);
        getrandom::fill(bytes.as_mut())?;
        let mut text = Zeroizing::new(String::with_capacity(bytes.len() * 2));
        let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        text.extend(nibbles.map(|nibble| char::from(HEX[usize::from(nibble)])));
        Ok(Self(text))
    }

    /// The token's text. Hand it to the agent over a pipe; never put it in arguments or a file.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares in constant time. Only the length, which is public, can end the comparison early.
    pub(crate) fn matches(&self, presented: &str) -> bool {
        self.0.as_bytes().ct_eq(presented.as_bytes()).into()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
