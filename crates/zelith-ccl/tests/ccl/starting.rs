//! Ranks that are started wrongly, or whose fellows never come.

use std::{env, fs, time::Duration};

use zelith_ccl::Communicator;

use crate::ranks::*;

const SOON: Duration = Duration::from_millis(100);

#[test]
fn a_wrong_environment_gets_advice() {
    each_rank(|| assert_refused(Communicator::from_env(PATIENCE), &[&env::var("ADVICE").unwrap()]));
    let scratch = tempfile::tempdir().unwrap();
    let bare = [
        ("", "start it with mpirun"),
        ("RANK=0", "set WORLD_SIZE"),
        ("RANK=first WORLD_SIZE=2", "RANK must be a whole number, not \"first\""),
        ("PMI_RANK=2 PMI_SIZE=2", "no rank 2 among 2"),
        ("SLURM_PROCID=0 SLURM_NTASKS=0", "1 to 65536 ranks"),
        ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2", "set ZELITH_RENDEZVOUS"),
        ("PMI_RANK=0 PMI_SIZE=2", "pip install oneccl"),
    ];
    let bare = bare.map(|(variables, advice)| {
        let mut rank = bare_rank(scratch.path());
        let variables = variables.split(' ').filter_map(|variable| variable.split_once('='));
        rank.envs(variables).env("ADVICE", advice);
        rank
    });
    let mut no_plugin = numbered_rank(scratch.path(), 0, 1);
    no_plugin.env_remove("CCL_PLUGIN").env("ADVICE", "set CCL_PLUGIN=");
    let mut bad_transport = numbered_rank(scratch.path(), 0, 1);
    bad_transport.env("CCL_ATL_TRANSPORT", "pigeon").env("ADVICE", "onecclGetUniqueId failed");
    for ended in run_all(scratch.path(), bare.into_iter().chain([no_plugin, bad_transport])) {
        ended.assert_finished(1);
    }
}

#[test]
fn the_rendezvous_is_waited_for_and_replaces_no_other_file() {
    each_rank(|| {
        let (folder, path) = (env::temp_dir(), env::temp_dir().join("meeting"));
        assert_refused(
            Communicator::new(1, 2, &path, SOON),
            &["meeting", "rank 0 has not written"],
        );
        fs::write(&path, "my thesis").unwrap();
        for (rank, path) in [(0, &path), (1, &path), (1, &folder)] {
            assert_refused(Communicator::new(rank, 2, path, PATIENCE), &["name a new one"]);
        }
        assert_eq!(fs::read(&path).unwrap(), b"my thesis");
        assert_refused(Communicator::new(0, 2, folder.join("no/such"), PATIENCE), &["no/such"]);

        // What a killed run of three ranks left behind.
        fs::write(&path, [&b"zeliCCL\x01"[..], &3u64.to_le_bytes(), &[0; 4096]].concat()).unwrap();
        assert_refused(Communicator::new(1, 2, &path, SOON), &["for 3 ranks, not 2"]);
        for _ in 0..2 {
            let _alone = Communicator::new(0, 1, &path, PATIENCE).unwrap();
            assert!(!path.exists());
            assert_refused(
                Communicator::new(0, 1, &path, PATIENCE),
                &["one communicator at a time"],
            );
        }
    });
    from_variables(1)[0].assert_finished(1);
}

#[test]
fn a_rank_that_never_comes_is_an_error() {
    each_rank(|| {
        let met = Communicator::from_env(Duration::from_secs(2));
        assert_refused(met, &["meeting the other ranks did not finish within 2s"]);
    });
    let scratch = tempfile::tempdir().unwrap();
    run_all(scratch.path(), [numbered_rank(scratch.path(), 0, 2)])[0].assert_finished(1);
    assert!(!scratch.path().join("rendezvous").exists());
}
