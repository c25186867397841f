use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use zelith_onnx::{Error, Model, external_files};

use crate::write::*;

fn stored_in(location: &str, offset: &str) -> Message {
    let entries = [("location", location), ("offset", offset)];
    let entries = entries.map(|(key, value)| new().with(1, key).with(2, value));
    tensor("w", FLOAT, &[2]).each(13, entries).int(14, 1)
}

fn pointing_at(location: &str, offset: &str) -> Message {
    model(graph(&["y = Add x w"]).with(5, stored_in(location, offset)))
}

fn write_weights(path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, [vec![0], float_bytes(&[10.0, 20.0])].concat()).unwrap();
}

fn load_in(folder: &Path, location: &str, offset: &str) -> Result<Model, Error> {
    fs::write(folder.join("model.onnx"), pointing_at(location, offset)).unwrap();
    Model::load(folder.join("model.onnx"))
}

fn assert_adds_the_weights(model: Result<Model, Error>) {
    assert_eq!(run(&model.unwrap(), &[floats(&[1.0, 2.0])]), floats(&[11.0, 22.0]));
}

#[test]
fn weights_come_from_files_inside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path();
    write_weights(&folder.join("data/w.bin"));
    assert_adds_the_weights(load_in(folder, "./data/w.bin", "1"));
    assert_refused(load_in(folder, "data/w.bin", "2"), "is that file truncated?");
    assert_refused(load_in(folder, "data/w.bin", &usize::MAX.to_string()), "has only 9");
    assert_refused(load_in(folder, "data/w.bin", "-1"), "is not a size");
    assert_refused(load_in(folder, "gone.bin", "0"), "gone.bin");
    assert_refused(load(pointing_at("data/w.bin", "1")), "load the model from its path");
}

#[test]
fn nothing_outside_the_folder_is_read() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("other/w.bin"));
    write_weights(&outside);
    fs::create_dir(&folder).unwrap();
    symlink(&outside, folder.join("file")).unwrap();
    symlink("../other", folder.join("folder")).unwrap();
    for location in ["../other/w.bin", outside.to_str().unwrap(), "file", "folder/w.bin", "."] {
        assert_refused(load_in(&folder, location, "1"), "not a file inside the model's folder");
    }
}

#[test]
fn the_links_of_a_hub_cache_are_followed() {
    let root = tempfile::tempdir().unwrap();
    let snapshot = root.path().join("snapshots/commit/onnx");
    write_weights(&root.path().join("blobs/aa"));
    fs::write(root.path().join("blobs/bb"), pointing_at("model.onnx_data", "1")).unwrap();
    fs::create_dir_all(&snapshot).unwrap();
    symlink("../../../blobs/aa", snapshot.join("model.onnx_data")).unwrap();
    symlink("../../../blobs/bb", snapshot.join("model.onnx")).unwrap();
    assert_adds_the_weights(Model::load(snapshot.join("model.onnx")));
}

#[test]
fn the_files_of_weights_are_listed_before_they_exist() {
    let root = tempfile::tempdir().unwrap();
    let listed = |model: Message| {
        fs::write(root.path().join("model.onnx"), model).unwrap();
        external_files(root.path().join("model.onnx"))
    };
    let value = new().with(1, "value").with(5, stored_in("constant.bin", "0")).int(20, 4);
    let branch = graph(&[]).with(5, stored_in("data/branch.bin", "0"));
    let main = graph(&[])
        .with(1, with_subgraph(node("y = If x"), "then_branch", &branch))
        .each(5, [stored_in("main.bin", "0"), stored_in("main.bin", "8")]);
    let function = new().with(1, "f").with(7, node("c = Constant").with(5, value));
    let names = listed(model(main).with(25, function)).unwrap();
    assert_eq!(names, ["constant.bin", "data/branch.bin", "main.bin"]);
    assert!(listed(model(graph(&["y = Relu x"]))).unwrap().is_empty());
    assert_refused(listed(pointing_at("../w.bin", "0")), "not a file inside the model's folder");
}

#[test]
fn a_loaded_model_outlives_the_truncation_of_its_files() {
    let root = tempfile::tempdir().unwrap();
    write_weights(&root.path().join("w.bin"));
    let external = load_in(root.path(), "w.bin", "1");
    let weights = tensor("w", FLOAT, &[2]).with(9, float_bytes(&[10.0, 20.0]));
    let path = root.path().join("whole.onnx");
    fs::write(&path, model(graph(&["y = Add x w"]).with(5, weights))).unwrap();
    let whole = Model::load(path);
    for name in ["w.bin", "model.onnx", "whole.onnx"] {
        fs::File::create(root.path().join(name)).unwrap();
    }
    assert_adds_the_weights(external);
    assert_adds_the_weights(whole);
}

#[test]
fn a_mapped_model_has_the_same_weights() {
    let root = tempfile::tempdir().unwrap();
    write_weights(&root.path().join("w.bin"));
    let path = root.path().join("model.onnx");
    fs::write(&path, pointing_at("w.bin", "1")).unwrap();
    // SAFETY: nothing else knows of this folder.
    assert_adds_the_weights(unsafe { Model::map(path) });
}
