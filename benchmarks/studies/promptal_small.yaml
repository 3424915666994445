# Prompt a language model or train a small one, and on which labels?
task: trec
data: {train: ../data/trec/train.jsonl.gz, test: ../data/trec/test.jsonl.gz}
pool_size: 1000
test_size: 200
embedder: sentence-transformers/all-MiniLM-L6-v2
# The promptal: learner selects, so that all three models get the same labels.
methods:
  - random
  - {name: entropy, model: promptal}
  - {name: promptal, model: promptal}
active_learning: {initial: 32, batch: 32, rounds: 2}
seeds: [0, 1, 2]
models:
  - {model: "promptal:distilbert/distilroberta-base", as: promptal}
  - {model: "finetune:distilbert/distilroberta-base", as: finetune}
  - {model: "hf:openai-community/gpt2", max_context: 256, smooth: false, calibrate: false, blend: 0, as: GPT-2}
