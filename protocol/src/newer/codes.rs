//! The error codes of later releases that a writer has to tell apart.

use crate::ErrorCode;

/// A broker could not reach another.
pub const NETWORK_EXCEPTION: ErrorCode = ErrorCode(13);
/// The topic to create exists.
pub const TOPIC_ALREADY_EXISTS: ErrorCode = ErrorCode(36);
/// The topic cannot have that number of partitions, or has as many already.
pub const INVALID_PARTITIONS: ErrorCode = ErrorCode(37);
/// Another broker is the controller.
pub const NOT_CONTROLLER: ErrorCode = ErrorCode(41);
/// The batch does not follow the producer's last one, and repeats none of its last five.
pub const OUT_OF_ORDER_SEQUENCE_NUMBER: ErrorCode = ErrorCode(45);
/// The batch was written before.
pub const DUPLICATE_SEQUENCE_NUMBER: ErrorCode = ErrorCode(46);
/// The leader's disk failed.
pub const KAFKA_STORAGE_ERROR: ErrorCode = ErrorCode(56);
/// The partition has no state for the producer, and the batch's sequence number is not 0.
pub const UNKNOWN_PRODUCER_ID: ErrorCode = ErrorCode(59);
/// There is no such group, or it has another protocol.
pub const GROUP_ID_NOT_FOUND: ErrorCode = ErrorCode(69);
/// The leader does not advertise the listener that the client uses, perhaps not yet.
pub const LISTENER_NOT_FOUND: ErrorCode = ErrorCode(72);
/// The request names an older leader epoch than the broker has.
pub const FENCED_LEADER_EPOCH: ErrorCode = ErrorCode(74);
/// The request names a later leader epoch than the broker has.
pub const UNKNOWN_LEADER_EPOCH: ErrorCode = ErrorCode(75);
/// A quota on changes to topics is used up for now.
pub const THROTTLING_QUOTA_EXCEEDED: ErrorCode = ErrorCode(89);
