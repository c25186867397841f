"""Real clients against the server that `clients.rs` starts: `real` is SmolLM2, and `tiny` a model that reasons."""

import json
import math
import os
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import numpy as np
import openai
import pydantic
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from openai.types.chat import ChatCompletion, ChatCompletionChunk

CLIENT = openai.OpenAI(max_retries=0)
# What transformers answers.
REFERENCE = json.loads(Path(os.environ["REFERENCE"]).read_text())
QUESTION = REFERENCE["question"]
# A text, its tokens, and onnxruntime's embedding of it, of unit length.
EMBEDDING = json.loads(Path(os.environ["EMBEDDING"]).read_text())


class Weather(pydantic.BaseModel):
    """Gives the weather in a city."""

    city: Literal["Paris", "Oslo"]
    days: int = pydantic.Field(ge=1, le=7)


TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": Weather.model_json_schema()}},
    {"type": "function", "function": {"name": "time"}},
]


def request(question: str = QUESTION, **fields: Any) -> dict[str, Any]:
    return {"model": "real", "messages": [{"role": "user", "content": question}], "max_tokens": 8} | fields


def chat(question: str = QUESTION, **fields: Any) -> Any:
    """The client does not hold a response to its own types, so this does."""
    response = CLIENT.chat.completions.with_raw_response.create(**request(question, **fields))
    return ChatCompletion.model_validate_json(response.text, strict=True)


def stream(question: str = QUESTION, **fields: Any) -> list[Any]:
    chunks = CLIENT.chat.completions.create(**request(question, stream=True, **fields))
    return [ChatCompletionChunk.model_validate(chunk.to_dict(), strict=True) for chunk in chunks]


def text_of(chunks: list[Any]) -> str:
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


class Chat(unittest.TestCase):
    def test_models_are_listed_as_they_were_given(self) -> None:
        self.assertEqual([model.id for model in CLIENT.models.list()], ["real", "tiny", "minilm", "marco"])
        self.assertEqual(CLIENT.models.retrieve("real").id, "real")

    def test_an_answer_is_that_of_transformers_whole_or_streamed(self) -> None:
        whole = chat(user="someone", extra_body={"unheard_of": 1})
        text = whole.choices[0].message.content
        self.assertTrue(len(text) > 20 and REFERENCE["text"].startswith(text), text)
        self.assertEqual(whole.choices[0].finish_reason, "length")
        self.assertEqual((whole.usage.prompt_tokens, whole.usage.completion_tokens), (len(REFERENCE["prompt"]), 8))
        chunks = stream(stream_options={"include_usage": True})
        self.assertEqual(text_of(chunks), text)
        self.assertEqual(chunks[0].choices[0].delta.role, "assistant")
        self.assertEqual(chunks[-2].choices[0].finish_reason, "length")
        self.assertEqual((chunks[-1].choices, chunks[-1].usage.total_tokens), ([], whole.usage.total_tokens))

    def test_an_answer_ends_at_its_end_token_or_before_a_stop_string(self) -> None:
        ended = chat(logit_bias={"2": 100}).choices[0]
        self.assertEqual((ended.message.content, ended.finish_reason), ("", "stop"))
        before, stop = REFERENCE["text"][:9], REFERENCE["text"][9:18]
        stopped = chat(stop=["never", stop]).choices[0]
        self.assertEqual((stopped.message.content, stopped.finish_reason), (before, "stop"))
        self.assertEqual(text_of(stream(stop=stop)), before)

    def test_answers_given_together_equal_those_given_alone(self) -> None:
        def answer(seed: int) -> str:
            fields = {"temperature": seed % 2 * 1.5, "seed": seed, "max_tokens": 4 + seed}
            return chat(f"Name {seed + 2} fruits.", **fields).choices[0].message.content

        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(answer, range(4)))
        self.assertEqual(together, [answer(seed) for seed in range(4)])
        choices = chat(temperature=2, seed=1, n=3, max_tokens=4).choices
        self.assertEqual(len({choice.message.content for choice in choices}), 3)

    def test_log_probabilities_are_those_of_transformers(self) -> None:
        choice = chat(logprobs=True, top_logprobs=3, max_tokens=4).choices[0]
        entries = choice.logprobs.content
        self.assertEqual(b"".join(bytes(entry.bytes) for entry in entries).decode(), choice.message.content)
        for entry in entries:
            self.assertEqual((entry.top_logprobs[0].token, len(entry.top_logprobs)), (entry.token, 3))
            self.assertTrue(0.1 < sum(math.exp(other.logprob) for other in entry.top_logprobs) <= 1.0001)

        # The reference has some of the first logits, and a bias chooses among those.
        def forced(index: int) -> float:
            bias = {str(index * REFERENCE["stride"]): 100}
            return chat(logprobs=True, logit_bias=bias, max_tokens=1).choices[0].logprobs.content[0].logprob

        logits = REFERENCE["logits"]["0"]
        self.assertAlmostEqual(forced(5) - forced(9), logits[5] - logits[9], delta=0.01)

    def test_a_plain_completion(self) -> None:
        fields: dict[str, Any] = {"model": "real", "max_tokens": 4}
        choice = CLIENT.completions.create(prompt=REFERENCE["prompt"], logprobs=2, **fields).choices[0]
        self.assertTrue(REFERENCE["text"].startswith(choice.text))
        assert choice.logprobs and choice.logprobs.tokens
        self.assertEqual(("".join(choice.logprobs.tokens), len(choice.logprobs.tokens)), (choice.text, 4))
        texts = ["", ""]
        for chunk in CLIENT.completions.create(prompt=["1, 2, 3,", "a b c"], echo=True, stream=True, **fields):
            texts[chunk.choices[0].index] += chunk.choices[0].text
        self.assertTrue(texts[0].startswith("1, 2, 3, 4") and texts[1].startswith("a b c"), texts)

    def test_a_required_call_is_valid_and_its_result_can_be_sent_back(self) -> None:
        fields = request("Weather in Oslo?", tools=TOOLS, max_tokens=60, parallel_tool_calls=False)
        choice = chat(**fields, tool_choice="required").choices[0]
        self.assertEqual((choice.finish_reason, choice.message.content), ("tool_calls", None))
        (call,) = choice.message.tool_calls
        if call.function.name == "weather":
            Weather.model_validate_json(call.function.arguments, strict=True)
        else:
            self.assertEqual((call.function.name, call.function.arguments), ("time", "{}"))

        named = {"type": "function", "function": {"name": "weather"}}
        with CLIENT.chat.completions.stream(**fields, tool_choice=named) as events:
            (streamed,) = events.get_final_completion().choices[0].message.tool_calls or []
        self.assertEqual(streamed.function.name, "weather")
        Weather.model_validate_json(streamed.function.arguments, strict=True)

        fields["messages"] += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Rain."}]
        later = chat(**fields | {"max_tokens": 2})
        self.assertGreaterEqual(later.usage.prompt_tokens_details.cached_tokens, 128)

    def test_a_schema_is_enforced(self) -> None:
        parsed = CLIENT.chat.completions.parse(**request(response_format=Weather, max_tokens=40)).choices[0]
        self.assertIsInstance(parsed.message.parsed, Weather)
        self.assertEqual(parsed.finish_reason, "stop")
        self.assertRegex(chat(response_format={"type": "json_object"}, max_tokens=2).choices[0].message.content, "^{")

    def test_reasoning_is_kept_apart(self) -> None:
        thought = chat(model="tiny")
        self.assertTrue(thought.choices[0].message.reasoning_content and not thought.choices[0].message.content)
        self.assertEqual(thought.usage.completion_tokens_details.reasoning_tokens, 8)
        deltas = [chunk.choices[0].delta for chunk in stream(model="tiny")]
        streamed = "".join(getattr(delta, "reasoning_content", "") for delta in deltas)
        self.assertEqual(streamed, thought.choices[0].message.reasoning_content)
        variables = {"chat_template_kwargs": {"enable_thinking": False}}
        for direct in [chat(model="tiny", extra_body=variables), chat(model="tiny", reasoning_effort="none")]:
            message = direct.choices[0].message
            self.assertTrue(message.content and not hasattr(message, "reasoning_content"))

    def test_errors_become_the_clients_own(self) -> None:
        with self.assertRaises(openai.NotFoundError) as missing:
            chat(model="gpt-4")
        self.assertEqual(missing.exception.code, "model_not_found")
        with self.assertRaises(openai.BadRequestError) as long:
            stream("word " * 2000)
        self.assertEqual((long.exception.code, long.exception.param), ("context_length_exceeded", "messages"))
        with self.assertRaises(openai.AuthenticationError):
            CLIENT.with_options(api_key="wrong").models.list()


