use std::{env, error::Error, fs, path::PathBuf};

const PUBLIC: &[&str] = &[
    "sandgate/v1/access.proto",
    "sandgate/v1/builds.proto",
    "sandgate/v1/files.proto",
    "sandgate/v1/history.proto",
    "sandgate/v1/network.proto",
    "sandgate/v1/processes.proto",
    "sandgate/v1/sandboxes.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=sandgate");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);

    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true).open_files(PUBLIC)?;
    // Encoded by protox, since prost's own descriptor types would drop the capability option.
    fs::write(out_dir.join("descriptor.bin"), compiler.encode_file_descriptor_set())?;

    compiler.open_file("sandgate/guest/v1/guest.proto")?;
    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::codec::Bounded")
        .bytes(".")
        .btree_map(".")
        .skip_debug([".sandgate.v1.Secret"])
        // The API grows, and a new value must not break a program's `match`.
        .enum_attribute(".sandgate.v1", "#[non_exhaustive]")
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
