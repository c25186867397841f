//! The examples compute what they say.
#![allow(dead_code, reason = "their `main` only prints")]

#[path = "../../examples/opencl_kernel.rs"]
mod opencl_kernel;
#[path = "../../examples/rust_kernel.rs"]
mod rust_kernel;
#[path = "../../examples/tensor_list.rs"]
mod tensor_list;

use zelith_rigs::{Rig, opencl_c};

#[test]
fn each_kind_of_user_kernel_gives_the_right_numbers() {
    Rig::bridge("bmg").run(|| {
        let spirv = opencl_c(include_str!("../../examples/saxpy.cl"), "tgllp");
        assert_eq!(opencl_kernel::saxpy(&spirv).unwrap(), [10.5, 20.5, 30.5]);
        assert_eq!(rust_kernel::cubes().unwrap(), [1.0, 8.0, 27.0]);
        assert_eq!(tensor_list::halve_all().unwrap(), [499.0; 3]);
    });
}
