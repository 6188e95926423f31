use crate::ErrorCode;
use crate::call::calls;
use crate::wire::structures;

calls! {
    18 ApiVersions [0..=0] ApiVersionsRequest -> ApiVersionsResponse;
}

structures! {
    /// Asks which requests a broker serves, and in which versions. Brokers answer it from 0.10.
    /// Kafka 0.8 closes the connection, and 0.9 stays silent.
    pub struct ApiVersionsRequest {}

    /// Answers an [`ApiVersionsRequest`].
    pub struct ApiVersionsResponse {
        error: ErrorCode,
        /// An item for each kind of request.
        apis: Vec<ApiVersions>,
    }

    /// The versions of one kind of request that a broker serves.
    pub struct ApiVersions {
        key: i16,
        oldest: i16,
        newest: i16,
    }
}
