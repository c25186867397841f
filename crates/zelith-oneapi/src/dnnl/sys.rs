//! What is used of oneDNN's C API.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use zelith_runtime::sys::{
    foreign_constants, ze_command_list_handle_t, ze_context_handle_t, ze_device_handle_t,
    ze_driver_handle_t,
};

pub enum dnnl_engine {}
pub enum dnnl_stream {}
pub enum dnnl_memory {}
pub enum dnnl_memory_desc {}
pub enum dnnl_post_ops {}
pub enum dnnl_primitive {}
pub enum dnnl_primitive_attr {}
pub enum dnnl_primitive_desc {}

/// `dnnl_status_t`.
pub type Status = c_uint;

structures! {
    dnnl_exec_arg_t {
        arg: c_int,
        memory: *mut dnnl_memory,
    }

    dnnl_version_t {
        major: c_int,
        minor: c_int,
        patch: c_int,
        hash: *const c_char,
        cpu_runtime: c_uint,
        gpu_runtime: c_uint,
    }
}

foreign_constants! {
    DNNL_MAX_NDIMS: usize = 12;
    DNNL_RUNTIME_SYCL: c_uint = 512;
    DNNL_RUNTIME_ZE: c_uint = 1024;
    DNNL_ARG_SRC: c_int = 1;
    DNNL_ARG_DST: c_int = 17;
    DNNL_ARG_WEIGHTS: c_int = 33;
    DNNL_ARG_BIAS: c_int = 41;
    DNNL_ARG_SCRATCHPAD: c_int = 80;
    dnnl_success: Status = 0;
    dnnl_unimplemented: Status = 3;
    dnnl_data_type_undef: c_uint = 0;
    dnnl_f16: c_uint = 1;
    dnnl_bf16: c_uint = 2;
    dnnl_f32: c_uint = 3;
    dnnl_forward_inference: c_uint = 96;
    dnnl_convolution_direct: c_uint = 1;
    dnnl_eltwise_relu: c_uint = 32;
    dnnl_eltwise_linear: c_uint = 38;
    dnnl_scratchpad_mode_user: c_uint = 1;
    dnnl_query_scratchpad_md: c_uint = 136;
    dnnl_sycl_interop_usm: c_uint = 0;
}

functions! {
    /// What every build has.
    Api {
        dnnl_version() -> *const dnnl_version_t;
        dnnl_status2str(status: Status) -> *const c_char;
        dnnl_get_primitive_cache_capacity(capacity: *mut c_int) -> Status;
        dnnl_set_primitive_cache_capacity(capacity: c_int) -> Status;
        dnnl_engine_destroy(engine: *mut dnnl_engine) -> Status;
        dnnl_stream_destroy(stream: *mut dnnl_stream) -> Status;
        dnnl_memory_destroy(memory: *mut dnnl_memory) -> Status;

        dnnl_memory_desc_create_with_strides(
            made: *mut *mut dnnl_memory_desc, rank: c_int, shape: *const i64, data_type: c_uint,
            strides: *const i64
        ) -> Status;
        dnnl_memory_desc_get_size(layout: *const dnnl_memory_desc) -> usize;
        dnnl_memory_desc_destroy(layout: *mut dnnl_memory_desc) -> Status;

        dnnl_post_ops_create(made: *mut *mut dnnl_post_ops) -> Status;
        dnnl_post_ops_append_eltwise(
            post_ops: *mut dnnl_post_ops, algorithm: c_uint, alpha: f32, beta: f32
        ) -> Status;
        dnnl_post_ops_append_sum(
            post_ops: *mut dnnl_post_ops, scale: f32, zero_point: c_int, data_type: c_uint
        ) -> Status;
        dnnl_post_ops_destroy(post_ops: *mut dnnl_post_ops) -> Status;

        dnnl_primitive_attr_create(made: *mut *mut dnnl_primitive_attr) -> Status;
        dnnl_primitive_attr_set_scratchpad_mode(attributes: *mut dnnl_primitive_attr, mode: c_uint)
            -> Status;
        dnnl_primitive_attr_set_post_ops(
            attributes: *mut dnnl_primitive_attr, post_ops: *const dnnl_post_ops
        ) -> Status;
        dnnl_primitive_attr_destroy(attributes: *mut dnnl_primitive_attr) -> Status;

        dnnl_matmul_primitive_desc_create(
            made: *mut *mut dnnl_primitive_desc, engine: *mut dnnl_engine,
            a: *const dnnl_memory_desc, b: *const dnnl_memory_desc, bias: *const dnnl_memory_desc,
            c: *const dnnl_memory_desc, attributes: *const dnnl_primitive_attr
        ) -> Status;
        dnnl_convolution_forward_primitive_desc_create(
            made: *mut *mut dnnl_primitive_desc, engine: *mut dnnl_engine, propagation: c_uint,
            algorithm: c_uint, input: *const dnnl_memory_desc, weights: *const dnnl_memory_desc,
            bias: *const dnnl_memory_desc, output: *const dnnl_memory_desc, strides: *const i64,
            gaps: *const i64, padding_before: *const i64, padding_after: *const i64,
            attributes: *const dnnl_primitive_attr
        ) -> Status;
        dnnl_primitive_desc_query_md(
            description: *const dnnl_primitive_desc, what: c_uint, index: c_int
        ) -> *const dnnl_memory_desc;
        dnnl_primitive_desc_destroy(description: *mut dnnl_primitive_desc) -> Status;

        dnnl_primitive_create(made: *mut *mut dnnl_primitive, description: *const dnnl_primitive_desc)
            -> Status;
        dnnl_primitive_execute(
            primitive: *const dnnl_primitive, stream: *mut dnnl_stream, count: c_int,
            arguments: *const dnnl_exec_arg_t
        ) -> Status;
        dnnl_primitive_destroy(primitive: *mut dnnl_primitive) -> Status;
    }

    /// For a build whose GPU runtime is Level Zero.
    ZeInterop {
        dnnl_ze_interop_engine_create(
            made: *mut *mut dnnl_engine, driver: ze_driver_handle_t, device: ze_device_handle_t,
            context: ze_context_handle_t
        ) -> Status;
        dnnl_ze_interop_stream_create(
            made: *mut *mut dnnl_stream, engine: *mut dnnl_engine, list: ze_command_list_handle_t,
            profiling: c_int
        ) -> Status;
        dnnl_ze_interop_memory_create(
            made: *mut *mut dnnl_memory, layout: *const dnnl_memory_desc, engine: *mut dnnl_engine,
            count: c_int, addresses: *mut *mut c_void
        ) -> Status;
    }

    /// For a build whose GPU runtime is SYCL.
    SyclInterop {
        dnnl_sycl_interop_engine_create(
            made: *mut *mut dnnl_engine, device: *const c_void, context: *const c_void
        ) -> Status;
        dnnl_sycl_interop_stream_create(
            made: *mut *mut dnnl_stream, engine: *mut dnnl_engine, queue: *mut c_void
        ) -> Status;
        dnnl_sycl_interop_memory_create(
            made: *mut *mut dnnl_memory, layout: *const dnnl_memory_desc, engine: *mut dnnl_engine,
            kind: c_uint, address: *mut c_void
        ) -> Status;
    }
}
