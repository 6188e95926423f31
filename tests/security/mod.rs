//! Built-in authentication, secrets, and the example of a hook.

mod client_files;
mod every_access;
mod group_acl;
mod oauth;
mod promises;
mod sasl;
mod scram;
mod secrets;
mod stores;
mod tls;
mod token_gate;
