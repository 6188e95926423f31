//! The choice of cryptography. Graviola needs no C compiler, but panics on a processor that lacks
//! the instructions it uses, so those are checked first.

use tokio_rustls::rustls::crypto::CryptoProvider;

pub(super) fn for_this_processor() -> Result<CryptoProvider, String> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("adx")
        && is_x86_feature_detected!("aes")
        && is_x86_feature_detected!("avx")
        && is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("pclmulqdq")
    {
        return Ok(rustls_graviola::default_provider());
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("aes")
        && std::arch::is_aarch64_feature_detected!("neon")
        && std::arch::is_aarch64_feature_detected!("pmull")
        && std::arch::is_aarch64_feature_detected!("sha2")
    {
        return Ok(rustls_graviola::default_provider());
    }
    #[cfg(feature = "ring")]
    #[allow(deprecated, reason = "it lacks post-quantum algorithms, which brokers do not demand")]
    return Ok(tokio_rustls::rustls::crypto::ring::default_provider());
    #[cfg(not(feature = "ring"))]
    Err("this build has no TLS for this processor, which must be an x86-64 with AVX2 and ADX or an \
         ARM64 with AES and SHA-2; for any other, build with the cargo feature `ring`"
        .to_owned())
}
