//! The `--configured-store-only` flag.

use clap::Args;
use kafka08::consumer::Admin;

#[derive(Debug, Args)]
pub(crate) struct StoreFlag {
    /// Read only the store that offsets.storage names, without looking in the other
    #[arg(long)]
    configured_store_only: bool,
}

impl StoreFlag {
    pub(crate) fn apply_to(&self, admin: &Admin) -> Admin {
        admin.clone().configured_store_only(self.configured_store_only)
    }
}
