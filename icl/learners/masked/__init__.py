"""Learners that train a masked language model: a head, a hard prompt, or PromptAL's soft prompt."""
