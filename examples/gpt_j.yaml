# GPT-J-6B through vLLM, at the settings of Su et al. (2022). It needs a GPU of about 24 GB.
task: dbpedia
test_size: 256
methods: [random, fast-votek, votek]
embedder: sentence-transformers/all-mpnet-base-v2  # The paper's.
budgets: [18, 100]
seeds: [0, 1, 2]  # Few trials, since in each of them votek has the model read the whole pool.
models:
  - model: "vllm:EleutherAI/gpt-j-6b"
    dtype: float16
    max_context: 1000
    # No post-processing, as in the paper.
    smooth: false
    calibrate: false
    blend: 0
