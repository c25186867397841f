//! Tests of the real `zelith` program.

mod manual;
mod support;
mod telemetry;
