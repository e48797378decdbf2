//! The `perstep.v1` contract, libtpu's client messages, and what both ends need to speak them.

mod frames;
pub mod limits;
mod metric;
pub mod transport;

use sha2::{Digest, Sha256};

pub use frames::FrameSet;
pub use metric::Scale;

/// The messages and services of `perstep.v1`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("perstep.v1");

    /// The encoded descriptors, for reflection and for protobuf JSON.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("perstep.v1");
}

/// libtpu's runtime metric service.
pub mod tpu {
    tonic::include_proto!("tpu.monitoring.runtime");
}

/// The kubelet's pod-resources service.
pub mod kubelet {
    tonic::include_proto!("v1");
}

/// Sixteen hex digits that depend only on `parts`, in every version and on every machine.
pub fn stable_id<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        // The length keeps ["ab", "c"] apart from ["a", "bc"].
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..8])
}

#[cfg(test)]
mod tests {
    use super::stable_id;

    #[test]
    fn an_id_depends_on_where_its_parts_divide() {
        assert_ne!(stable_id(["ab", "c"]), stable_id(["a", "bc"]));
    }

    #[test]
    fn ids_never_change_because_stores_hold_them() {
        assert_eq!(stable_id(["perstep"]), "87eb945e2adba0ce");
    }
}
