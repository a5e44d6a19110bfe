//! Files of each tool, and what becomes of them.
