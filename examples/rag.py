"""Retrieval-augmented generation against one server: embed, rerank, answer.

    stoker serve HuggingFaceTB/SmolLM2-360M-Instruct sentence-transformers/all-MiniLM-L6-v2 \
        cross-encoder/ms-marco-MiniLM-L6-v2
    python examples/rag.py "How hot does the firebox get?"
"""

import argparse

import httpx2
import numpy as np

PASSAGES = [
    "The stoker lights the fire three hours before the first train leaves.",
    "At full steam the firebox reaches about 1,400 degrees Celsius.",
    "The tender carries five tonnes of coal and 18,000 litres of water.",
    "Ash is raked out of the firebox every evening, once it has cooled.",
    "The safety valve lifts when the boiler's pressure passes 15 bar.",
    "Tickets are sold on the train, and children under five ride free.",
]

parser = argparse.ArgumentParser()
parser.add_argument("question")
parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
parser.add_argument("--embedding-model", help="Needed only if the server has several.")
arguments = parser.parse_args()
question = arguments.question


def post(route, **body):
    response = httpx2.post(f"{arguments.url}/{route}", json=body, timeout=300)
    if response.is_error:
        raise SystemExit(response.json()["error"]["message"])
    return response.json()


def embed(texts, input_type):
    reply = post("embeddings", model=arguments.embedding_model, input=texts, input_type=input_type)
    return np.array([item["embedding"] for item in reply["data"]])


# Vectors find likely passages quickly. The reranker is slower, and better at choosing among them.
similarity = embed(PASSAGES, "document") @ embed([question], "query")[0]
candidates = [PASSAGES[index] for index in np.argsort(-similarity)[:4]]
ranked = post("rerank", query=question, documents=candidates, top_n=2)["results"]
sources = [candidates[result["index"]] for result in ranked]

prompt = "\n".join([*sources, "", f"Answer from the text above: {question}"])
messages = [{"role": "user", "content": prompt}]
reply = post("chat/completions", messages=messages, temperature=0, max_tokens=60)

for source in sources:
    print("Source:", source)
print("Answer:", reply["choices"][0]["message"]["content"])
