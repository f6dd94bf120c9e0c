//! Finds every occurrence of a set of patterns in a stream.

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::contiguous::NFA;

use crate::Error;

const MAX_GRAM: usize = 4;
const MAX_STRIDE: usize = 16;
const SIEVE_BITS: u32 = 18;

pub(super) struct Matcher {
    automaton: NFA,
    start: StateID,
    /// By state: how many of the latest bytes are the beginning of a pattern.
    depths: Vec<u32>,
    sieve: Sieve,
}

impl Matcher {
    /// The patterns must not be empty strings.
    pub(super) fn new(patterns: &[String]) -> Result<Self, Error> {
        let automaton = NFA::builder()
            .prefilter(false)
            .build(patterns)
            .map_err(|_| Error::TooLarge)?;
        let start = automaton
            .start_state(Anchored::No)
            .map_err(|_| Error::TooLarge)?;
        let mut depths = vec![0; start.as_usize() + 1];
        for pattern in patterns {
            let mut state = start;
            for (depth, byte) in (1..).zip(pattern.bytes()) {
                state = automaton.next_state(Anchored::No, state, byte);
                depths.resize(depths.len().max(state.as_usize() + 1), 0);
                depths[state.as_usize()] = depth;
            }
        }
        Ok(Self {
            automaton,
            start,
            depths,
            sieve: Sieve::new(patterns),
        })
    }

    pub(super) fn start(&self) -> StateID {
        self.start
    }

    pub(super) fn depth(&self, state: StateID) -> usize {
        self.depths[state.as_usize()] as usize
    }

    /// Reads `bytes`, calling `found(end, length)` for the longest match that ends at each place.
    /// A match may have begun in earlier bytes.
    pub(super) fn advance(
        &self,
        state: &mut StateID,
        bytes: &[u8],
        mut found: impl FnMut(usize, usize),
    ) {
        let sieve = &self.sieve;
        let mut at = 0;
        while at < bytes.len() {
            let depth = self.depth(*state);
            let mut stop = at + 2 * MAX_GRAM;
            // Fewer bytes than a gram hold no whole match, so reading them again repeats none.
            if depth < sieve.gram && depth <= at {
                *state = self.start;
                at = sieve.skip(bytes, at - depth);
                stop = at + sieve.stride + MAX_GRAM;
            }
            stop = stop.min(bytes.len());
            self.walk(state, &bytes[..stop], at, &mut found);
            at = stop;
        }
    }

    #[inline]
    fn walk(
        &self,
        state: &mut StateID,
        bytes: &[u8],
        from: usize,
        found: &mut impl FnMut(usize, usize),
    ) {
        let automaton = &self.automaton;
        let mut now = *state;
        for (end, &byte) in (from + 1..).zip(&bytes[from..]) {
            now = automaton.next_state(Anchored::No, now, byte);
            if automaton.is_special(now) && automaton.is_match(now) {
                let lengths = (0..automaton.match_len(now))
                    .map(|index| automaton.pattern_len(automaton.match_pattern(now, index)));
                found(end, lengths.max().unwrap_or(0));
            }
        }
        *state = now;
    }
}

/// Passes over text while looking at one gram in every `stride` bytes.
///
/// It knows the grams at the first `stride` offsets of every pattern. Wherever a match begins, one
/// of those falls on a sampled place.
struct Sieve {
    /// Empty if there is no pattern.
    bits: Vec<u64>,
    /// The bytes in a gram, which no pattern is shorter than.
    gram: usize,
    stride: usize,
}

impl Sieve {
    fn new(patterns: &[String]) -> Self {
        let shortest = patterns.iter().map(String::len).min().unwrap_or(usize::MAX);
        let gram = shortest.min(MAX_GRAM);
        let mut sieve = Self {
            bits: vec![0; usize::from(!patterns.is_empty()) << (SIEVE_BITS - 6)],
            gram,
            stride: (shortest - gram + 1).min(MAX_STRIDE),
        };
        for pattern in patterns {
            for window in pattern.as_bytes().windows(gram).take(sieve.stride) {
                let mut padded = [0; MAX_GRAM];
                padded[..gram].copy_from_slice(window);
                let (word, bit) = sieve.slot(&padded);
                sieve.bits[word] |= bit;
            }
        }
        sieve
    }

    /// The place of the gram that `bytes` begins with.
    #[inline]
    fn slot(&self, bytes: &[u8; MAX_GRAM]) -> (usize, u64) {
        // The shift drops the bytes after the gram from the product.
        let multiplier = 0x9e37_79b1_u32 << (8 * (MAX_GRAM - self.gram));
        let hash = u32::from_le_bytes(*bytes).wrapping_mul(multiplier) >> (32 - SIEVE_BITS);
        ((hash >> 6) as usize, 1 << (hash & 63))
    }

    /// The first place from `at` on where a match, whole or cut off by the end, might begin.
    #[inline]
    fn skip(&self, bytes: &[u8], mut at: usize) -> usize {
        while let Some(gram) = bytes
            .get(at + self.stride - 1..)
            .and_then(<[u8]>::first_chunk)
        {
            let (word, bit) = self.slot(gram);
            if self.bits.get(word).is_some_and(|bits| bits & bit != 0) {
                break;
            }
            at += self.stride;
        }
        at
    }
}
