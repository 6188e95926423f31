//! Which versions of each request a broker serves, and how to find that out.
//!
//! Brokers list their versions from 0.10, when asked with ApiVersions. An older one must not be sent
//! that request: 0.8 logs an error and hangs up, which looks like a crash, and 0.9 never answers.
//! So the probe is version 1 of Metadata, for no topic. Before 0.10 a broker ignores the version of
//! that request, and answers in the layout of version 0.

use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use kafka08_protocol::api::{FetchRequest, MetadataRequest};
use kafka08_protocol::later_api::{ApiVersions, ApiVersionsRequest};
use kafka08_protocol::{Call, Request};

use super::Connection;
use crate::{ClientConfig, Error};

/// What one run of a broker serves. The connections to it share this.
#[derive(Debug, Default)]
pub(crate) struct Versions {
    /// `None` before Kafka 0.10.
    listed: Option<Vec<ApiVersions>>,
    /// Whether it is 0.8.0 or 0.8.1, once that has mattered.
    pub(crate) predates_0_8_2: OnceLock<bool>,
    /// Set when a connection fails, since the broker may have been restarted as another release.
    pub(super) is_outdated: AtomicBool,
}

impl Versions {
    /// Whether the broker is older than 0.10.
    pub(crate) fn predates_0_10(&self) -> bool {
        self.listed.is_none()
    }

    /// The versions of `C` that both the broker and this client have.
    pub(crate) fn of<C: Call>(&self) -> Option<RangeInclusive<i16>> {
        let (oldest, newest) = C::VERSIONS.into_inner();
        let Some(listed) = &self.listed else {
            return Request::exists(C::KEY, oldest).then_some(oldest..=oldest);
        };
        let served = listed.iter().find(|served| served.key == C::KEY)?;
        Some(oldest.max(served.oldest)..=newest.min(served.newest)).filter(|it| !it.is_empty())
    }

    pub(crate) fn serves<C: Call>(&self, version: i16) -> bool {
        self.of::<C>().is_some_and(|versions| versions.contains(&version))
    }

    /// Whether the broker has dropped the first versions of requests, as Kafka 4 has. It still lists
    /// those of Produce, which it refuses.
    pub(crate) fn has_dropped_0_8(&self) -> bool {
        self.of::<FetchRequest>().is_some_and(|versions| *versions.start() > 0)
    }
}

impl Connection {
    /// Finds out what the broker serves. If it hangs up, this connection is replaced.
    pub(super) async fn probe_versions(
        &mut self,
        config: &ClientConfig,
    ) -> Result<Versions, Error> {
        let lists_versions = match self.answers_metadata_1().await {
            Err(error) if error.is_hang_up() => self.probe_again(config).await?,
            answer => answer?,
        };
        let mut versions = Versions::default();
        if lists_versions {
            versions.listed = Some(self.call_in(0, &ApiVersionsRequest {}).await?.apis);
        }
        Ok(versions)
    }

    /// A proxy may admit only the requests of Kafka 0.8. But taking a later broker for that release
    /// would change its records, so a hang-up counts only on a connection that has just answered.
    async fn probe_again(&mut self, config: &ClientConfig) -> Result<bool, Error> {
        let broker = self.broker().clone();
        *self = Self::open(&broker, config).await?;
        self.call_in(0, &MetadataRequest::default()).await?;
        match self.answers_metadata_1().await {
            Err(error) if error.is_hang_up() => {
                *self = Self::open(&broker, config).await?;
                Ok(false)
            }
            answer => answer,
        }
    }

    async fn answers_metadata_1(&mut self) -> Result<bool, Error> {
        self.send(1, &MetadataRequest { empty_means_none: true, ..<_>::default() }).await?;
        let frame = self.read_reply().await?;
        if MetadataRequest::decode_reply(1, &frame).is_ok_and(|(_, it)| it.topics.is_empty()) {
            return Ok(true);
        }
        MetadataRequest::decode_reply(0, &frame).map_err(|cause| self.bad_reply(cause))?;
        self.is_mid_request = false;
        Ok(false)
    }
}
