//! Commands whose form the engines must adapt: tall grids, long fill patterns, pitched copies and replays.

use super::{compile, on_engine};
use zelith_runtime::{Arg, Commands, Grid, PitchedBuffer};

const SOURCE: &str = "
    kernel void number(global uint *out) {
        out[get_global_linear_id()] = get_group_id(1) + get_num_groups(1) * get_group_id(2);
    }
    kernel void triple(global uint *values) { values[get_global_id(0)] *= 3; }";

#[test]
fn a_grid_may_be_taller_than_cudas() {
    on_engine(&compile(SOURCE), |bench| {
        let results =
            bench.run::<u8, u32>("number", Grid::new([1, 70_000, 2], [2, 1, 1]), &[], 280_000, &[]);
        assert!(results.iter().zip(0..).all(|(&group, item)| group == item / 2));
    });
}

#[test]
fn a_recorded_list_replays_in_order() {
    on_engine(&compile(SOURCE), |bench| {
        let (device, host) = (
            bench.context.alloc_device::<u32>(80).unwrap(),
            bench.context.alloc_host::<u32>(6).unwrap(),
        );
        let (recorder, triple) =
            (bench.context.record().unwrap(), bench.module.kernel("triple").unwrap());
        recorder.fill(&device.cast::<[u32; 4]>().unwrap(), [1, 2, 3, 4]).unwrap();
        recorder.fill(&device.slice(17..18).unwrap(), 9).unwrap();
        for _ in 0..2 {
            // SAFETY: there is one work-item for each element.
            unsafe { recorder.launch(&triple, Grid::linear(80, 16), &[Arg::write(&device)]) }
                .unwrap();
        }
        let corner = PitchedBuffer::new(&device, 5, 16, 16).unwrap().window(0..3, 1..3).unwrap();
        recorder.copy_pitched(&PitchedBuffer::new(&host, 3, 2, 2).unwrap(), &corner).unwrap();
        let mut list = recorder.finish().unwrap();
        for _ in 0..3 {
            host.write().unwrap().fill(0);
            list.run().unwrap();
            assert_eq!(*host.read().unwrap(), [18, 27, 81, 27, 18, 27]);
        }
        assert_eq!(bench.stream.to_vec(&device).unwrap()[76..], [9, 18, 27, 36]);
    });
}
