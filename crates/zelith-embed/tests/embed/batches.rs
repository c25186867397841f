//! Many texts of many lengths.

use zelith::runtime::modules_compiled;
use zelith::{Device, Precision};
use zelith_embed::{Embedder, LoadOptions, Reranker};
use zelith_rigs::Rig;

use crate::support::{Reference, embedder, tiny, worst_error};

/// A text of this many tokens, two of them special.
fn text_of(tokens: usize) -> String {
    ["the ", "cat ", "sat ", "rain "].into_iter().cycle().skip(tokens).take(tokens - 2).collect()
}

#[test]
fn texts_together_give_what_they_give_alone_on_other_threads() {
    let model = embedder("mpnet", LoadOptions::default());
    let texts: Vec<_> = (0..90).map(|number| text_of(2 + number * 37 % 159)).collect();
    let together = model.embed(&texts).unwrap();
    std::thread::scope(|scope| {
        for (text, want) in texts.iter().zip(&together).step_by(7) {
            scope.spawn(|| {
                let alone = model.embed(std::slice::from_ref(text)).unwrap();
                assert!(worst_error(&alone, std::slice::from_ref(&want.vector)) < 1e-5);
            });
        }
    });
    assert_eq!(model.embed(&[""; 0]).unwrap(), []);
}

#[test]
fn what_is_cut_is_told() {
    let model = embedder("mpnet", LoadOptions::default().max_length(9));
    let got = model.embed(&[text_of(9), text_of(13), text_of(20_001)]).unwrap();
    let cuts: Vec<_> = got.iter().map(|it| it.cut.as_ref().map(ToString::to_string)).collect();
    assert_eq!(cuts[0], None);
    assert_eq!(cuts[1].as_deref(), Some("has 13 tokens, and was cut to the model's 9"));
    assert!(cuts[2].as_ref().unwrap().ends_with("bytes, and was cut to the model's 9 tokens"));
    // All three start alike.
    assert!(worst_error(&got, &vec![got[0].vector.clone(); 3]) < 1e-6);

    let model = Reranker::load(tiny("bert_reranker"), &Device::cpu(), &LoadOptions::default());
    let got = model.unwrap().score("cat", &[text_of(38), text_of(39)]).unwrap();
    assert_eq!((got[0].tokens, got[0].cut.is_some()), (40, false));
    assert_eq!((got[1].tokens, got[1].cut.is_some()), (40, true));
}

#[test]
fn a_huge_text_that_is_cut_from_the_left_keeps_its_end() {
    let Reference { texts, vectors, .. } = Reference::of("uncased_from_the_left");
    let model = embedder("uncased_from_the_left", LoadOptions::default());
    let got = model.embed(&["кот ".repeat(100_000) + &texts[4]]).unwrap();
    assert!(worst_error(&got, &vectors[4..]) < 1e-4);
}

#[test]
fn new_lengths_need_few_new_kernels() {
    Rig::interpreted("bmg").run(|| {
        let options = LoadOptions::default().precision(Precision::F16);
        let model = Embedder::load(tiny("mpnet"), &Device::gpu(0).unwrap(), &options).unwrap();
        let mut counts = Vec::new();
        for (rows, tokens) in [(2, 20), (2, 31), (3, 40), (5, 60), (2, 70), (3, 90), (2, 150)] {
            let before = modules_compiled();
            model.embed(&vec![text_of(tokens); rows]).unwrap();
            counts.push(modules_compiled() - before);
        }
        assert!(counts[0] > 0 && counts[1..].iter().sum::<u64>() <= 4, "{counts:?}");
    });
}
