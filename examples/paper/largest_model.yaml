# Su et al. (2022), Figure 4: vote-k against random labels on a very large model, as the budget grows.
# OPT-66B stands in for OPT-175B, whose weights are not on the hub. The curves are in report/plots.
task: hellaswag
test_size: 256
methods: [random, votek]
embedder: sentence-transformers/all-mpnet-base-v2  # The paper's.
budgets: [18, 100, 300, 800]
seeds: [0, 1, 2]
models:
  - model: "vllm:facebook/opt-66b"
    max_context: 1000
    tensor_parallel_size: 4
    as: OPT-66B
    # No post-processing, as in the paper.
    smooth: false
    calibrate: false
    blend: 0
