//! The planner: a pure function from wish and observation to steps.
