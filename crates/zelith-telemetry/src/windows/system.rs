//! The calls to Windows.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use windows_sys::Wdk::Graphics::Direct3D::{
    D3DKMT_ADAPTERADDRESS, D3DKMT_CLOSEADAPTER, D3DKMT_OPENADAPTERFROMLUID,
    D3DKMT_QUERYADAPTERINFO, D3DKMTCloseAdapter, D3DKMTOpenAdapterFromLuid, D3DKMTQueryAdapterInfo,
    KMTQAITYPE_ADAPTERADDRESS,
};
use windows_sys::Win32::Foundation::LUID;
use wmi::{WMIConnection, WMIError};

use super::{AdapterRow, Counters, Rows};
use crate::options::Now;
use crate::reading::Outcome;
use crate::{Cause, Missing, Options, PciAddress, Snapshot};

const ADAPTERS: &str = "SELECT DeviceID, DeviceName, DriverVersion, Location \
                        FROM Win32_PnPSignedDriver WHERE DeviceClass = 'DISPLAY'";
const COUNTERS: &str = "Win32_PerfRawData_GPUPerformanceCounters";

/// Listing the adapters takes Windows a second or more.
const ADAPTER_LIST_LIFE: Duration = Duration::from_secs(60);

pub(crate) struct Windows {
    now: Now,
    adapters: Option<(Duration, Vec<AdapterRow>)>,
    counters: Counters,
}

impl Windows {
    #[cfg(feature = "sysman")]
    pub(crate) const PAIRING: crate::merge::Pairing = crate::merge::Pairing::Location;

    pub(crate) fn new(options: &Options) -> Self {
        Self { now: options.now.clone(), adapters: None, counters: Counters::default() }
    }

    pub(crate) fn sample(&mut self, snapshot: &mut Snapshot) {
        match self.rows() {
            Ok(rows) => {
                let addresses = RefCell::new(HashMap::new());
                let locate =
                    |luid| *addresses.borrow_mut().entry(luid).or_insert_with(|| address_of(luid));
                snapshot.devices = self.counters.devices(&rows, locate);
            }
            Err(why) => snapshot.notes.push(format!("WMI is not in use: {why}")),
        }
    }

    fn rows(&mut self) -> Outcome<Rows> {
        // A connection belongs to its thread, and a monitor may move between threads.
        let wmi = WMIConnection::new().map_err(explain)?;
        let now = (self.now)();
        let (listed_at, adapters) = match self.adapters.take() {
            Some(list) if now.saturating_sub(list.0) < ADAPTER_LIST_LIFE => list,
            _ => (now, query(&wmi, ADAPTERS)?),
        };
        self.adapters = Some((listed_at, adapters.clone()));
        let memory = |of| {
            query(
                &wmi,
                &format!("SELECT Name, DedicatedUsage, SharedUsage FROM {COUNTERS}_GPU{of}Memory"),
            )
        };
        let processes = query(&wmi, "SELECT ProcessId, Name, CommandLine FROM Win32_Process")
            .unwrap_or_default();
        Ok(Rows {
            adapters,
            engines: query(
                &wmi,
                &format!("SELECT Name, RunningTime, Timestamp_Sys100NS FROM {COUNTERS}_GPUEngine"),
            ),
            adapter_memory: memory("Adapter"),
            process_memory: memory("Process"),
            processes,
        })
    }
}

fn query<Row: DeserializeOwned>(wmi: &WMIConnection, text: &str) -> Outcome<Vec<Row>> {
    wmi.raw_query(text).map_err(explain)
}

fn explain(error: WMIError) -> Missing {
    Missing::new(Cause::Failed, format!("WMI gave {error}"))
}

/// The counters name an adapter by its LUID, which only the graphics kernel can place on the bus.
fn address_of(luid: u64) -> Option<PciAddress> {
    let luid = LUID { LowPart: luid as u32, HighPart: (luid >> 32) as i32 };
    let mut adapter = D3DKMT_OPENADAPTERFROMLUID { AdapterLuid: luid, hAdapter: 0 };
    // SAFETY: `adapter` is valid for the call.
    if unsafe { D3DKMTOpenAdapterFromLuid(&mut adapter) } < 0 {
        return None;
    }
    let mut address = D3DKMT_ADAPTERADDRESS::default();
    let mut request = D3DKMT_QUERYADAPTERINFO {
        hAdapter: adapter.hAdapter,
        Type: KMTQAITYPE_ADAPTERADDRESS,
        pPrivateDriverData: (&raw mut address).cast(),
        PrivateDriverDataSize: size_of::<D3DKMT_ADAPTERADDRESS>() as u32,
    };
    // SAFETY: the adapter is open until the second call, and `address` has the size stated.
    let status = unsafe {
        let status = D3DKMTQueryAdapterInfo(&mut request);
        D3DKMTCloseAdapter(&D3DKMT_CLOSEADAPTER { hAdapter: adapter.hAdapter });
        status
    };
    PciAddress::checked(0, address.BusNumber, address.DeviceNumber, address.FunctionNumber)
        .filter(|_| status >= 0)
}
