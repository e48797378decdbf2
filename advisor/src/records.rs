//! The records that analysis makes and the store keeps. `records.proto` describes them.

#![allow(clippy::large_enum_variant)]

tonic::include_proto!("perstep.store.v1");
