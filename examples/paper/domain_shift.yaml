# Su et al. (2022), Table 3: the gain from vote-k under a random split and under a domain split of WILDS.
# report/main_table.md has a column for each task and split.
tasks:
  - task: civilcomments  # Two identities are never in the pool.
    data: {train: "wilds:data/civilcomments_v1.0"}
    shift: {by: identities, held_out: [muslim, LGBTQ]}
  - task: amazon  # Reviewers that the pool has seen against new ones, by the official splits.
    data:
      train: wilds:data/amazon_v2.1
      test:
        random: wilds:data/amazon_v2.1:id_test
        domain: wilds:data/amazon_v2.1:test
    # A reviewer has 75 rows, so the test rows cost more than the selection. Each replicate gets 15 reviewers.
    # For the paper's three trials at the same cost, remove `replicates` and write `test_size: 3000`.
    replicates: 6
    test_size: 6750
test_size: 256
methods: [random, votek]
embedder: sentence-transformers/all-mpnet-base-v2  # The paper's.
budgets: [100]
seeds: [0, 1, 2]
models:
  - model: "vllm:EleutherAI/gpt-j-6b"
    dtype: float16
    max_context: 1000
    as: GPT-J
    # No post-processing, as in the paper.
    smooth: false
    calibrate: false
    blend: 0
