"""The side of transformers in `decode.py`: a worker that answers each line of JSON with one."""

import statistics
import time
from typing import Any

import torch
from timing import compile_settings, copy_bytes_per_ms
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache
from worker import serve


class Peer:
    def save(self, folder: str, dry_run: bool, sizes: dict[str, Any], prompt: list[int]) -> dict[str, Any]:
        """Saves a model with random f16 weights, and the logits that it gives in f32 after the prompt."""
        self.device, self.dry_run = "cpu" if dry_run else "cuda", dry_run
        torch.manual_seed(0)
        with torch.device(self.device):
            self.model = LlamaForCausalLM(LlamaConfig(**sizes, tie_word_embeddings=True)).eval()
            self.prompt = torch.tensor([prompt])
        for parameter in self.model.parameters():
            parameter.copy_(parameter.half())
        self.model(self.prompt).logits[0, -1].cpu().numpy().tofile(f"{folder}/expected")
        self.model.half().save_pretrained(folder)
        return {}

    def compile(self, context: int) -> dict[str, Any]:
        self.cache = StaticCache(config=self.model.config, max_cache_len=context)
        self.compiled = torch.compile(self.step, fullgraph=True, **compile_settings(self.dry_run))
        return self.time(4)

    def step(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        output = self.model(tokens, position_ids=positions, past_key_values=self.cache, use_cache=True)
        return output.logits[:, -1:].argmax(-1)

    def time(self, steps: int) -> dict[str, Any]:
        """A bare loop, which is faster than `generate`. Each token reaches the host, as in streaming."""
        self.cache.reset()
        positions = torch.arange(self.prompt.shape[1], device=self.device)[None]
        token, position = self.step(self.prompt, positions), positions[:, -1:].clone()
        times = []
        for _ in range(steps):
            start = time.perf_counter()
            position += 1
            token = self.compiled(token, position).clone()
            token.item()
            times.append((time.perf_counter() - start) * 1000)
        copy_rate = copy_bytes_per_ms(self.device, 1 << (20 if self.dry_run else 30), burst=10, samples=15)
        return {"milliseconds": statistics.median(times), "copy_bytes_per_ms": copy_rate}


if __name__ == "__main__":
    serve(Peer())
