//! Redaction, terminal text, and the encodings of the files that users write.
