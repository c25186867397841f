//! Spans, and measurements around each node.

use zelith::DType::{F32, F64};
use zelith::{Device, Error, Gemm, Graph, Options, Tensor};
use zelith_rigs::counter;

use crate::support::{Spans, assert_refused, bridge, gpu, random, tensor};

#[test]
fn runs_products_and_operations_have_spans_around_their_launches() {
    bridge("tgllp").env("ZELITH_SELF_CHECK", "off").run(|| {
        let (device, g) = (gpu(), Graph::new());
        g.output("y", &g.relu(&g.input("x", F32, &[2, 3]).unwrap()).unwrap()).unwrap();
        let executable = device.compile(g, &Options::default()).unwrap();
        let array = random(0, F32, &[2, 3]);
        let (x, mut y) = (tensor(&device, &array), Tensor::zeros(&device, F32, &[2, 2]).unwrap());
        let spans = Spans::watch();

        executable.run(&[("x", array)]).unwrap();
        executable.run_on_device(&[("x", &x)]).unwrap();
        Gemm::new(2, 2, 3).transpose_b(true).run(&x, &x, &mut y).unwrap();
        x.softmax(-1).unwrap();
        Tensor::compute([&y], |g, [y]| g.relu(y)).unwrap();

        let (spans, name) = (spans.take(), device.name());
        let is_outermost =
            |span: &&String| span.starts_with('/') && span[1..].starts_with(char::is_uppercase);
        assert_eq!(
            Vec::from_iter(spans.iter().filter(is_outermost).cloned()),
            [
                format!("/Executable::run device={name:?}"),
                format!("/Executable::run_on_device device={name:?}"),
                format!("/Gemm::run m=2 n=2 k=3 batch=1 dtype=f32 device={name:?}"),
                format!("/Tensor operation=\"softmax\" operands=[f32[2, 3] on {name}]"),
                format!("/Tensor operation=\"compute\" operands=[f32[2, 2] on {name}]"),
            ]
        );
        for inner in ["Executable::run/run", "Gemm::run/launch", "Tensor/launch"] {
            assert!(spans.iter().any(|span| span.starts_with(inner)), "{inner} in {spans:#?}");
        }
    });
}

#[test]
fn a_measurement_holds_the_launches_of_one_node_and_no_other() {
    let compile = |device: &Device| {
        let g = Graph::new();
        let x = g.input("x", F32, &[4, 4]).unwrap();
        // An Iris Xe has no `f64`, so the host takes the middle of this.
        let wide = g.softmax(&g.cast(&g.matmul(&x, &x).unwrap(), F64).unwrap(), 0).unwrap();
        g.output("y", &g.matmul(&g.cast(&wide, F32).unwrap(), &x).unwrap()).unwrap();
        device.compile(g, &Options::default()).unwrap()
    };
    let inputs = [("x", random(0, F32, &[4, 4]))];
    for card in ["tgllp", "bmg"] {
        bridge(card).run(|| {
            let executable = compile(&gpu());
            let before = executable.run(&inputs).unwrap()[0].clone();
            let nodes = executable.profile_around::<&str, _>(&inputs, &[], |stream, queue| {
                let before = counter("launches");
                queue()?;
                stream.synchronize()?;
                Ok((counter("launches") - before) as usize)
            });
            let nodes = nodes.unwrap();
            assert_eq!(nodes.iter().any(|(node, _)| node.on_host), card == "tgllp");
            for (node, launches) in nodes {
                assert_eq!(launches, (!node.on_host).then_some(node.launches), "{node:?}");
            }

            let failing = executable.profile_around::<&str, ()>(&inputs, &[], |_, _| {
                Err(Error::Invalid("no counters".to_owned()))
            });
            assert_refused(failing, &["no counters"]);
            assert_eq!(executable.run(&inputs).unwrap()[0], before);
        });
    }
    let nodes = compile(&Device::cpu()).profile_around::<&str, _>(&inputs, &[], |_, _| Ok(()));
    assert!(nodes.unwrap().iter().all(|(_, measured)| measured.is_none()));
}
