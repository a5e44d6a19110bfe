//! Observes, plans and executes.