class Encoders(unittest.TestCase):
    def test_embeddings_are_those_of_onnxruntime(self) -> None:
        text, ids, want = EMBEDDING["text"], EMBEDDING["ids"], np.array(EMBEDDING["vector"])
        cases: list[dict[str, Any]] = [{"input": ["Tax", text]}, {"input": text, "encoding_format": "float"}]
        for fields in [*cases, {"input": [ids]}]:
            response = CLIENT.embeddings.create(model="minilm", **fields)
            self.assertLess(np.linalg.norm(response.data[-1].embedding - want), 1e-4)
        self.assertEqual(response.usage.prompt_tokens, len(ids))
        with self.assertRaisesRegex(openai.BadRequestError, "dimensions"):
            CLIENT.embeddings.create(model="minilm", input=text, dimensions=8)
        chained = OpenAIEmbeddings(model="minilm", check_embedding_ctx_length=False).embed_query(text)
        self.assertLess(np.linalg.norm(chained - want), 1e-4)
        # Another tokenizer's ids, all of which exist in this one.
        with self.assertRaisesRegex(openai.BadRequestError, "check_embedding_ctx_length"):
            CLIENT.embeddings.create(model="minilm", input=[[32, 8415, 7731]])

    def test_the_best_document_is_ranked_first(self) -> None:
        documents = ["Tax law is dull.", {"text": "Paris is the capital of France."}, "France has cheese."]
        body = {"query": "What is France's capital?", "documents": documents, "top_n": 2, "return_documents": True}
        response: Any = CLIENT.post("/rerank", body=body | {"model": "marco"}, cast_to=object)
        best, second = response["results"]
        self.assertEqual((best["index"], best["document"], second["index"]), (1, documents[1], 2))
        self.assertGreater(best["relevance_score"], second["relevance_score"])


class LangChain(unittest.TestCase):
    def test_it_streams_and_gets_structured_output(self) -> None:
        text = "".join(chunk.text for chunk in ChatOpenAI(model="real", max_completion_tokens=4).stream(QUESTION))
        self.assertTrue(text and REFERENCE["text"].startswith(text), text)
        model = ChatOpenAI(model="real", max_completion_tokens=40)
        self.assertIsInstance(model.with_structured_output(Weather).invoke("Oslo, for 2 days"), Weather)


if __name__ == "__main__":
    unittest.main()
