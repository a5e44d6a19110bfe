//! The versioned state store and its lock.
