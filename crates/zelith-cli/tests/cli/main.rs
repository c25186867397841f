//! Tests of the real `zelith` program.

mod devices;
mod doctor;
mod embed;
mod evidence;
mod generate;
mod hub;
mod kernels;
mod manual;
mod old_drivers;
mod oneapi;
mod overflow;
mod run;
mod split;
mod support;
mod telemetry;
mod timeout;
mod trace;
