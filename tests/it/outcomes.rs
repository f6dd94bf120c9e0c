//! Runs that must end in a true outcome, whatever the agent or the machine does.
