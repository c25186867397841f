//! GPUs that hang or are lost: `--timeout`, and which GPU an error names.

use zelith_rigs::Rig;

use crate::bridge::failing;
use crate::models::{SOFTMAX, with_small_encoder, with_tiny};
use crate::support::{Folder, exits_with, succeeds};

const RUN: &str = "run m.onnx --input x.npy --output y.npy";

#[test]
fn a_hung_gpu_ends_each_command_at_its_timeout_and_is_named() {
    let (folder, rig) = (Folder::made_by(SOFTMAX), failing("bmg,bmg", "hang-kernel="));
    for (command, named) in [
        (&*format!("{RUN} --device gpu:1"), ["gpu:1,", "0000:04:00.0"]),
        (RUN, ["gpu:0,", "0000:03:00.0"]),
        ("selftest", ["gpu:0,", "0000:03:00.0"]),
        ("bench --size 16 --device gpu:1", ["gpu:1,", "0000:04:00.0"]),
    ] {
        let mut command = folder.zelith_on(&rig, &format!("{command} --timeout 0.3"));
        let stderr = exits_with(1, &mut command).stderr;
        let (_, message) = stderr.split_once("error: ").unwrap();
        let words = [named[0], named[1], "B580", "--timeout", "300ms"];
        assert!(words.iter().all(|word| message.contains(word)), "{stderr}");
        assert!(!folder.join("y.npy").exists());
    }
    for seconds in ["-1", "soon", "nan", "1e99"] {
        let printed = exits_with(2, &mut folder.zelith(&format!("{RUN} --timeout={seconds}")));
        assert!(printed.stderr.contains("number of seconds"), "{}", printed.stderr);
    }
    succeeds(&mut folder.zelith_on(&Rig::interpreted("bmg"), &format!("{RUN} --timeout 0")));
}

#[test]
fn a_hung_gpu_ends_embed_and_generate_too() {
    for (folder, command) in [
        (with_small_encoder(), "embed rain --model model --output y.npy"),
        (with_tiny(), "generate Hi -n 1 --model tiny"),
    ] {
        let line = format!("{command} --device gpu:1 --timeout 0.3");
        let mut command = folder.zelith_on(&failing("bmg,bmg", "hang-kernel="), &line);
        folder.assert_refuses(&mut command, &["gpu:1,", "0000:04:00.0", "--timeout", "300ms"]);
    }
}

#[test]
fn among_like_gpus_the_lost_one_is_named() {
    let folder = Folder::made_by(SOFTMAX);
    for (card, address) in ["0000:03:00.0", "0000:04:00.0"].into_iter().enumerate() {
        let rig = failing("bmg,bmg", &format!("zeCommandQueueExecuteCommandLists#1=lose:{card}"));
        let mut command = folder.zelith_on(&rig, &format!("{RUN} --device gpu:all"));
        folder.assert_refuses(&mut command, &[&format!("gpu:{card},"), address, "lost"]);
    }
}

#[test]
fn a_long_silence_is_reported_before_the_timeout() {
    let folder = Folder::made_by(SOFTMAX);
    let mut command =
        folder.zelith_on(&failing("bmg,bmg", "hang-kernel="), &format!("{RUN} --timeout 11"));
    let stderr = exits_with(1, &mut command).stderr;
    let warning = stderr.lines().find(|line| line.contains("has been silent for 10s"));
    assert!(warning.is_some_and(|line| line.contains("0000:03:00.0")), "{stderr}");
}
