//! Tests of the real `zelith` program.

mod console;
mod counters;
mod devices;
mod doctor;
mod embed;
mod evidence;
mod generate;
mod hub;
mod hub_faults;
mod in_use;
mod info;
mod kernels;
mod machine_code;
mod manual;
mod mock_hub;
mod old_drivers;
mod oneapi;
mod overflow;
mod power_limit;
mod run;
mod speech;
mod split;
mod support;
mod telemetry;
mod timeout;
mod trace;
