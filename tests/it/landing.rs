//! `apply` and the state folder, under races, signals and odd permissions.
