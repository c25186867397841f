"""Writes tiny decoders that each use the past in another way, and onnxruntime's logits.

Usage: references.py FOLDER TOKENS MODEL.onnx... It also takes the given models. A decoder is causal,
so one run on the whole text gives the logits of every step.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

PAST = "float[batch, 2, past, 16]"
START = f"""<ir_version: 10, opset_import: ["": 24, "com.microsoft": 1]>
decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask, int64[batch, new] position_ids,
    {PAST} past_key, {PAST} past_value)
    => (float[batch, new, 96] logits, float[batch, 2, total, 16] present_key, float[batch, 2, total, 16] present_value)
<int64[4] apart = {{0, 0, 2, 16}}, int64[3] joined = {{0, 0, 32}}, int64[1] first = {{0}}, int64[1] second = {{1}},
    int64[1] third = {{2}}, int64[1] last = {{-1}},
    int64[2] inner = {{1, 3}}, int64 zero = {{0}}, int64 one = {{1}}, int64 four = {{4}}, float lowest = {{-3e38}}>
{{
    old_length = Shape<start = 2, end = 3>(past_key)
    new_length = Shape<start = 1, end = 2>(input_ids)
    length = Add(old_length, new_length)
    words = Gather(word_table, input_ids)
    table_in_use = Slice(place_table, first, length, first)
    places = Gather(table_in_use, position_ids)
    x = Add(words, places)
"""
END = """
    by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
    y = Reshape(by_token, joined)
    logits = MatMul(y, head)
}"""
PROJECTIONS = "".join(
    f"{name}_flat = MatMul(x, {name}_weights) {name}_apart = Reshape({name}_flat, apart) "
    f"{name} = Transpose<perm = [0, 2, 1, 3]>({name}_apart)\n"
    for name in "qkv"
)
PRODUCT = """
    present_key = Concat<axis = 2>(past_key, k)
    present_value = Concat<axis = 2>(past_value, v)
    turned = Transpose<perm = [0, 1, 3, 2]>(present_key)
    product = MatMul(q, turned)
    start = Squeeze(old_length) end = Squeeze(length)
    columns = Range(zero, end, one)
    numbers = Range(start, end, one)
    rows = Unsqueeze(numbers, second)
"""
SOFTMAX = " scores = Where(seen, raw, lowest) shares = Softmax(scores) mixed = MatMul(shares, present_value)"

# As GroupQueryAttention does, it grows a past only if that has no room, and is told how much of it is in use.
OWN_CACHE = """
    total = Shape<start = 1>(attention_mask) lack = Sub(total, old_length) amounts = Concat<axis = 0>(first, lack)
    own = Unsqueeze(position_ids, inner) shape = Shape(k) slots = Expand(own, shape)
    keys = Pad(past_key, amounts, , third) present_key = ScatterElements<axis = 2>(keys, slots, k)
    values = Pad(past_value, amounts, , third) present_value = ScatterElements<axis = 2>(values, slots, v)
    {} mixed = Attention<is_causal = 1>(q, present_key, present_value, , , , lengths)
"""

ATTENTIONS = {
    "grouped": """count = ReduceSum<keepdims = 0>(attention_mask, last) latest = Sub(count, one)
        lengths = Cast<to = 6>(latest) columns = Shape<start = 1>(attention_mask) total = Cast<to = 6>(columns)
        cos = Cos(angles) sin = Sin(angles)
        flat, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 2, do_rotary = 1>
            (q_flat, k_flat, v_flat, past_key, past_value, lengths, total, cos, sin)
        heads = Reshape(flat, apart) mixed = Transpose<perm = [0, 2, 1, 3]>(heads)""",
    "counted": OWN_CACHE.format("latest = ReduceMax<keepdims = 0>(position_ids, last) lengths = Add(latest, one)"),
    "measured": OWN_CACHE.format("batch = Shape<end = 1>(input_ids) lengths = Expand(total, batch)"),
    "operator": "mixed, present_key, present_value = Attention<is_causal = 1>(q, k, v, , past_key, past_value)",
    "sliced": """exact, present_key, present_value = Attention<is_causal = 1>(q, k, v, , past_key, past_value)
        latest = ReduceMax<keepdims = 0>(position_ids) end = Add(latest, second)
        part = Slice(angles, first, end, first) any = ReduceMax(part) none = Sub(any, any) mixed = Add(exact, none)""",
    "window": f"""{PRODUCT} raw = Identity(product) distance = Sub(rows, columns)
        near = Less(distance, four) before = GreaterOrEqual(distance, zero) seen = And(near, before) {SOFTMAX}""",
    "absolute": f"""{PRODUCT} raw = Identity(product)
        own = Unsqueeze(position_ids, inner) seen = LessOrEqual(columns, own) {SOFTMAX}""",
    "capped": f"{PRODUCT} raw = Tanh(product) seen = LessOrEqual(columns, rows) {SOFTMAX}",
}
NOISY = """exact, present_key, present_value = Attention<is_causal = 1>(q, k, v, , past_key, past_value)
    noise = RandomUniformLike<high = 1e-9>(exact) mixed = Add(exact, noise)"""


def tiny(attention: str) -> onnx.ModelProto:
    model, random = onnx.parser.parse_model(START + PROJECTIONS + attention + END), np.random.default_rng(0)
    shapes = {"word_table": (96, 32), "place_table": (600, 32), "head": (32, 96), "angles": (600, 8)}
    for name, shape in (shapes | {f"{name}_weights": (32, 32) for name in "qkv"}).items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.3, shape).astype("f4"), name))
    return model


def save_logits(model: Path, tokens: int) -> None:
    """Two rows, of which the second starts with two tokens of padding."""
    session = onnxruntime.InferenceSession(model)
    places, rows = np.meshgrid(np.arange(tokens), np.arange(2))
    inputs = {"input_ids": (places * 7 + rows * 3) % 96, "attention_mask": places >= rows * 2, "position_ids": places}
    given = {
        port.name: inputs[port.name].astype("i8")
        if port.name in inputs
        else np.zeros((2, port.shape[1], 0, port.shape[3]), "f4")
        for port in session.get_inputs()
    }
    session.run(["logits"], given)[0].tofile(model.with_suffix(".logits"))


def main() -> None:
    folder = Path(sys.argv[1])
    for model in sys.argv[3:]:
        shutil.copy(model, folder)
    for name, attention in ATTENTIONS.items():
        onnx.save(tiny(attention), folder / f"{name}.onnx")
    for path in folder.glob("*.onnx"):
        save_logits(path, int(sys.argv[2]))
    # onnxruntime has no random operators in this opset. The noise is too faint to show.
    onnx.save(tiny(NOISY), folder / "noisy.onnx")
    shutil.copy(folder / "operator.logits", folder / "noisy.logits")


main()
