//! The cost of a sample as the command takes it by default, on a made-up tree and the bridge's Sysman:
//! `cargo bench -p zelith-telemetry --features sysman --bench sampling`.

#[cfg(target_os = "linux")]
mod linux;

fn main() {
    #[cfg(target_os = "linux")]
    linux::run();
}
