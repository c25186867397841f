"""The configurations of the small models that `references.py` runs."""

from dataclasses import dataclass
from typing import Any

SMALL = {
    "vocab_size": 80,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "eos_token_id": None,
}
LLAMA = SMALL | {"model_type": "llama", "tie_word_embeddings": True, "rms_norm_eps": 0.01}
LLAMA3 = SMALL | {
    "model_type": "llama",
    "rope_theta": 500.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}
ODD = LLAMA | {
    "vocab_size": 77,
    "hidden_size": 30,
    "intermediate_size": 51,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "attention_bias": True,
    "mlp_bias": True,
    "rope_scaling": {"type": "linear", "factor": 2.5},
}
QWEN2 = SMALL | {"model_type": "qwen2", "rope_theta": 1e6, "sliding_window": 6}
QWEN2_SLIDING = QWEN2 | {"use_sliding_window": True, "max_window_layers": 1}
QWEN3 = SMALL | {"model_type": "qwen3", "head_dim": 32, "num_key_value_heads": 1}
MISTRAL = SMALL | {"model_type": "mistral", "sliding_window": 9}
MINISTRAL = MISTRAL | {
    "model_type": "ministral",
    "head_dim": 16,
    "layer_types": ["full_attention", "sliding_attention"],
}
LLAMA_YARN = SMALL | {
    "model_type": "llama",
    "rope_theta": 100.0,
    "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128, "beta_fast": 8},
}
MIXTRAL = SMALL | {"model_type": "mixtral", "intermediate_size": 32, "num_local_experts": 4}
QWEN3_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
QWEN3_MOE = QWEN3 | QWEN3_EXPERTS | {"model_type": "qwen3_moe", "norm_topk_prob": True}
QWEN3_MOE_MIXED = QWEN3_MOE | {"norm_topk_prob": False, "mlp_only_layers": [1]}
QWEN3_5 = SMALL | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
QWEN3_5_MOE = QWEN3_5 | QWEN3_EXPERTS | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 64}
GRANITE = LLAMA | {
    "model_type": "granite",
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.125,
    "residual_multiplier": 0.75,
    "logits_scaling": 2.0,
}
GRANITE_MOE = GRANITE | {"model_type": "granitemoe", "intermediate_size": 32, "num_local_experts": 5}
GEMMA3 = SMALL | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 6,
    "intermediate_size": 32,
    "head_dim": 16,
    "query_pre_attn_scalar": 16,
    "sliding_window": 9,
    "rope_local_base_freq": 100.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "tie_word_embeddings": False,
}
GEMMA3_RESCALED = GEMMA3 | {
    "num_hidden_layers": 2,
    "sliding_window_pattern": 2,
    "query_pre_attn_scalar": 40,
    "final_logit_softcapping": 3.0,
}
GEMMA4 = SMALL | {
    "model_type": "gemma4_text",
    "num_hidden_layers": 5,
    "layer_types": ["sliding_attention"] + ["sliding_attention", "full_attention"] * 2,
    "intermediate_size": 32,
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 9,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": 80,
    "final_logit_softcapping": 4.0,
    "tie_word_embeddings": False,
}
GEMMA4_MOE = GEMMA4 | {
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "num_kv_shared_layers": 0,
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
}
GPT_OSS = SMALL | {
    "model_type": "gpt_oss",
    "head_dim": 16,
    "intermediate_size": 32,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "sliding_window": 9,
    "rope_theta": 100.0,
    "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128, "truncate": False},
}
PHI3 = SMALL | {
    "model_type": "phi3",
    "pad_token_id": None,
    "original_max_position_embeddings": 96,
    "partial_rotary_factor": 0.75,
    "sliding_window": 50,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1.0, 1.0, 1.25, 1.5, 2.0, 2.5],
        "long_factor": [1.0, 2.0, 4.0, 8.0, 16.0, 32.0],
    },
}


@dataclass
class Case:
    config: dict[str, Any]
    prompt_length: int = 13
    bits: int | None = None
    # The context to load it with, which chooses between LongRoPE's lists.
    context: int | None = None
    experts_in_mxfp4: bool = False


CASES = {
    "llama": Case(LLAMA),
    "llama3": Case(LLAMA3, prompt_length=275),
    "llama_odd_sizes": Case(ODD),
    "qwen2": Case(QWEN2, prompt_length=1),
    "qwen2_sliding": Case(QWEN2_SLIDING),
    "qwen3": Case(QWEN3),
    "mistral": Case(MISTRAL, prompt_length=21),
    "ministral": Case(MINISTRAL, prompt_length=21),
    "llama_int8": Case(LLAMA, bits=8),
    "qwen3_int4": Case(QWEN3, bits=4),
    "llama_yarn": Case(LLAMA_YARN),
    "mixtral": Case(MIXTRAL),
    "qwen3_moe": Case(QWEN3_MOE, prompt_length=40),
    "qwen3_moe_mixed": Case(QWEN3_MOE_MIXED),
    "qwen3_5": Case(QWEN3_5, prompt_length=150),
    "qwen3_5_moe": Case(QWEN3_5_MOE),
    "granite": Case(GRANITE),
    "granite_moe": Case(GRANITE_MOE),
    "gemma3": Case(GEMMA3),
    "gemma3_rescaled": Case(GEMMA3_RESCALED),
    "gemma4": Case(GEMMA4),
    "gemma4_moe": Case(GEMMA4_MOE),
    "gpt_oss": Case(GPT_OSS),
    "gpt_oss_mxfp4": Case(GPT_OSS, experts_in_mxfp4=True),
    "phi3": Case(PHI3, context=96),
    "phi3_long": Case(PHI3, prompt_length=100),
}
