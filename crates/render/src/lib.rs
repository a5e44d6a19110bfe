//! Turns a cluster file into each component's flags, files and objects.
