//! Telling failures apart without reading their messages.

use std::time::Duration;

use zelith::runtime::{self, Context, ContextOptions};
use zelith::{DType, Device, Error, ErrorKind, Graph, Model, Tensor};

use crate::support::{FAULTS, bridge, gpu, product_error};

fn kind_of<T: std::fmt::Debug>(result: Result<T, impl Into<Error>>) -> ErrorKind {
    result.map_err(Into::into).unwrap_err().kind()
}

fn gpu_with(options: ContextOptions) -> Device {
    let context = Context::with_options(&runtime::Device::preferred().unwrap(), options);
    Device::from_context(&context.unwrap()).unwrap()
}

#[test]
fn a_kind_survives_the_way_up_from_each_crate() {
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, &[2, 3]).unwrap();
    assert_eq!(kind_of(graph.matmul(&x, &x)), ErrorKind::InvalidInput);
    assert_eq!(kind_of(zelith::Target::named("voodoo")), ErrorKind::InvalidInput);
    assert_eq!(kind_of(Model::load("no such file.onnx")), ErrorKind::Io);
    let shortage = zelith::graph::Error::Host(zelith_cpu::Error::OutOfMemory { bytes: 1 << 60 });
    assert_eq!(Error::from(shortage).kind(), ErrorKind::LimitExceeded);
}

#[test]
fn a_limit_a_hang_and_a_lost_device_have_kinds_of_their_own() {
    bridge("none").run(|| assert_eq!(kind_of(Device::gpu(0)), ErrorKind::Unavailable));
    bridge("bmg").run(|| {
        let device = gpu_with(ContextOptions::default().budget(1 << 20));
        let large = Tensor::zeros(&device, DType::F32, &[1 << 20]);
        assert_eq!(kind_of(large), ErrorKind::LimitExceeded);
    });
    for (fault, kind) in [
        ("lose-kernel=", ErrorKind::DeviceLost),
        ("zeCommandListAppendLaunchKernel=fail", ErrorKind::Backend),
    ] {
        let rig = bridge("bmg").env(FAULTS, fault);
        rig.run(|| assert_eq!(kind_of(product_error(&gpu(), DType::F32, 8)), kind));
    }
    let hanging = bridge("bmg").env(FAULTS, "hang-kernel=");
    hanging.leaky().run(|| {
        let device = gpu_with(ContextOptions::default().timeout(Duration::from_millis(50)));
        assert_eq!(kind_of(product_error(&device, DType::F32, 8)), ErrorKind::TimedOut);
    });
}
