//! Compiles the contracts with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=perstep");
    println!("cargo::rerun-if-changed=tpu");
    println!("cargo::rerun-if-changed=kubelet");

    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files([
        "perstep/v1/admin.proto",
        "perstep/v1/catalog.proto",
        "perstep/v1/decision.proto",
        "perstep/v1/ingest.proto",
        "perstep/v1/query.proto",
    ])?;
    let descriptor = PathBuf::from(env::var("OUT_DIR")?).join("perstep.v1.bin");
    fs::write(descriptor, compiler.encode_file_descriptor_set())?;
    // Ordered maps make the encoding of a message repeatable.
    tonic_prost_build::configure().btree_map(".").compile_fds(compiler.file_descriptor_set())?;

    let tpu = protox::compile(["tpu/runtime_metrics.proto"], ["."])?;
    tonic_prost_build::configure().compile_fds(tpu)?;
    let kubelet = protox::compile(["kubelet/pod_resources.proto"], ["."])?;
    tonic_prost_build::configure().compile_fds(kubelet)?;
    Ok(())
}
