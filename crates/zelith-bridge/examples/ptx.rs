//! Prints the PTX that the cuda engine makes of a SPIR-V file, then NVIDIA's report of its registers and spills.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: ptx FILE.spv")?;
    let words = bytemuck::pod_collect_to_vec(&std::fs::read(path)?);
    let ptx = zelith_bridge::ptx::translate(&words)?.ptx;
    print!("{ptx}");
    eprint!("{}", zelith_rigs::ptxas(&ptx));
    Ok(())
}
