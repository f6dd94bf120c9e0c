//! Hidden and protected paths, and default limits, as users meet them.
