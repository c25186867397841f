//! Each architecture and module, small and with seeded weights, and two real models.

use zelith::{Device, Precision};
use zelith_embed::{Embedder, LoadOptions, ModelKind, Pooling};
use zelith_rigs::{Rig, ms_marco_reranker, relative_error, sentence_minilm, smollm2};

use crate::support::{Reference, embedder, tiny, worst_error};

const EMBEDDERS: [&str; 9] = [
    "bert",
    "xlm_roberta",
    "mpnet",
    "poolings",
    "prompts",
    "unpooled_prompt",
    "lower_case",
    "uncased_from_the_left",
    "old_layout",
];
const RERANKERS: [&str; 4] =
    ["bert_reranker", "xlm_roberta_reranker", "mpnet_reranker", "pooled_reranker"];

fn check(names: &[&str], device: &Device, precision: Option<Precision>, limit: f64) {
    for name in names {
        let options = LoadOptions::default().precision(precision);
        Reference::of(name).check(&tiny(name), device, options, limit);
    }
}

#[test]
fn every_tiny_model_agrees_on_the_cpu() {
    check(&[&EMBEDDERS[..], &RERANKERS].concat(), &Device::cpu(), None, 1e-4);
}

#[test]
fn every_tiny_model_agrees_on_a_gpu() {
    Rig::interpreted("bmg").run(|| {
        let gpu = Device::gpu(0).unwrap();
        check(&[&EMBEDDERS[..], &RERANKERS].concat(), &gpu, Some(Precision::F32), 1e-4);
    });
}

#[test]
fn every_architecture_agrees_on_matrix_engines() {
    for profile in ["bmg", "acm-g10"] {
        Rig::interpreted(profile).run(|| {
            let gpu = Device::gpu(0).unwrap();
            check(&["poolings", "lower_case", "mpnet"], &gpu, Some(Precision::F16), 1e-2);
            // Its weights are stored as f16.
            check(&["old_layout"], &gpu, None, 1e-2);
        });
    }
}

#[test]
fn minilm_agrees() {
    Reference::of("minilm").check(&sentence_minilm(), &Device::cpu(), LoadOptions::default(), 1e-4);
}

#[test]
fn the_ms_marco_reranker_agrees() {
    let folder = ms_marco_reranker();
    Reference::of("ms_marco").check(&folder, &Device::cpu(), LoadOptions::default(), 1e-4);
}

#[test]
fn vectors_have_unit_length_by_default() {
    let Reference { texts, mut vectors, .. } = Reference::of("prompts");
    for vector in &mut vectors {
        let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt();
        vector.iter_mut().for_each(|value| *value /= length);
    }
    let model = Embedder::load(tiny("prompts"), &Device::cpu(), &LoadOptions::default()).unwrap();
    assert!(worst_error(&model.embed(&texts).unwrap(), &vectors) < 1e-4);
    assert_eq!(model.dimensions().unwrap(), vectors[0].len());
}

#[test]
fn a_chosen_pooling_replaces_the_models_own() {
    let reference = Reference::of("unpooled_prompt");
    let joined = ["lasttoken", "mean", "cls", "weightedmean", "max", "mean_sqrt_len_tokens"];
    for (place, name) in joined.into_iter().enumerate() {
        let pooling: Pooling = name.parse().unwrap();
        assert_eq!(pooling.to_string(), name);
        let model = embedder("unpooled_prompt", LoadOptions::default().pooling(pooling));
        let want: Vec<_> =
            reference.vectors.iter().map(|all| all[place * 32..][..32].to_vec()).collect();
        assert!(worst_error(&model.embed(&reference.texts).unwrap(), &want) < 1e-4, "{name}");
    }
}

#[test]
fn a_chosen_prompt_replaces_the_default_one() {
    for name in ["prompts", "unpooled_prompt"] {
        let (model, reference) = (embedder(name, LoadOptions::default()), Reference::of(name));
        let got = model.embed_with_prompt(&model.prompts()["document"], &reference.texts[..1]);
        let got = got.unwrap();
        assert!(worst_error(&got, &[reference.document]) < 1e-4, "{name}");
        assert_eq!(model.embed_documents(&reference.texts[..1]).unwrap(), got, "{name}");
        let queries = model.embed_queries(&reference.texts).unwrap();
        assert!(worst_error(&queries, &reference.vectors) < 1e-4, "{name}");
    }
    // This model is `bert` with prompts, and with fewer dimensions.
    let plain = Reference::of("bert");
    let got = embedder("prompts", LoadOptions::default()).embed_with_prompt("", &plain.texts);
    assert!(relative_error(&got.unwrap()[0].vector, &plain.vectors[0][..20]) < 1e-4);
}

#[test]
fn tokens_give_the_vectors_of_their_texts() {
    for name in ["bert", "xlm_roberta"] {
        let reference = Reference::of(name);
        let got = embedder(name, LoadOptions::default()).embed_tokens(&reference.tokens);
        assert!(worst_error(&got.unwrap(), &reference.vectors) < 1e-4, "{name}");
    }
}

#[test]
fn the_settings_tell_what_a_model_is_for() {
    let kind = |folder| ModelKind::of(folder).unwrap();
    assert_eq!(EMBEDDERS.map(tiny).map(kind), [Some(ModelKind::Embedder); 9]);
    assert_eq!(RERANKERS.map(tiny).map(kind), [Some(ModelKind::Reranker); 4]);
    assert_eq!(kind(smollm2()), None);
}
