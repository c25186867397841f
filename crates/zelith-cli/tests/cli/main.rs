//! Tests of the real `zelith` program.

mod devices;
mod doctor;
mod manual;
mod support;
mod telemetry;
