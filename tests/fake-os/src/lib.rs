//! Stands between a binary and the C library, through `LD_PRELOAD`. Each module replaces some of
//! its functions, and passes every call on unless an environment variable says otherwise.
//!
//! Tests load it by its path. One that named this crate would have its own calls replaced.

#![allow(unsafe_code, reason = "it replaces functions of the C library")]

mod clock;
mod disk;
mod machine;
mod skip;
mod stall;
