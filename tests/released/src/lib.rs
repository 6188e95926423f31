//! The examples and the manual's programs as release 0.1.0 had them, run against today's code.
//!
//! If a file under `examples` or `manual` stops compiling or working, a user's program has too, so
//! edit one only with an upgrade step in `CHANGELOG.md`. They differ from the originals only in that addresses and paths are arguments.

#![cfg(test)]

#[allow(unused_variables, reason = "the manual's fragments end where their point is made")]
mod manual {
    pub mod consumer;
    pub mod embedding;
    pub mod hook;
    pub mod monitoring;
    pub mod moving;
    pub mod producer;
    pub mod proxy;
    pub mod readme;
    pub mod receivers;
    pub mod replay;
    pub mod sandbox;
}

mod examples {
    pub mod gate;
    pub mod incident;
    pub mod own_store;
    #[expect(dead_code, reason = "it reads the process's arguments, so it is only compiled")]
    pub mod token_gate;
}

mod moved;
mod run;
