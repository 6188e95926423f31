//! Built-in authentication, secrets, and the example of a hook.

mod sasl;
mod secrets;
mod token_gate;
