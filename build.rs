fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let names = ["device_plugin", "dra", "plugin_registration", "pod_resources", "runtime"];
    let files = protox::compile(names.map(|name| format!("{name}.proto")), ["proto"])?;
    tonic_prost_build::configure().build_transport(false).btree_map(".").compile_fds(files)?;
    Ok(())
}
