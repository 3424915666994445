# HateXplain, as a stand-in for CivilComments.
task: civilcomments
data: {train: ../data/hatexplain/train.jsonl.gz}
shift: {by: identities, held_out: [muslim, LGBTQ]}
pool_size: 1500
test_size: 200
embedder: sentence-transformers/all-MiniLM-L6-v2
methods: [random, fast-votek]
budgets: [100]
seeds: [0, 1, 2]
models:
  - {model: "hf:openai-community/gpt2", max_context: 256, smooth: false, calibrate: false, blend: 0, as: GPT-2}
  - {model: knn, smooth: false}
