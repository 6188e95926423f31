//! Built-in authentication, secrets, and the example of a hook.

mod every_access;
mod group_acl;
mod promises;
mod sasl;
mod scram;
mod secrets;
mod tls;
mod token_gate;
