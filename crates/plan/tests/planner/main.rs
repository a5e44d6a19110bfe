//! The planner against a simulated cluster.

mod adopt;
mod course;
mod hosted;
mod membership;
mod outline;
mod properties;
mod rolls;
mod rotation;
mod simulation;
