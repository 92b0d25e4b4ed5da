//! Lets the shared types be copied to and from eBPF maps.
#![allow(unsafe_code)]

use super::abi::{Origin, Settings, Source};

// SAFETY: it is `repr(C)`, has no padding, and every bit pattern is valid.
unsafe impl aya::Pod for Origin {}
// SAFETY: likewise.
unsafe impl aya::Pod for Source {}
// SAFETY: likewise.
unsafe impl aya::Pod for Settings {}

pub fn origin_from(bytes: &[u8]) -> Option<Origin> {
    // SAFETY: the length is checked, the read is unaligned, and every bit pattern is valid.
    (bytes.len() >= size_of::<Origin>()).then(|| unsafe { bytes.as_ptr().cast::<Origin>().read_unaligned() })
}
