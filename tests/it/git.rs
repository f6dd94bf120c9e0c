//! Git inside a sandbox or a stage, beside git outside.
