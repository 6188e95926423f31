//! The kafka08 program.
