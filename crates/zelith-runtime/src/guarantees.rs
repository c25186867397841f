//! What the compiler refuses. This much compiles, and each example after it differs from one of
//! its functions in a single respect.
//!
//! ```no_run
//! # use zelith_runtime::*;
//! fn read(buffer: HostBuffer<u8>) -> u8 { let view = buffer.read().unwrap(); view[0] }
//! fn write(buffer: HostBuffer<u8>) { buffer.write().unwrap()[0] = 1; }
//! fn copy(stream: Stream, to: DeviceBuffer<u32>, from: HostBuffer<u32>) { stream.copy(&to, &from); }
//! fn launch(stream: Stream, kernel: Kernel, buffer: DeviceBuffer<u8>) {
//!     let args = [Arg::write(&buffer)];
//!     unsafe { stream.launch(&kernel, Grid::linear(1, 1), &args) };
//! }
//! fn allocate(context: Context) { context.alloc_host::<u8>(1); }
//! fn record(recorder: Recorder, buffer: DeviceBuffer<u8>) { recorder.fill(&buffer, 0); recorder.finish(); }
//! fn replay(list: &mut CommandList) { list.run(); }
//! fn send<T: Send>() { send::<Recorder>() }
//! fn share<T: Send + Sync>() {
//!     share::<(Device, Context, Stream, Event, CommandList, Module, Kernel, BufferTable, Error)>();
//!     share::<(DeviceBuffer<u8>, HostBuffer<u8>, SharedBuffer<u8>, PitchedBuffer<u8>, HostViewMut<u8>)>();
//! }
//! ```
//!
//! A buffer cannot be freed under its view.
//! ```compile_fail,E0505
//! # use zelith_runtime::*;
//! fn read(buffer: HostBuffer<u8>) -> u8 { let view = buffer.read().unwrap(); drop(buffer); view[0] }
//! ```
//!
//! A slice cannot outlive the view that keeps the device out.
//! ```compile_fail,E0505
//! # use zelith_runtime::*;
//! fn read(buffer: HostBuffer<u8>) -> u8 { let view = buffer.read().unwrap(); let all = &*view; drop(view); all[0] }
//! ```
//!
//! A view for reading, beside which the device may read, cannot write.
//! ```compile_fail,E0594
//! # use zelith_runtime::*;
//! fn write(buffer: HostBuffer<u8>) { buffer.read().unwrap()[0] = 1; }
//! ```
//!
//! The host cannot touch device memory.
//! ```compile_fail,E0599
//! # use zelith_runtime::*;
//! fn write(buffer: DeviceBuffer<u8>) { buffer.write().unwrap()[0] = 1; }
//! ```
//!
//! A queue never holds a pointer into a Rust slice.
//! ```compile_fail,E0308
//! # use zelith_runtime::*;
//! fn copy(stream: Stream, to: DeviceBuffer<u32>, from: [u32; 4]) { stream.copy(&to, &from); }
//! ```
//!
//! A copy keeps its type.
//! ```compile_fail,E0308
//! # use zelith_runtime::*;
//! fn copy(stream: Stream, to: DeviceBuffer<u32>, from: HostBuffer<f32>) { stream.copy(&to, &from); }
//! ```
//!
//! A launch is unsafe.
//! ```compile_fail,E0133
//! # use zelith_runtime::*;
//! fn launch(stream: Stream, kernel: Kernel, buffer: DeviceBuffer<u8>) {
//!     let args = [Arg::write(&buffer)];
//!     stream.launch(&kernel, Grid::linear(1, 1), &args);
//! }
//! ```
//!
//! An argument cannot outlive its buffer.
//! ```compile_fail,E0505
//! # use zelith_runtime::*;
//! fn launch(stream: Stream, kernel: Kernel, buffer: DeviceBuffer<u8>) {
//!     let args = [Arg::write(&buffer)];
//!     drop(buffer);
//!     unsafe { stream.launch(&kernel, Grid::linear(1, 1), &args) };
//! }
//! ```
//!
//! The device may write any bytes, so elements have no invalid values.
//! ```compile_fail,E0277
//! # use zelith_runtime::*;
//! fn allocate(context: Context) { context.alloc_host::<bool>(1); }
//! ```
//!
//! A closed list takes no more commands.
//! ```compile_fail,E0382
//! # use zelith_runtime::*;
//! fn record(recorder: Recorder, buffer: DeviceBuffer<u8>) { recorder.finish(); recorder.fill(&buffer, 0); }
//! ```
//!
//! Two threads cannot replay one list at once.
//! ```compile_fail,E0596
//! # use zelith_runtime::*;
//! fn replay(list: &CommandList) { list.run(); }
//! ```
//!
//! Two threads cannot append to one list at once.
//! ```compile_fail,E0277
//! # use zelith_runtime::*;
//! fn share<T: Send + Sync>() { share::<Recorder>() }
//! ```
