# Does choosing labels matter less as the model grows? Each model is freed before the next loads.
# With --ray, the models run side by side, each on the GPUs that it asks for.
task: dbpedia
test_size: 256
methods: [random, fast-votek, votek]
embedder: sentence-transformers/all-mpnet-base-v2  # The paper's.
budgets: [18, 100]
seeds: [0, 1, 2]  # Few trials, since in each of them votek has the model read the whole pool.
models:
  - model: "vllm:facebook/opt-1.3b"
    max_context: 1000
    <<: &plain {smooth: false, calibrate: false, blend: 0}  # No post-processing, as in Su et al. (2022).
  - {model: "vllm:facebook/opt-6.7b", max_context: 1000, <<: *plain}
  - {model: "vllm:facebook/opt-13b", max_context: 1000, <<: *plain}
  - {model: "vllm:facebook/opt-30b", max_context: 1000, tensor_parallel_size: 2, <<: *plain}
  - {model: "vllm:facebook/opt-66b", max_context: 1000, tensor_parallel_size: 4, <<: *plain}
