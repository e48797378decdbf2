//! Compiles the store's record formats.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = [
        "perstep/store/v1/backup.proto",
        "perstep/store/v1/records.proto",
        "perstep/store/v1/reports.proto",
        "perstep/store/v1/trails.proto",
    ];
    let records = protox::compile(files, ["proto", "../proto"])?;
    tonic_prost_build::configure()
        .extern_path(".perstep.v1", "::perstep_proto::v1")
        .btree_map(".")
        .compile_fds(records)?;
    Ok(())
}
