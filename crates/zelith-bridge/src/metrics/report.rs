//! The raw data of queries and streamers: the number of tiles, and then reports.

use zelith_sys::*;

use crate::abi::{Status, ensure};

pub const HEADER_BYTES: usize = size_of::<u64>();
pub const REPORT_BYTES: usize = size_of::<Words>();

type Words = [u64; 5];

/// What one tile counted over some time.
#[derive(Clone, Copy, Default)]
pub struct Report {
    pub tile: u64,
    pub launches: u64,
    pub begin: u64,
    pub nanoseconds: u64,
    /// Set for a streamer's first report, which only the next one is counted from.
    pub is_baseline: bool,
}

pub fn encode(tiles: u32, reports: impl IntoIterator<Item = Report>) -> Vec<u8> {
    let mut words = vec![u64::from(tiles)];
    for Report { tile, launches, begin, nanoseconds, is_baseline } in reports {
        words.extend([tile, launches, begin, nanoseconds, is_baseline.into()]);
    }
    bytemuck::cast_slice(&words).to_vec()
}

/// Each tile's reports. Like Intel's driver, it refuses data that has none.
pub fn decode(raw: &[u8]) -> Status<Vec<Vec<Report>>> {
    ensure(raw.len() > HEADER_BYTES, ZE_RESULT_ERROR_INVALID_SIZE)?;
    let (header, body) = raw.split_at(HEADER_BYTES);
    let report = |bytes| {
        let [tile, launches, begin, nanoseconds, is_baseline] =
            bytemuck::pod_read_unaligned::<Words>(bytes);
        Report { tile, launches, begin, nanoseconds, is_baseline: is_baseline != 0 }
    };
    let reports: Vec<Report> = body.chunks_exact(REPORT_BYTES).map(report).collect();
    let tiles: u64 = bytemuck::pod_read_unaligned(header);
    ensure((1..=4).contains(&tiles), ZE_RESULT_ERROR_INVALID_ARGUMENT)?;
    let of_tile = |tile| reports.iter().filter(|report| report.tile == tile).copied().collect();
    Ok((0..tiles).map(of_tile).collect())
}
