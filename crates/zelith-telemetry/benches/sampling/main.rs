//! The cost of a sample on a made-up tree: `cargo bench -p zelith-telemetry --bench sampling`.

#[cfg(target_os = "linux")]
mod linux;

fn main() {
    #[cfg(target_os = "linux")]
    linux::run();
}
